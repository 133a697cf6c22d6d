"""What each party or task asks of Ray, and the Ray cluster that grants it."""

import logging
import os
import socket
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any, TypeVar

from pydantic import Field

from mivfl_flwr.config.settings import Choices
from mivfl_flwr.errors import MIVFLError
from simulations.engines.offline import offline_environment

T = TypeVar("T")


class Resources(Choices):
    """The share of a machine for one simulated party, reference model or trial."""

    cpus: int = Field(1, ge=1, description="CPUs for each party, reference or trial.")
    gpus: float = Field(0.0, ge=0, description="GPUs for each, such as 0.25.")
    ray_address: str | None = Field(
        None, description="HOST:PORT of an existing Ray cluster. Default: start Ray here."
    )

    def check(self) -> None:
        """Refuse a share that no node has, for which Ray would wait for ever."""
        if self.gpus > 1 and self.gpus % 1:
            raise MIVFLError("--gpus must be a fraction of one GPU, or a whole number.")
        if self.ray_address:
            with self.cluster():
                return
        gpus = import_module("torch").cuda.device_count() if self.gpus else 0
        self._require([{"CPU": os.cpu_count() or 1, "GPU": gpus}])

    @contextmanager
    def cluster(self) -> Iterator[None]:
        """Connect this process to Ray."""
        if self.ray_address:
            _knock(self.ray_address)
        with (
            tempfile.TemporaryDirectory(prefix="mivfl-", ignore_cleanup_errors=True) as home,
            _environment(offline_environment(Path(home), self.ray_address)),
        ):
            import ray  # it reads the environment on import

            try:
                ray.init(include_dashboard=False, logging_level=logging.ERROR)
                self._require([node["Resources"] for node in ray.nodes()])
                yield
            finally:
                ray.shutdown()

    def run(self, tasks: Sequence[Callable[[], T]]) -> Iterator[tuple[int, T]]:
        """Run tasks inside `cluster()`, and yield each one's position and result as it ends."""
        import ray

        remote: Any = ray.remote(num_cpus=self.cpus, num_gpus=self.gpus, max_retries=0)(_call)
        waiting = {remote.remote(task): position for position, task in enumerate(tasks)}
        while waiting:
            (done,), _ = ray.wait(list(waiting))
            try:
                result = ray.get(done)
            except ray.exceptions.RayTaskError as error:
                raise error.cause if isinstance(error.cause, MIVFLError) else error from None
            yield waiting.pop(done), result

    def _require(self, nodes: list[dict[str, float]]) -> None:
        if not any(n.get("CPU", 0) >= self.cpus and n.get("GPU", 0) >= self.gpus for n in nodes):
            cpus, gpus = (max(node.get(kind, 0) for node in nodes) for kind in ("CPU", "GPU"))
            where = "The Ray cluster's nodes have at most" if self.ray_address else "There are"
            raise MIVFLError(
                f"Each party or task asks for {self.cpus} CPU(s) and {self.gpus:g} GPU(s). "
                f"{where} {cpus:g} CPU(s) and {gpus:g} GPU(s). Lower --cpus or --gpus."
            )


def _call(task: Callable[[], T]) -> T:
    return task()


def _knock(address: str) -> None:
    """Fail at once where Ray would retry for minutes."""
    host, _, port = address.rpartition(":")
    try:
        socket.create_connection((host, int(port)), timeout=5).close()
    except (OSError, ValueError, OverflowError):
        raise MIVFLError(
            f"No Ray cluster answers at {address!r}. Give --ray-address as HOST:PORT of its head."
        ) from None


@contextmanager
def _environment(variables: dict[str, str]) -> Iterator[None]:
    before = dict(os.environ)
    os.environ.update(variables)
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(before)
