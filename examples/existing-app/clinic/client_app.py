"""The app's ClientApp, with its own mod and handler."""

from functools import partial
from pathlib import Path

from flwr.app import Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.clientapp.typing import ClientAppCallable

from clinic.task import Net, load_partition
from mivfl_flwr import PartyClient, Policy, add_party


def count_messages(message: Message, context: Context, call_next: ClientAppCallable) -> Message:
    context.state.setdefault("audit", MetricRecord({"messages": 0}))["messages"] += 1
    return call_next(message, context)


app = ClientApp(mods=[count_messages])


@app.query()
def audit(message: Message, context: Context) -> Message:
    return Message(RecordDict({"audit": context.state["audit"]}), reply_to=message)


# MI-VFL: from here to the end.
def party(context: Context) -> PartyClient:
    site = context.node_config["partition-id"]
    state_dir = Path(context.node_config.get("state-dir", f"runs/site-{site}"))
    table = partial(load_partition, site)  # loaded only by the steps that need it
    policy = Policy(methods=["fast"])  # a network needs it, and it discloses labels and columns
    return PartyClient(site, table, state_dir, id_column=None, network=Net, policy=policy)


add_party(app, party)
