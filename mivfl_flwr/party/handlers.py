"""Make any Flower ClientApp a party."""

from collections.abc import Callable

from flwr.app import Context, Message
from flwr.clientapp import ClientApp

from mivfl_flwr.errors import MIVFLError, PartyError
from mivfl_flwr.party.responder import Responder, failure_of
from mivfl_flwr.protocol import messages as m
from mivfl_flwr.protocol import transport


def add_party(app: ClientApp, party_fn: Callable[[Context], Responder | None]) -> None:
    """Register handlers for MI-VFL's messages, beside the app's own and inside its mods.

    `party_fn` is called for each message. It returns the node's party, or None on a node
    that is not one. Its exceptions stay in the node's log, since they may quote a cell.
    """

    def answer(message: Message, context: Context) -> Message:
        try:
            client = party_fn(context)
        except PartyError as error:
            return _refusal(message, error.party, m.Failure(cause=error.cause))
        except Exception as error:
            return _refusal(message, "", failure_of(error))
        if client is None:
            return _refusal(message, "", m.Declined())
        packet, _, scalars = client.fit(*transport.from_content(transport.REQUEST, message.content))
        return Message(transport.to_content(transport.REPLY, packet, scalars), reply_to=message)

    try:
        app.train(transport.ACTION)(answer)
        app.evaluate(transport.ACTION)(answer)
    except ValueError:
        raise MIVFLError(
            "This ClientApp takes no more handlers. If it has a client_fn, return a "
            "PartyClient from that instead."
        ) from None


def _refusal(message: Message, party: str, reply: m.Reply) -> Message:
    packet = m.Answer(party=party, step=-1, reply=reply).pack()
    scalars = {**m.CONFIG, m.PARTY_KEY: party}
    return Message(transport.to_content(transport.REPLY, packet, scalars), reply_to=message)
