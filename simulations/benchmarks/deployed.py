"""Seconds for a round trip on a real SuperLink, with two nodes of either kind on loopback."""

import json
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from mivfl_flwr import PartyClient, Settings, local
from mivfl_flwr.config.run import RunConfig
from mivfl_flwr.io.partition import DEMO_TARGET, demo_tables
from mivfl_flwr.io.results import read_metrics
from mivfl_flwr.io.tables.writing import write_csv
from mivfl_flwr.server.jobs.training import Training
from simulations.engines.flower import flwr_run, write_connection
from simulations.engines.offline import offline_environment
from simulations.engines.processes import free_port, serving, started, wait_for
from simulations.experiments.lab import Figures, Lab, Trial
from simulations.experiments.tables import ResultTable, means
from simulations.scaffold import write_project

NODES = {"plain": ("flower-supernode",), "warm": ("mivfl", "node")}
IDS, PARTIES = 100_000, 3


@dataclass(frozen=True)
class DeployedTrial(Trial):
    def run(self, lab: Lab, guidance: Figures) -> Figures:
        with tempfile.TemporaryDirectory(prefix="mivfl-", ignore_cleanup_errors=True) as temporary:
            home, (labels, tables) = Path(temporary), demo_tables(2)
            files = {name: home / f"{name}.csv" for name in ("a", "b")}
            write_csv(labels, home / "y.csv")
            for table, file in zip(tables, files.values(), strict=True):
                write_csv(table, file)
            config = RunConfig(
                labels=home / "y.csv",
                target=DEMO_TARGET,
                parties=[*files],
                out=home / "run",
                overwrite=True,
                settings=Settings(rounds=1 if lab.quick else 4, alignment="psi"),
            )
            write_project(app := home / "app", "deployed", config.flat())
            figures = {}
            for name, program in NODES.items():
                with _deployment(home, files, program) as environment:
                    flwr_run(app, environment, None)
                metrics = read_metrics(home / "run")
                figures[name] = metrics["seconds"] / metrics["round_trips"]
        return figures | {"share": figures["warm"] / figures["plain"]}


@contextmanager
def _deployment(
    home: Path, files: Mapping[str, Path], program: Sequence[str]
) -> Iterator[dict[str, str]]:
    environment, port = offline_environment(home), free_port()
    write_connection(home, port, {"insecure": True})
    link = ["flower-superlink", "--insecure", "--disable-runtime-dependency-installation"]
    with ExitStack() as stack:
        stack.enter_context(serving(link, environment, port, home / "link.log"))
        log = stack.enter_context((home / "nodes.log").open("a"))
        for party, file in files.items():
            config = {"party": party, "data": str(file), "state-dir": str(home / party)}
            own = free_port()
            node = [
                *(*program, "--insecure", "--superlink", f"127.0.0.1:{port}"),
                *("--host", "127.0.0.1", "--port", str(own)),
                *("--node-config", " ".join(f"{k}={json.dumps(v)}" for k, v in config.items())),
            ]
            process = stack.enter_context(started(node, environment, log.fileno()))
            wait_for(process, own, home / "nodes.log")  # start-up is no part of a round trip
        yield environment


@dataclass(frozen=True)
class IntersectionTrial(Trial):
    """The time of a private set intersection with three parties, one after another."""

    def run(self, lab: Lab, guidance: Figures) -> Figures:
        ids = [f"customer {i}" for i in range(1000 if lab.quick else IDS)]
        table = pd.DataFrame({"id": ids, "x": np.arange(len(ids)) % 2})
        names = [f"p{number}" for number in range(PARTIES)]
        job = Training(table, "x", names, "id", Settings(alignment="psi"))
        with tempfile.TemporaryDirectory(prefix="mivfl-") as folder:
            exchange = local.direct({name: PartyClient(name, table, folder) for name in names})
            start, packets = time.perf_counter(), job.instructions()
            asked, answers = time.perf_counter(), exchange(packets)
            answering = time.perf_counter() - asked
            job.absorb({name: job.read(name, answers[name]) for name in names})
        return {"party": answering / PARTIES, "server": time.perf_counter() - start - answering}


def outputs(lab: Lab) -> list[ResultTable]:
    trips, intersection = [DeployedTrial("demo", 0)], [IntersectionTrial("generated", 0)]
    rows = {
        "a round trip on a plain SuperNode": means(trips, ["plain"]),
        "a round trip on `mivfl node`": means(trips, ["warm"]),
        "that as a share of the first": means(trips, ["share"]),
        f"intersecting {IDS:,} IDs, at each of three parties": means(intersection, ["party"]),
        "the same, at the server": means(intersection, ["server"]),
    }
    return [ResultTable("Deployed", ["seconds"], rows, 2)]
