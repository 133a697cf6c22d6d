"""Take tasks from a SuperNode's Runtime API, as Flower's SuperExec and its apps would.

Flower has no public interface for this. All the private names that a party uses are
in this file, which is one reason why Flower's version is pinned.
"""

import time
from argparse import ArgumentParser
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from flwr.app import Context, Error, Message
from flwr.common.config import parse_config_args
from flwr.common.constant import ErrorCode, SubStatus
from flwr.proto.runtime_pb2 import AcquireTaskRequest
from flwr.supercore.constant import TaskType
from flwr.supercore.heartbeat import HeartbeatSender, make_task_heartbeat_fn_http
from flwr.supercore.inflatable.inflatable_utils import (
    pull_and_inflate_object_from_tree,
    pull_objects,
)
from flwr.supercore.interceptors import RuntimeTokenHttpInterceptor, SuperExecAuthHttpInterceptor
from flwr.supercore.runtime import RuntimeHttpClient
from flwr.supernode import start_client_internal
from flwr.supernode.cli.flower_supernode import _parse_args_run_supernode
from flwr.supernode.runtime.run_clientapp import pull_task_input, push_message, push_task_output

from mivfl_flwr import tether
from mivfl_flwr.errors import MIVFLError

ACQUIRE = "/flwr.proto.Runtime/AcquireTask"
PAUSE_SHARE = 1 / 6  # of Flower's own

Handler = Callable[[Message, Context], Message]


def supernode_parser() -> ArgumentParser:
    """Return the parser of `flower-supernode`'s flags."""
    return _parse_args_run_supernode()


def supernode_command(*arguments: str) -> list[str]:
    """Return the command for a tethered SuperNode with short pauses."""
    return tether.tethered("flower-supernode", *arguments, module=__name__)


def shorten_pauses() -> None:
    """Shorten, in this process, the pauses for which Flower has no setting.

    A SuperNode sleeps 3 s between two looks for a message. And whoever asks for a part of a
    message that is still on its way waits 1 s, and then twice as long each time.
    """
    clock = SimpleNamespace(sleep=lambda seconds: time.sleep(seconds * PAUSE_SHARE))
    start_client_internal.time = clock  # type: ignore[attr-defined, assignment]
    for pull in (pull_objects, pull_and_inflate_object_from_tree):
        assert pull.__kwdefaults__ is not None
        pull.__kwdefaults__["initial_backoff"] *= PAUSE_SHARE


def parse_node_config(text: str | None) -> dict[str, Any]:
    """Read the value of `--node-config` as the SuperNode will."""
    try:
        return parse_config_args([text or ""])
    except ValueError as error:
        raise MIVFLError(f"The --node-config file is not TOML: {error}.") from None


def refusal(message: Message, reason: str) -> Message:
    """Return the error with which Flower says that a node cannot handle a message."""
    return Message(Error(ErrorCode.CLIENT_APP_RAISED_EXCEPTION, reason), reply_to=message)


@dataclass(frozen=True)
class Task:
    """One message that awaits a reply."""

    is_client_app: bool
    token: str = field(repr=False)


class RuntimeAPI:
    """The API of one SuperNode."""

    def __init__(self, address: str, authority: Path | None, secret: bytes) -> None:
        self._address, self._authority = address, authority.read_bytes() if authority else None
        signer = SuperExecAuthHttpInterceptor(master_secret=secret, protected_methods={ACQUIRE})
        self._tasks = self._client(signer)

    def acquire(self) -> Task | None:
        """Claim the next task of any type: the SuperNode waits for ever on an unclaimed one."""
        found = self._tasks.AcquireTask(AcquireTaskRequest(supported_task_types=[*TaskType]))
        return Task(found.task.type == TaskType.CLIENT_APP, found.token) if found.token else None

    def complete(self, task: Task, handler: Handler) -> None:
        """Fetch a task's message and send the handler's reply. Its bundle is thrown away."""
        with closing(self._client(RuntimeTokenHttpInterceptor(task.token))) as client:
            heartbeat = HeartbeatSender(make_task_heartbeat_fn_http(client))
            heartbeat.start()
            try:
                message, context, _, _ = pull_task_input(client)
                push_message(client, handler(message, context), context)
            finally:
                if heartbeat.is_running:
                    heartbeat.stop()
            push_task_output(client, context, SubStatus.COMPLETED, "")

    def _client(self, interceptor: Any) -> RuntimeHttpClient:
        return RuntimeHttpClient.from_server_address(
            self._address, self._authority is None, self._authority, [interceptor]
        )


if __name__ == "__main__":
    shorten_pauses()
    tether.main()
