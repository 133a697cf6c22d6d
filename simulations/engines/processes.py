"""Start Flower's programs, and be sure that they end."""

import socket
import subprocess
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.network import listens
from mivfl_flwr.tether import tethered

STARTUP_SECONDS, GRACE_SECONDS = 120, 15


@contextmanager
def started(
    command: list[str], environment: Mapping[str, str], output: int, stdin: int = subprocess.DEVNULL
) -> Iterator["subprocess.Popen[str]"]:
    """Start a command in a session of its own, and end it and its descendants on the way out."""
    process = subprocess.Popen(
        command,
        env=environment,
        stdin=stdin,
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
            _stop(process)


@contextmanager
def serving(
    command: list[str], environment: Mapping[str, str], port: int, log: Path
) -> Iterator["subprocess.Popen[str]"]:
    """Start one of Flower's servers on a loopback port, and wait until it listens."""
    server = tethered(*command, "--host", "127.0.0.1", "--port", str(port))
    with (
        log.open("a") as output,
        started(server, environment, output.fileno(), subprocess.PIPE) as process,
    ):
        wait_for(process, port, log)
        yield process


def wait_for(process: "subprocess.Popen[str]", port: int, log: Path) -> None:
    """Wait until a server listens on a loopback port, or raise the end of its log."""
    deadline = time.monotonic() + STARTUP_SECONDS
    while not listens("127.0.0.1", port):
        if process.poll() is not None or time.monotonic() > deadline:
            raise MIVFLError(f"A server did not start:\n{log.read_text()[-1000:]}")
        time.sleep(0.1)


def _stop(process: "subprocess.Popen[str]") -> None:
    """Flower detaches what it starts, so note the descendants while they can still be traced."""
    if process.poll() is not None:
        return
    family = _with_descendants([psutil.Process(process.pid)])
    try:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(GRACE_SECONDS)
    finally:
        for member in _with_descendants(family):
            with suppress(psutil.NoSuchProcess):
                member.kill()


def _with_descendants(processes: Collection[psutil.Process]) -> set[psutil.Process]:
    found = set(processes)
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            found.update(process.children(recursive=True))
    return found


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return int(server.getsockname()[1])
