"""Train and explain in this process, with DataFrames in and out."""

import logging
import shutil
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import pandas as pd

from mivfl import frames, notebooks
from mivfl.frames import Tables
from mivfl_flwr import MIVFLError, Reading, Settings
from mivfl_flwr.config.files import LABELS, FileOptions
from mivfl_flwr.config.settings import DEFAULT_ID, for_explaining
from mivfl_flwr.io import folders
from mivfl_flwr.io.results import Results
from mivfl_flwr.io.sources import Source
from mivfl_flwr.io.storage import DRAFT
from mivfl_flwr.io.tables.frames import require_same_order
from mivfl_flwr.local import side_by_side
from mivfl_flwr.own_parts import Body, HeadNetwork, MaskSampler
from mivfl_flwr.party.responder import simulated_party
from mivfl_flwr.progress import OnProgress
from mivfl_flwr.report.views import Views
from mivfl_flwr.server.jobs.explaining import Explaining
from mivfl_flwr.server.jobs.job import Job
from mivfl_flwr.server.jobs.training import Training
from mivfl_flwr.server.jobs.what_if import WhatIf
from mivfl_flwr.server.labels.dates import AsOf
from mivfl_flwr.server.model import ServerModel, load_model

Networks = Mapping[str, Body | str]
Passed = Mapping[str, tuple[Source, FileOptions]]  # the tables that the caller gave, by party

T = TypeVar("T", bound=Training)

logger = logging.getLogger("mivfl")


@dataclass(frozen=True)
class Explanation(Views):
    """Predictions and their reasons, as in `predictions.csv` and `explanations.csv`."""

    predictions: pd.DataFrame = field(repr=False)
    explanations: pd.DataFrame = field(repr=False)
    metrics: dict[str, Any] = field(repr=False)
    notices: pd.DataFrame | None = field(default=None, repr=False)  # with a cut-off
    drift: pd.DataFrame | None = field(default=None, repr=False)  # of new rows' columns
    _passed: Passed = field(default_factory=dict, repr=False, compare=False)

    def __repr__(self) -> str:
        rows, metrics = len(self.predictions), self.metrics
        return f"<{type(self).__name__} {metrics['model']}: {rows} rows, k = {metrics['k']}>"

    def _cells(self, party: str, ids: pd.Index, names: list[str]) -> pd.DataFrame:
        if party not in self._passed:
            return super()._cells(party, ids, names)
        return frames.cells(*self._passed[party], ids, names)


