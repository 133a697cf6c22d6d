"""Time, peak memory and bytes of `mivfl train`, from CSV files to the report."""

import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
from pyarrow import csv

from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.io.results import read_metrics
from mivfl_flwr.seeds import generator
from simulations.engines.offline import offline_environment
from simulations.engines.processes import started
from simulations.experiments.lab import Figures, Lab, Trial
from simulations.experiments.tables import ResultTable, means

RELEVANT = 20  # columns, which are dealt round the parties
SAMPLING = 0.5  # seconds between looks at the memory


@dataclass(frozen=True)
class ScaleTrial(Trial):
    rows: int = 10_000
    columns: int = 100
    parties: int = 5
    classes: int = 2
    method: str = "scorecard"

    def run(self, lab: Lab, guidance: Figures) -> Figures:
        small = replace(self, rows=self.rows // 50) if lab.quick else self
        with tempfile.TemporaryDirectory(prefix="mivfl-") as temporary:
            folder = Path(temporary)
            command = ["mivfl", "train", *small._write(folder), f"--out={folder / 'run'}"]
            command += ["--rounds=2", "--masked-rounds=1"] if lab.quick else []
            start, log, peak = time.perf_counter(), folder / "log", 0
            with (
                log.open("w") as output,
                started(command, offline_environment(folder), output.fileno()) as process,
            ):
                while process.poll() is None:
                    peak = max(peak, _memory(process.pid))
                    time.sleep(SAMPLING)
            if process.returncode:
                raise MIVFLError(f"The run failed:\n{log.read_text()[-1000:]}")
            seconds, metrics = time.perf_counter() - start, read_metrics(folder / "run")
        return {
            "seconds": seconds,
            "gigabytes": peak / 1e9,
            "megabytes": metrics["bytes"] / 1e6,
            "round_trips": metrics["round_trips"],
            "auroc": metrics["test"]["all_features"]["auroc"],
        }

    def _write(self, folder: Path) -> list[str]:
        """Write Gaussian columns, with labels from their sums and squares. Return the flags."""
        random, ids = generator(self.seed, "scale"), np.arange(self.rows)
        weights = generator(self.seed, "weights").normal(size=(2, RELEVANT, self.classes)) / 4
        relevant = random.standard_normal((RELEVANT, self.rows), np.float32)
        logits = relevant.T @ weights[0] + (relevant.T**2 - 1) @ weights[1] / 2
        labels = (logits + random.gumbel(size=logits.shape)).argmax(1)
        columns = [*relevant, *random.standard_normal((self.columns - RELEVANT, self.rows), "f4")]
        csv.write_csv(pa.table({"id": ids, "y": labels}), folder / "labels.csv")
        flags = [f"--labels={folder / 'labels.csv'}", "--target=y", f"--method={self.method}"]
        flags += ["--task=multiclass"] if self.classes > 2 else []
        for party in range(self.parties):
            own = {f"x{i}": columns[i].round(4) for i in range(party, self.columns, self.parties)}
            csv.write_csv(pa.table({"id": ids, **own}), file := folder / f"{party}.csv")
            flags.append(f"--party=p{party}={file}")
        return flags


def _memory(pid: int) -> int:
    """Return the bytes of a run and its parties' processes, counting once what forks share."""
    total = 0
    with suppress(psutil.NoSuchProcess):
        run = psutil.Process(pid)
        for process in (run, *run.children(recursive=True)):
            memory = process.memory_full_info()
            total += getattr(memory, "pss", memory.rss)  # only Linux has it, and only it forks
    return total


def outputs(lab: Lab) -> list[ResultTable]:
    base = ScaleTrial("generated", 0)
    cases = {
        "10,000 rows, 100 columns, 5 parties, 2 classes": base,
        "100,000 rows": replace(base, rows=100_000),
        "1,000,000 rows": replace(base, rows=1_000_000),
        "1,000 columns": replace(base, columns=1000),
        "2 parties": replace(base, parties=2),
        "20 parties": replace(base, parties=20),
        "50 classes": replace(base, classes=50),
        "fast": replace(base, method="fast"),
        "fast, 100,000 rows": replace(base, rows=100_000, method="fast"),
    }
    figures = ["seconds", "gigabytes", "megabytes", "round_trips", "auroc"]
    rows = {name: means([trial], figures) for name, trial in cases.items()}
    columns = ["seconds", "peak GB", "MB sent", "round trips", "AUROC"]
    return [ResultTable("Scale", columns, rows, (0, 2, 0, 0, 4))]
