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
from mivfl_flwr.config.settings import DEFAULT_ID, for_explaining
from mivfl_flwr.io import folders
from mivfl_flwr.io.results import Results
from mivfl_flwr.io.sources import Source
from mivfl_flwr.io.storage import DRAFT
from mivfl_flwr.io.tables.frames import require_same_order
from mivfl_flwr.local import side_by_side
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
    notices: pd.DataFrame | None = field(default=None, repr=False)  # with a cut-off
    drift: pd.DataFrame | None = field(default=None, repr=False)  # of new rows' columns

    def __repr__(self) -> str:
        rows, metrics = len(self.predictions), self.metrics
        return f"<{type(self).__name__} {metrics['model']}: {rows} rows, k = {metrics['k']}>"


class Model(Explanation):
    """Every side's share of a trained model, and its results on the test rows.

    `train` and `load` make one. It works on a private copy of a run's folder.
    """

    def __init__(self, run: Path, networks: Networks | None) -> None:
        self._model, self._networks, results = load_model(run), networks or {}, Results.read(run)
        self._folder = Path(tempfile.mkdtemp(prefix="mivfl-"))
        weakref.finalize(self, shutil.rmtree, self._folder, ignore_errors=True)
        with folders.writing_in(self._folder):
            folders.copy(run, self._folder, folders.RUN)
        super().__init__(
            results.predictions, results.explanations, results.metrics, results.notices
        )

    def explain(
        self,
        parties: Mapping[str, Source],
        *,
        ids: Iterable[object] | None = None,
        k: int | None = None,
        toward: str | int | None = None,
        labels: Source | None = None,
        **settings: Any,
    ) -> Explanation:
        """Predict and explain `ids`, or every row that the model can score.

        `toward` asks for reasons for one outcome, and `labels` scores the predictions. Further
        keywords are the settings `strict`, `cutoff`, `cutoff_share`, `costs` and `protected`.
        """
        if self._model.id_column is None:
            require_same_order({LABELS: labels, **parties})
        chosen = for_explaining(settings)
        later = None if labels is None else self._model.outcomes(labels, chosen)
        # Private alignment cannot list the rows that the parties hold.
        alignment = None if ids is None and later is None else self._model.settings.alignment
        job = Explaining(
            self._model,
            ids,
            k,
            alignment=alignment,
            parties=parties,
            toward=toward,
            outcomes=later,
            settings=chosen,
        )
        results = _run(job, parties, self._folder, self._networks)
        return Explanation(
            results.predictions,
            results.explanations,
            results.metrics,
            results.notices,
            results.drift,
        )

    def save(self, out: str | Path, *, overwrite: bool = False) -> None:
        """Write the folder that `mivfl train` would, for `load` or `mivfl explain`."""
        with folders.drafted(Path(out), folders.RUN, overwrite=overwrite) as draft:
            folders.copy(self._folder, draft, folders.RUN)


def train(
    labels: Source,
    target: str,
    parties: Mapping[str, Source],
    *,
    id_column: str | Mapping[str, str] | None = DEFAULT_ID,
    reading: Mapping[str, Reading] | None = None,
    networks: Networks | None = None,
    policies: Mapping[str, str | Path] | None = None,
    **settings: Any,
) -> Model:
    """Train across the parties' tables. Keywords are the fields of `Settings`.

    `reading` gives options by party, or for "labels". `networks` gives parties' own modules,
    and `policies` their policy files. `id_column` may likewise differ by table. With
    `id_column=None`, all tables must list the same rows in the same order.

    >>> from sklearn.datasets import load_iris
    >>> iris = load_iris(as_frame=True).frame
    >>> tables = {"sepals": iris.iloc[:, :2], "petals": iris.iloc[:, 2:4]}
    >>> model = train(iris, "target", tables, id_column=None, k=1, judge=False)
    >>> model.explain(tables, ids=[0]).explanations["party"].tolist()
    ['petals']
    """
    reading, networks, policies = reading or {}, networks or {}, policies or {}
    names = [LABELS, *parties]
    keys: dict[str, str | None] = dict.fromkeys(names, DEFAULT_ID)
    keys |= id_column if isinstance(id_column, Mapping) else dict.fromkeys(names, id_column)
    if unknown := {*reading, *networks, *policies, *keys} - {*names}:
        raise MIVFLError(f"Options are given for {sorted(unknown)}, which are not parties.")
    if id_column is None:
        require_same_order({LABELS: labels, **parties})
    job = Training(
        labels, target, parties, keys[LABELS], Settings(**settings), None, reading.get(LABELS)
    )
    for name in names:
        file = FileOptions(
            id=keys[name], policy=policies.get(name), reading=reading.get(name, Reading())
        )
        job.state.model.files[str(name)] = file.saved()
    with (
        tempfile.TemporaryDirectory(DRAFT, ".mivfl-") as folder,  # a draft is not synced
        folders.writing_in(Path(folder)),
    ):
        _run(job, parties, Path(folder), networks)
        job.write(Path(folder))
        return load(folder, networks=networks)


def load(run: str | Path, *, networks: Networks | None = None) -> Model:
    """Open a run that `Model.save` or `mivfl train` wrote, with any networks that it had."""
    return Model(Path(run), networks)


def _run(job: Job, parties: Mapping[str, Source], run: Path, networks: Networks) -> Results:
    clients = {
        name: simulated_party(name, table, run, job.state.model.file(name), networks.get(name))
        for name, table in zip(map(str, parties), parties.values(), strict=True)
    }
    with side_by_side(clients) as exchange:
        job.run(exchange)
    results = job.results()
    for note in job.new_notes():
        logger.log(note.log_level, "%s", note)
    return results
