"""A Flower app whose ClientApp only imports torch: the least that a round trip can cost."""

import importlib
import time
from pathlib import Path

from flwr.app import Context, Message, MessageType, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp

client = ClientApp()
server = ServerApp()


@client.train()
def answer(message: Message, context: Context) -> Message:
    importlib.import_module("torch")
    return Message(RecordDict(), reply_to=message)


@server.main()
def main(grid: Grid, context: Context) -> None:
    """Write the seconds that the round trips took."""
    config = context.run_config
    while len(nodes := list(grid.get_node_ids())) < int(config["nodes"]):
        time.sleep(0.2)
    start = time.monotonic()
    for _ in range(int(config["trips"])):
        replies = grid.send_and_receive(
            [Message(RecordDict(), n, MessageType.TRAIN) for n in nodes]
        )
        if any(reply.has_error() for reply in replies):
            raise RuntimeError("A bare ClientApp failed.")
    Path(str(config["out"])).write_text(str(time.monotonic() - start))
