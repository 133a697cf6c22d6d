"""The app's own server-side logic, in a module that bears the same name as ours."""

from flwr.app import Message, MessageType, RecordDict
from flwr.serverapp import Grid


def collect_audits(grid: Grid) -> list[int]:
    """Ask each node how many messages it has handled."""
    messages = [Message(RecordDict(), node, MessageType.QUERY) for node in grid.get_node_ids()]
    replies = grid.send_and_receive(messages, timeout=600)
    return [reply.content["audit"]["messages"] for reply in replies]