class Model(Explanation):
    """Every side's share of a trained model, and its results on the test rows.

    `train` and `load` make one. It works on a private copy of a run's folder.
    """

    def __init__(
        self,
        run: Path,
        networks: Networks | None,
        parties: Tables | None = None,
        head_network: HeadNetwork | None = None,
    ) -> None:
        self._model = load_model(run).with_head(head_network)
        self._networks, results = networks or {}, Results.read(run)
        self._folder = Path(tempfile.mkdtemp(prefix="mivfl-"))
        weakref.finalize(self, shutil.rmtree, self._folder, ignore_errors=True)
        with folders.writing_in(self._folder):
            folders.copy(run, self._folder, folders.RUN)
        super().__init__(
            results.predictions,
            results.explanations,
            results.metrics,
            results.notices,
            _passed=_passed(self._model, parties or {}),
        )

    def predict(
        self, parties: Tables, ids: Iterable[object] | None = None, *, as_of: AsOf | None = None
    ) -> pd.Series:
        """Return the likeliest class as the labels held it, or the amount, by ID.

        Rows come in the order of `ids`, or else of the first DataFrame among the parties'. An
        ID that is asked for and cannot be scored gets a missing value.
        """
        predicted, target = self._scored(parties, ids, as_of)["prediction"], self._model.target
        if target.classes:
            classes = frames.classes(self._model)
            classes = classes.convert_dtypes() if predicted.isna().any() else classes
            predicted = classes.reindex(predicted).set_axis(predicted.index)
        return predicted.rename(target.name)

    def predict_proba(
        self, parties: Tables, ids: Iterable[object] | None = None, *, as_of: AsOf | None = None
    ) -> pd.DataFrame:
        """Return each class's probability by ID, with the classes sorted as scikit-learn does."""
        if not self._model.target.classes:
            raise MIVFLError(f"{self._model.target.name!r} holds amounts. Use `predict`.")
        classes = frames.classes(self._model)
        chances = self._scored(parties, ids, as_of)[[f"p_{name}" for name in classes.index]]
        return chances.set_axis(classes.tolist(), axis=1).sort_index(axis=1)

    def explain(
        self,
        parties: Tables,
        *,
        ids: Iterable[object] | None = None,
        k: int | None = None,
        toward: str | int | None = None,
        labels: Source | None = None,
        as_of: AsOf | None = None,
        **settings: Any,
    ) -> Explanation:
        """Predict and explain `ids`, or every row that the model can score.

        `toward` asks for reasons for one outcome, and `labels` scores the predictions. Further
        keywords are the settings `strict`, `cutoff`, `cutoff_share`, `costs` and `protected`.
        A party's single row may be a dict or a Series. `as_of` is one date or dates by ID, for a
        model that was trained with that setting. Without it, those in `labels` count, or today.
        """
        ids = _listed(ids)
        tables = self._tables(parties, ids, labels)
        chosen = for_explaining(settings)
        later = None if labels is None else self._model.outcomes(labels, chosen)
        # Private alignment cannot list the rows that the parties hold.
        alignment = None if ids is None and later is None else self._model.settings.alignment
        job = Explaining(
            self._model,
            ids,
            k,
            alignment=alignment,
            parties=tables,
            toward=toward,
            outcomes=later,
            settings=chosen,
            dates=self._model.dates(as_of),
        )
        results = run_job(job, tables, self._folder, self._networks)
        return Explanation(
            results.predictions,
            results.explanations,
            results.metrics,
            results.notices,
            results.drift,
            _passed(self._model, tables),
        )

    def what_if(
        self,
        parties: Tables,
        *,
        ids: Iterable[object] | None = None,
        changeable: Mapping[str, Sequence[str]] | None = None,
        as_of: AsOf | None = None,
        **settings: Any,
    ) -> pd.DataFrame:
        """Return the lines of `changes.csv`: what each flagged row would have to change to pass.

        `changeable` names columns by party, in place of those that training was given. Further
        keywords choose a cut-off, as for `explain`.
        """
        model, ids = self._model.model_copy(), _listed(ids)
        tables = self._tables(parties, ids)
        model.files = model.files | {
            party: model.files.get(party, {}) | {"changeable": columns}
            for party, columns in (changeable or {}).items()
        }
        job = WhatIf(
            model,
            ids,
            None,
            parties=tables,
            settings=for_explaining(settings),
            dates=model.dates(as_of),
            alignment=None if ids is None else model.settings.alignment,
        )
        return pd.DataFrame(run_job(job, tables, self._folder).changes)

    def save(self, out: str | Path, *, overwrite: bool = False) -> None:
        """Write the folder that `mivfl train` would, for `load` or `mivfl explain`."""
        with folders.drafted(Path(out), folders.RUN, overwrite=overwrite) as draft:
            folders.copy(self._folder, draft, folders.RUN)

    def _scored(
        self, parties: Tables, ids: Iterable[object] | None, as_of: AsOf | None
    ) -> pd.DataFrame:
        """Return the lines of predictions.csv, in the caller's order and under its own IDs."""
        model, ids = self._model, _listed(ids)
        tables = frames.as_tables(model, parties, ids)
        lines = self.explain(tables, ids=ids, k=1, as_of=as_of).predictions
        lines = lines.drop_duplicates("id").set_index("id")
        if unscored := lines["prediction"].isna().sum():
            logger.warning("%d of the IDs could not be scored, and have no prediction.", unscored)
        own = (
            frames.own_ids(model, tables, lines.index)
            if ids is None
            else frames.asked_ids(model, ids)
        )
        return lines.reindex(own).set_axis(own.index)

    def _tables(
        self, parties: Tables, ids: list[object] | None, labels: Source | None = None
    ) -> dict[str, Any]:
        if elsewhere := self._elsewhere():
            raise MIVFLError(elsewhere)
        tables = frames.as_tables(self._model, parties, ids)
        if self._model.id_column is None:
            require_same_order({LABELS: labels, **tables})
        return tables

    def _elsewhere(self) -> str | None:
        """Say so if the run holds no party's share, as after training on a deployment."""
        if any(folders.party_folder(self._folder, party).exists() for party in self._model.parties):
            return None
        return (
            "This run holds its results and the server's share of the model. The parties' shares "
            "are elsewhere, in their own state folders, so score new rows through their nodes, "
            "with `flwr run` or `MIVFLStrategy.from_run`."
        )

    def _findings(self) -> dict[str, str]:
        elsewhere = self._elsewhere()
        return super()._findings() | ({"New rows": elsewhere} if elsewhere else {})


