"""The local engine: a job and its parties, called directly in this process."""

import math
import multiprocessing
import signal
import sys
import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from importlib import import_module
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import loky
from loky.backend import get_context

from mivfl_flwr.config.run import RunConfig
from mivfl_flwr.errors import PartyError
from mivfl_flwr.io import folders
from mivfl_flwr.party.responder import Responder, simulated_party
from mivfl_flwr.progress import OnProgress
from mivfl_flwr.protocol.messages import CONFIG, Answer, Instruction
from mivfl_flwr.records import Packet, from_bytes, to_bytes
from mivfl_flwr.server.jobs.job import Exchange, Job


def direct(clients: Mapping[str, Responder]) -> Exchange:
    """Reach parties by calling them. Copies stand in for the wire, so no memory is shared."""

    def exchange(packets: dict[str, Packet]) -> dict[str, Packet]:
        return {
            party: _copy(clients[party].fit(_copy(packet), CONFIG)[0])
            for party, packet in packets.items()
        }

    return exchange


@contextmanager
def side_by_side(clients: Mapping[str, Responder], *, long: bool = True) -> Iterator[Exchange]:
    """Reach parties in processes of their own, so that they work at once. Results are the same.

    A fork starts at once. Where none is safe, a `long` job pays the seconds of new interpreters.
    """
    cores, forks = loky.cpu_count(), _can_fork()
    # Parties work in even turns. With a few more than cores in each, none idles at its end.
    count = math.ceil(len(clients) / math.ceil(len(clients) / (2 * cores)))
    if min(cores, count) == 1 or multiprocessing.current_process().daemon or not (forks or long):
        yield direct(clients)
        return
    if forks:  # or each fork would import and build the same
        import_module("mivfl_flwr.party.data.opening")
        for record in (Instruction, Answer):
            record.model_rebuild()
    with ExitStack() as stack:
        pipes: list[Connection] = []
        for _ in range(count):
            pipes.append(stack.enter_context(_worker(clients, pipes if forks else None)))
        yield partial(_exchange, pipes, list(clients))


def _can_fork() -> bool:
    """Only Linux can, and beside a GPU torch forbids autograd in the fork of one that used it."""
    torch = sys.modules.get("torch")
    return sys.platform == "linux" and not (torch and torch.cuda.device_count())


@contextmanager
def _worker(
    clients: Mapping[str, Responder], others: list[Connection] | None
) -> Iterator[Connection]:
    """Fork, given the `others` that the fork must close. loky needs no guard in a user's script."""
    context: Any = get_context("loky") if others is None else multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()
    unused = [] if others is None else [*others, ours]
    process = context.Process(target=_serve, args=(clients, theirs, unused), daemon=True)
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        process.start()  # Python warns of any other thread, such as the progress bars'
    theirs.close()
    try:
        yield ours
    finally:
        process.terminate()
        process.join()
        ours.close()


def _serve(clients: Mapping[str, Responder], pipe: Connection, unused: list[Connection]) -> None:
    """Answer until the job's process closes the pipe, or dies."""
    for other in unused:
        other.close()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)  # OpenMP's threads do not survive a fork
    with suppress(EOFError, OSError):
        while True:
            party = pipe.recv_bytes().decode()
            pipe.send_bytes(to_bytes(clients[party].fit(from_bytes(pipe.recv_bytes()), CONFIG)[0]))


def _exchange(
    pipes: list[Connection], parties: list[str], packets: dict[str, Packet]
) -> dict[str, Packet]:
    answers = {}
    for start in range(0, len(parties), len(pipes)):
        turn = {p: pipe for p, pipe in zip(parties[start:], pipes, strict=False) if p in packets}
        try:
            for party, pipe in turn.items():
                pipe.send_bytes(party.encode())
                pipe.send_bytes(to_bytes(packets[party]))
            for party, pipe in turn.items():
                answers[party] = from_bytes(pipe.recv_bytes())
        except (EOFError, OSError):
            raise PartyError(party, "Its process ended, perhaps for lack of memory.") from None
    return answers


def run(job: Job, config: RunConfig, folder: Path, report: OnProgress | None) -> None:
    """Run a job with the parties in `config`, and write its output to `folder`."""
    home, files = config.saved_run or folder, zip(config.parties, config.data, strict=True)
    clients = {
        party: simulated_party(party, file, home, config.file(party)) for party, file in files
    }
    job.stream_to(folder)
    with side_by_side(clients, long=job.contents == folders.RUN) as exchange:
        job.run(exchange, report)
    job.write(folder)


def _copy(packet: Packet) -> Packet:
    return [array.copy() for array in packet]
