"""Start Flower's programs, and be sure that they end."""

import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from mivfl_flwr.errors import MIVFLError

STARTUP_SECONDS = 120


@contextmanager
def started(
    command: list[str], environment: Mapping[str, str], output: int
) -> Iterator["subprocess.Popen[str]"]:
    """Start a command in its own process group, and end that group on the way out."""
    process = subprocess.Popen(
        command,
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=output,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
        start_new_session=True,
    )
    with process:
        try:
            yield process
        finally:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(15)
            kill(process)


@contextmanager
def serving(
    command: list[str], environment: Mapping[str, str], port: int, log: Path
) -> Iterator["subprocess.Popen[str]"]:
    """Start a server on a loopback port, and wait until it listens."""
    command = [*command, "--host", "127.0.0.1", "--port", str(port)]
    with log.open("a") as output, started(command, environment, output.fileno()) as process:
        deadline = time.monotonic() + STARTUP_SECONDS
        while not _listening(port):
            if process.poll() is not None or time.monotonic() > deadline:
                raise MIVFLError(f"{command[0]} did not start:\n{log.read_text()[-1000:]}")
            time.sleep(0.1)
        yield process


def kill(process: "subprocess.Popen[str]") -> None:
    """End a process that `started` started, and its group, with no chance to clean up."""
    process.kill()
    if sys.platform != "win32":
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return int(server.getsockname()[1])


def _listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