def train(
    labels: Source,
    target: str,
    parties: Mapping[str, Source],
    *,
    id_column: str | Mapping[str, str] | None = DEFAULT_ID,
    reading: Mapping[str, Reading] | None = None,
    networks: Networks | None = None,
    policies: Mapping[str, str | Path] | None = None,
    head_network: HeadNetwork | None = None,
    mask_sampler: MaskSampler | None = None,
    **settings: Any,
) -> Model:
    """Train across the parties' tables. Keywords are the fields of `Settings`.

    `reading` gives options by party, or for "labels". `networks` gives parties' own modules,
    and `policies` their policy files. `id_column` may likewise differ by table. With
    `id_column=None`, all tables must list the same rows in the same order.
    `head_network` and `mask_sampler` replace parts of the server: see docs/extending.md.

    >>> from sklearn.datasets import load_iris
    >>> iris = load_iris(as_frame=True).frame
    >>> tables = {"sepals": iris.iloc[:, :2], "petals": iris.iloc[:, 2:4]}
    >>> model = train(iris, "target", tables, id_column=None, k=1, judge=False)
    >>> model.explain(tables, ids=[0]).explanations["party"].tolist()
    ['petals']
    """
    own = {"head_network": head_network, "mask_sampler": mask_sampler}
    job = training(
        Training,
        labels,
        target,
        parties,
        id_column=id_column,
        reading=reading,
        policies=policies,
        own=own,
        **settings,
    )
    if unknown := {*(networks or {})} - {*parties}:
        raise MIVFLError(f"Options are given for {sorted(unknown)}, which are not parties.")
    with scratch_folder() as folder:
        with notebooks.progress() as report:
            run_job(job, parties, folder, networks, report)
        if types := frames.label_types(labels, job.state.model.target):
            job.state.model.files[frames.LABEL_TYPES] = types
        job.write(folder)
        return Model(folder, networks, parties, head_network)


def load(
    run: str | Path, *, networks: Networks | None = None, head_network: HeadNetwork | None = None
) -> Model:
    """Open a run that `Model.save` or `mivfl train` wrote, with any networks that it had.

    A deployment's run opens too, but cannot score new rows: its parties' shares are elsewhere.
    """
    model = Model(Path(run), networks, head_network=head_network)
    if elsewhere := model._elsewhere():
        logger.warning("%s", elsewhere)
    return model


def training(
    kind: type[T],
    labels: Source,
    target: str,
    parties: Mapping[str, Source],
    *,
    id_column: str | Mapping[str, str] | None = DEFAULT_ID,
    reading: Mapping[str, Reading] | None = None,
    policies: Mapping[str, str | Path] | None = None,
    own: Mapping[str, Any] | None = None,
    **settings: Any,
) -> T:
    """Make a job from the arguments of `train`."""
    reading, policies, names = reading or {}, policies or {}, [LABELS, *parties]
    keys: dict[str, str | None] = dict.fromkeys(names, DEFAULT_ID)
    keys |= id_column if isinstance(id_column, Mapping) else dict.fromkeys(names, id_column)
    if unknown := {*reading, *policies, *keys} - {*names}:
        raise MIVFLError(f"Options are given for {sorted(unknown)}, which are not parties.")
    if id_column is None:
        require_same_order({LABELS: labels, **parties})
    chosen = Settings(**settings)
    job = kind(
        labels, target, parties, keys[LABELS], chosen, None, reading.get(LABELS), **own or {}
    )
    for name in names:
        file = FileOptions(
            id=keys[name], policy=policies.get(name), reading=reading.get(name, Reading())
        )
        job.state.model.files[str(name)] = file.saved()
    return job


@contextmanager
def scratch_folder() -> Iterator[Path]:
    with (
        tempfile.TemporaryDirectory(DRAFT, ".mivfl-") as folder,  # a draft is not synced
        folders.writing_in(Path(folder)),
    ):
        yield Path(folder)


def _listed(ids: Iterable[object] | None) -> list[object] | None:
    if isinstance(ids, str):
        raise MIVFLError("Give the IDs as a list, not as one string.")
    return None if ids is None else list(ids)


def _passed(model: ServerModel, parties: Mapping[str, Any]) -> Passed:
    """Keep the tables for `to_shap`. A shallow copy outlasts columns that are replaced later."""
    return {
        str(party): (
            table.copy(deep=False) if isinstance(table, pd.DataFrame) else table,
            model.file(str(party)),
        )
        for party, table in parties.items()
    }


def run_job(
    job: Job,
    parties: Mapping[str, Source],
    run: Path,
    networks: Networks | None = None,
    report: OnProgress | None = None,
) -> Results:
    clients = {
        name: simulated_party(
            name, table, run, job.state.model.file(name), (networks or {}).get(name)
        )
        for name, table in zip(map(str, parties), parties.values(), strict=True)
    }
    with side_by_side(clients, long=isinstance(job, Training)) as exchange:
        job.run(exchange, report)
    results = job.results()
    for note in job.new_notes():
        logger.log(note.log_level, "%s", note)
    return results
