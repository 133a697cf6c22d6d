"""Check the party, start its SuperNode, and answer one message after another."""

import gc
import logging
import time
from collections.abc import Sequence

from flwr.app import Context, Message

from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.party.app import app, deployed_party
from mivfl_flwr.party.node.runtime import RuntimeAPI, parse_node_config, refusal, shorten_pauses
from mivfl_flwr.party.node.supernode import parse_flags, supernode

POLL = 0.1  # seconds

logger = logging.getLogger(__name__)


def run(arguments: Sequence[str]) -> None:
    """Serve a party until the SuperNode ends. The arguments are `flower-supernode`'s."""
    deployed_party(parse_node_config(parse_flags(arguments).node_config)).check()
    with supernode(arguments) as (process, api):
        shorten_pauses()
        logger.info("Ready.")
        while process.poll() is None:
            if not answer_next(api):
                time.sleep(POLL)
    if process.returncode:
        raise MIVFLError(
            f"The SuperNode ended with status {process.returncode}; see its log above."
        )


def answer_next(api: RuntimeAPI) -> bool:
    """Answer a message, if one is waiting.

    Each gets a new `PartyClient`, so no row stays in memory, and a changed policy applies.
    """
    try:
        if (task := api.acquire()) is None:
            return False
        api.complete(task, _answer if task.is_client_app else _refuse)
    except Exception as error:  # the SuperNode gives the task up, and the server sends it again
        logger.warning("An exchange with the SuperNode failed: %r", error)
        return False
    gc.collect()
    return True


def _answer(message: Message, context: Context) -> Message:
    try:
        return app(message, context)
    except Exception as error:  # a message for another app, most likely
        logger.warning("Refused a message: %r", error)
        return refusal(message, "This node answers MI-VFL's messages alone.")


def _refuse(message: Message, context: Context) -> Message:
    logger.warning("Refused a task of run %d that is not a ClientApp's.", context.run_id)
    return refusal(message, "This node takes a ClientApp's tasks alone.")
