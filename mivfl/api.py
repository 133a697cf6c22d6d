"""Train and explain in this process, with DataFrames in and out."""

import logging
import shutil
import tempfile
import weakref
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from mivfl_flwr import MIVFLError, Reading, Settings
from mivfl_flwr.config.files import LABELS, FileOptions
from mivfl_flwr.config.settings import DEFAULT_ID
from mivfl_flwr.io import folders
from mivfl_flwr.io.results import Results
from mivfl_flwr.io.sources import Source
from mivfl_flwr.local import direct
from mivfl_flwr.models.networks import Body
from mivfl_flwr.party.client import simulated_party
from mivfl_flwr.report.views import Views
from mivfl_flwr.server.job import Job
from mivfl_flwr.server.model import load_model
from mivfl_flwr.server.pipelines import Explaining, Training

Networks = Mapping[str, Body | str]

logger = logging.getLogger("mivfl")


@dataclass(frozen=True)
class Explanation(Views):
    """Predictions and their reasons, as in `predictions.csv` and `explanations.csv`."""

    predictions: pd.DataFrame = field(repr=False)
    explanations: pd.DataFrame = field(repr=False)
    metrics: dict[str, Any] = field(repr=False)

    def __repr__(self) -> str:
        rows, metrics = len(self.predictions), self.metrics
        return f"<{type(self).__name__} {metrics['model']}: {rows} rows, k = {metrics['k']}>"


class Model(Explanation):
    """Every side's share of a trained model, and its results on the test rows.

    `train` and `load` make one. It works on a private copy of a run's folder.
    """

    def __init__(self, folder: Path, networks: Networks | None) -> None:
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        self._folder, self._model, self._networks = folder, load_model(folder), networks or {}
        results = Results.read(folder)
        super().__init__(results.predictions, results.explanations, results.metrics)

    def explain(
        self,
        parties: Mapping[str, Source],
        *,
        ids: Iterable[object] | None = None,
        k: int | None = None,
        toward: str | int | None = None,
        labels: Source | None = None,
    ) -> Explanation:
        """Predict and explain `ids`, or every row that the model can score.

        `toward` asks for reasons for one outcome, and `labels` scores the predictions.
        """
        later = None if labels is None else self._model.outcomes(labels)
        # Private alignment cannot list the rows that the parties hold.
        alignment = None if ids is None and later is None else self._model.settings.alignment
        job = Explaining(
            self._model, ids, k, alignment=alignment, parties=parties, toward=toward, outcomes=later
        )
        results = _run(job, parties, self._folder, self._networks)
        return Explanation(results.predictions, results.explanations, results.metrics)

    def save(self, out: str | Path, *, overwrite: bool = False) -> None:
        """Write the folder that `mivfl train` would, for `load` or `mivfl explain`."""
        with folders.drafted(Path(out), folders.RUN, overwrite=overwrite) as draft:
            shutil.copytree(self._folder, draft, dirs_exist_ok=True)


def train(
    labels: Source,
    target: str,
    parties: Mapping[str, Source],
    *,
    id_column: str | None = DEFAULT_ID,
    reading: Mapping[str, Reading] | None = None,
    networks: Networks | None = None,
    policies: Mapping[str, str | Path] | None = None,
    **settings: Any,
) -> Model:
    """Train across the parties' tables. Keywords are the fields of `Settings`.

    `reading` gives options by party, or for "labels". `networks` gives parties' own modules,
    and `policies` their policy files. With `id_column=None`, all tables must list the same
    rows in the same order.

    >>> from sklearn.datasets import load_iris
    >>> iris = load_iris(as_frame=True).frame
    >>> tables = {"sepals": iris.iloc[:, :2], "petals": iris.iloc[:, 2:4]}
    >>> model = train(iris, "target", tables, id_column=None, k=1, judge=False)
    >>> model.explain(tables, ids=[0]).explanations["party"].tolist()
    ['petals']
    """
    reading, networks, policies = reading or {}, networks or {}, policies or {}
    if unknown := {*reading, *networks, *policies} - {LABELS, *parties}:
        raise MIVFLError(f"Options are given for {sorted(unknown)}, which are not parties.")
    job = Training(
        labels, target, parties, id_column, Settings(**settings), None, reading.get(LABELS)
    )
    for name in (LABELS, *parties):
        file = FileOptions(
            id=id_column, policy=policies.get(name), reading=reading.get(name, Reading())
        )
        job.state.model.files[str(name)] = file.saved()
    with tempfile.TemporaryDirectory(prefix="mivfl-") as folder:
        _run(job, parties, Path(folder), networks)
        job.write(Path(folder))
        return load(folder, networks=networks)


def load(run: str | Path, *, networks: Networks | None = None) -> Model:
    """Open a run that `Model.save` or `mivfl train` wrote, with any networks that it had."""
    load_model(run)
    copy = Path(tempfile.mkdtemp(prefix="mivfl-"))
    folders.copy(Path(run), copy, folders.RUN)
    return Model(copy, networks)


def _run(job: Job, parties: Mapping[str, Source], run: Path, networks: Networks) -> Results:
    clients = {
        name: simulated_party(name, table, run, job.state.model.file(name), networks.get(name))
        for name, table in zip(map(str, parties), parties.values(), strict=True)
    }
    job.run(direct(clients))
    results = job.results()
    for note in job.new_notes():
        logger.log(note.log_level, "%s", note)
    return results
