"""Live scoring with three party processes and mutual TLS on loopback, beside `mivfl explain`."""

import json
import ssl
import subprocess
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from http import HTTPStatus
from http.client import HTTPSConnection
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import psutil
import pyarrow as pa
from pyarrow import csv

from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.io import folders
from mivfl_flwr.io.results import Results
from mivfl_flwr.seeds import generator
from simulations.engines.offline import offline_environment
from simulations.engines.processes import started
from simulations.engines.services import COORDINATOR, Services
from simulations.experiments.lab import Figures, Lab, Trial
from simulations.experiments.tables import ResultTable, means

PARTIES, COLUMNS = ("bank", "telco", "bureau"), 8  # of which one holds categories
LABELLED, ROWS, MANY_ROWS = 5000, 30_000, 1_000_000
SINGLY, CLIENTS, REQUESTS = 500, 16, 5000
PAUSE = 0.25  # seconds that a client waits after an error, before it asks again

Reply = tuple[int, dict[str, Any]]


@dataclass(frozen=True)
class ServeTrial(Trial):
    method: str = "fast"
    rows: int = ROWS
    loaded: bool = False  # whether many clients then ask at once, while a party is killed

    def run(self, lab: Lab, guidance: Figures) -> Figures:
        less = 25 if lab.quick else 1
        with tempfile.TemporaryDirectory(prefix="mivfl-") as temporary:
            home, run = Path(temporary), Path(temporary, "run")
            parties = write_tables(home, LABELLED // less)
            labels = [f"--labels={home / 'labels.csv'}", "--target=y", f"--method={self.method}"]
            _timed(home, "train", *labels, *parties, "--k=4", "--no-judge", f"--out={run}")
            write_tables(home, rows := self.rows // less)
            ids = [str(id_) for id_ in generator("asked").integers(rows, size=REQUESTS // less)]
            explain = ["explain", str(run), *parties, f"--ids={home / 'ids.csv'}", "--overwrite"]
            explain.append(f"--out={home / 'explained'}")
            (home / "ids.csv").write_text(ids[0])
            figures = {"explain": 1000 * _timed(home, *explain)}
            if self.loaded:
                (home / "ids.csv").write_text("\n".join(ids))
                _timed(home, *explain)
            nodes = {party: node_config(party, home, run) for party in PARTIES}
            with Services(run, nodes, home, home) as services:
                services.start()
                figures |= _singly(services, ids[: SINGLY // less])
                if self.loaded:
                    figures |= at_once(services, ids, Results.read(home / "explained"))
        return figures | {"times": figures["explain"] / figures["median"]}


def write_tables(folder: Path, rows: int) -> list[str]:
    """Write files that begin alike at any length, and return the parties' flags."""
    ids, logits = np.arange(rows), np.zeros(rows)
    for party in PARTIES:
        numbers = generator(party).standard_normal((rows, COLUMNS - 1)).round(3)
        kinds = np.array([*"abcde"])[generator(party, "kind").integers(5, size=rows)]
        logits += numbers[:, 0] + numbers[:, 1] * numbers[:, 2] / 2 + (kinds == "a")
        columns = {f"{party} {i}": column for i, column in enumerate(numbers.T, 1)}
        table = pa.table({"id": ids, **columns, f"{party} kind": kinds})
        csv.write_csv(table, folder / f"{party}.csv")
    y = (generator("labels").logistic(size=rows) < logits).astype(int)
    csv.write_csv(pa.table({"id": ids, "y": y}), folder / "labels.csv")
    return [f"--party={party}={folder / party}.csv" for party in PARTIES]


def node_config(party: str, home: Path, run: Path) -> dict[str, str]:
    (home / "policy.toml").write_text('actions = ["serve"]\nmethods = ["scorecard", "fast"]')
    return {
        "party": party,
        "data": f"{home / party}.csv",
        "state-dir": str(folders.party_folder(run, party)),
        "policy": str(home / "policy.toml"),
    }


def _timed(home: Path, *arguments: str) -> float:
    start = time.perf_counter()
    with started(["mivfl", *arguments], offline_environment(home), subprocess.PIPE) as process:
        output = process.communicate()[0]
    if process.returncode:
        raise MIVFLError(f"The run failed:\n{output[-1000:]}")
    return time.perf_counter() - start


class Caller:
    """One client, which keeps its connection."""

    def __init__(self, services: Services) -> None:
        tls = ssl.create_default_context(cafile=services.authority)
        self._connection = HTTPSConnection("127.0.0.1", services.ports[COORDINATOR], context=tls)
        self._headers = {
            "Authorization": f"Bearer {services.token}",
            "Content-Type": "application/json",
        }

    def ask(self, id_: str) -> Reply:
        self._connection.request("POST", "/v1/explain", json.dumps({"ids": [id_]}), self._headers)
        response = self._connection.getresponse()
        return response.status, json.loads(response.read())

    def close(self) -> None:
        self._connection.close()


def _singly(services: Services, ids: Sequence[str]) -> Figures:
    """Time one request after another, once the first has found every party warm."""
    times = []
    with closing(Caller(services)) as caller:
        deadline = time.monotonic() + 60
        while (reply := caller.ask(ids[0]))[0] != HTTPStatus.OK and time.monotonic() < deadline:
            time.sleep(PAUSE)
        for id_ in ids:
            start, reply = time.perf_counter(), caller.ask(id_)
            times.append(1000 * (time.perf_counter() - start))
            if reply[0] != HTTPStatus.OK:
                raise MIVFLError(f"A request failed: {reply[1]}")
    return {"median": float(np.median(times)), "p99": float(np.percentile(times, 99))}


def at_once(services: Services, ids: Sequence[str], expected: Results) -> Figures:
    """Ask from many clients until every ID is answered. Kill a party half way, and restart it."""
    victim, waiting, fifth = PARTIES[-1], iter(ids), len(ids) // 5
    replies: list[Reply] = []
    ends: list[float] = []  # of the requests that were answered
    times: list[float] = []
    marks = {count: threading.Event() for count in (fifth, len(ids) // 2)}

    def client() -> None:
        with closing(Caller(services)) as caller:
            for id_ in waiting:
                for _ in range(int(60 / PAUSE)):
                    start = time.perf_counter()
                    replies.append(reply := caller.ask(id_))
                    if reply[0] == HTTPStatus.OK:
                        break
                    time.sleep(PAUSE)
                ends.append(time.perf_counter())
                times.append(ends[-1] - start)
                for count, mark in marks.items():
                    if len(ends) >= count:
                        mark.set()

    with ThreadPoolExecutor(CLIENTS) as threads:
        clients = [threads.submit(client) for _ in range(CLIENTS)]
        marks[fifth].wait(600)
        early = _megabytes(services, victim)
        marks[len(ids) // 2].wait(600)
        rate, steady = (len(ends) - fifth) / (ends[-1] - ends[fifth - 1]), times[fifth:]
        services.processes[victim].kill()
        services.processes[victim].wait()
        services.start(victim)
    for finished in clients:
        finished.result()
    verdicts = Counter(_verdicts(replies, expected, victim))
    return {
        "rate": rate,
        "loaded_p99": 1000 * float(np.percentile(steady, 99)),
        "growth": _megabytes(services, victim) - early,
        **{name: verdicts[name] for name in ("right", "wrong", "clear", "unclear")},
    }


def _megabytes(services: Services, but: str) -> float:
    others = (process for name, process in services.processes.items() if name != but)
    return float(sum(psutil.Process(process.pid).memory_info().rss for process in others)) / 1e6


def _verdicts(replies: Sequence[Reply], expected: Results, victim: str) -> Iterator[str]:
    """Hold each answer against `explain`'s. An error is clear if it names the party."""
    chances = expected.predictions.set_index("id")["p_1"].to_dict()
    reasons: dict[Any, pd.DataFrame] = dict(list(expected.explanations.groupby("id")))
    for status, body in replies:
        if status != HTTPStatus.OK:
            yield "clear" if body.get("party") == victim else "unclear"
            continue
        (result,) = body["results"]
        own, given = reasons.get(result["id"], expected.explanations[:0]), result["reasons"]
        numbers = [result["probabilities"]["1"], *(reason["effect"] for reason in given)]
        same = [reason["feature"] for reason in given] == list(own["feature"]) and np.allclose(
            numbers, [chances[result["id"]], *own["effect"]], atol=1e-5
        )
        yield "right" if same else "wrong"


def outputs(lab: Lab) -> list[ResultTable]:
    trials = {
        f"fast, {ROWS:,} rows": [ServeTrial("generated", 0, loaded=True)],
        f"fast, {MANY_ROWS:,} rows": [ServeTrial("generated", 0, rows=MANY_ROWS)],
        f"scorecard, {ROWS:,} rows": [ServeTrial("generated", 0, "scorecard", loaded=True)],
    }
    singly = {
        "median": "median (ms)",
        "p99": "99th percentile (ms)",
        "explain": "`mivfl explain` (ms)",
        "times": "times as fast",
    }
    at_once = {
        "rate": "requests a second",
        "loaded_p99": "99th percentile (ms)",
        "right": "answers as `explain`'s",
        "wrong": "other answers",
        "clear": "errors that name the killed party",
        "unclear": "other errors",
        "growth": "memory gained (MB)",
    }
    alone = {name: means(own, singly) for name, own in trials.items()}
    loaded = {name: means(own, at_once) for name, own in trials.items() if own[0].loaded}
    return [
        ResultTable("One ID at a time", [*singly.values()], alone, (1, 1, 0, 0)),
        ResultTable(f"{CLIENTS} clients at once", [*at_once.values()], loaded, 0),
    ]
