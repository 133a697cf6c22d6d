"""Run trials as Ray tasks, and keep each result on disk so that an experiment resumes."""

import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

from mivfl_flwr import __version__
from mivfl_flwr.io.storage import write_atomically
from mivfl_flwr.progress import OnProgress, Progress
from simulations.engines.resources import Resources

Figures = dict[str, Any]
Seeds = Callable[[int], range]
"""The seeds to run, given how many an experiment usually has."""


@dataclass(frozen=True)
class Trial(ABC):
    """One method on one data set with one seed."""

    data: str
    seed: int

    @property
    def guide(self) -> "Trial | None":
        """The trial whose figures this one needs, if any."""
        return None

    def load(self, lab: "Lab") -> Any:
        """Return the data, fetching it if need be. A trial that generates its own has none."""
        return None

    @abstractmethod
    def run(self, lab: "Lab", guidance: Figures) -> Figures:
        """Measure, given the guide's figures."""


@dataclass(frozen=True)
class Lab:
    """Where data comes from and results go, and what each trial may use."""

    data: Path
    out: Path
    quick: bool = False
    resources: Resources | None = None  # None runs the trials here, one after another

    def result(self, trial: Trial) -> Figures:
        """Return the figures of a finished trial."""
        figures: Figures = json.loads(self._file(trial).read_text())["figures"]
        return figures

    def complete(self, trials: Sequence[Trial], report: OnProgress) -> None:
        """Run the trials that have no result yet."""
        wanted = dict.fromkeys([*trials, *(trial.guide for trial in trials if trial.guide)])
        waiting = [trial for trial in wanted if not self._file(trial).exists()]
        for trial in {trial.data: trial for trial in waiting}.values():
            trial.load(self)  # fetch once, and fail before anything long has begun
        done = len(wanted) - len(waiting)
        report(Progress("Trials", done, len(wanted)))
        if not waiting:
            return
        with self.resources.cluster() if self.resources else nullcontext():
            for guided in (False, True):
                wave = [trial for trial in waiting if bool(trial.guide) == guided]
                tasks = [
                    partial(t.run, self, self.result(t.guide) if t.guide else {}) for t in wave
                ]
                here = enumerate(task() for task in tasks)
                for position, figures in self.resources.run(tasks) if self.resources else here:
                    record = {"trial": asdict(wave[position]), "figures": figures}
                    write_atomically(self._file(wave[position]), json.dumps(record).encode())
                    done += 1
                    report(Progress("Trials", done, len(wanted)))

    def _file(self, trial: Trial) -> Path:
        key = json.dumps([__version__, self.quick, type(trial).__name__, asdict(trial)])
        digest = hashlib.sha256(key.encode()).hexdigest()[:12]
        return self.out / "trials" / f"{trial.data}-{trial.seed}-{digest}.json"
