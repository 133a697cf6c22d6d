"""The jobs: try the parties' files, train a model, and explain rows with a saved one."""

import hashlib
import json
import secrets
from collections.abc import Callable, Iterable, Mapping
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from mivfl_flwr import folders
from mivfl_flwr import messages as m
from mivfl_flwr.config import LABELS, RunConfig
from mivfl_flwr.errors import MIVFLError, PartyError
from mivfl_flwr.reading import Reading
from mivfl_flwr.results import Results
from mivfl_flwr.settings import Alignment, Method, Settings, check_party_names
from mivfl_flwr.sources import Source
from mivfl_flwr.tables.ids import canonical

from . import drift, figures, outputs, splits, terms
from .cohort import Cohort
from .job import Job
from .labels import Labels
from .model import ServerModel
from .splits import TEST, TRAIN
from .stages.adversarial import SuppressAdversarially
from .stages.alignment import Align, align
from .stages.explainers import CollectScores, FitExplainers
from .stages.explaining import Justify, Predict, Select, SelectToward
from .stages.game import PlayGame
from .stages.overlaps import FindOverlaps
from .stages.predictors import TrainJudge, TrainOnAllFeatures, TrainOnSelections
from .stages.pretraining import Pretrain, WeighParties
from .stages.stage import Stage
from .state import Findings, Learning, State

EMBEDDING = 4
METHODS: dict[Method, list[Stage[Any]]] = {
    "fast": [TrainOnAllFeatures(), FitExplainers(), TrainOnSelections()],
    "paper": [Pretrain(), WeighParties(), PlayGame(), CollectScores(), TrainJudge()],
}


class Training(Job):
    """Train across the parties, then predict and explain the held-out test rows."""

    contents = folders.RUN

    def __init__(
        self,
        labels: Source,
        target: str,
        parties: Iterable[str | int],
        id_column: str | None,
        settings: Settings,
        dataset: str | None = None,
        reading: Reading | None = None,
        *,
        deployed: bool = False,
    ) -> None:
        self._deployed = deployed
        settings = terms.for_deployment(settings) if deployed else settings
        # The true labels only score the test rows. All else uses those that parties may see.
        self._truth = Labels(labels, target, id_column, settings, reading)
        self._labels, warnings = self._truth.for_parties()
        model = _untrained(self._labels, parties, id_column, settings, reading)
        stages: list[Stage[Any]] = [
            _meeting(model, self._labels, then=self._split),
            FindOverlaps(),
            *([SuppressAdversarially()] if settings.suppression == "adversarial" else []),
            *METHODS[settings.method],
            Predict(),
            Select(),
            Justify(),
        ]
        super().__init__(State(model=model, dataset=dataset, notes=warnings), stages)

    def fingerprint(self) -> str:
        """Return a digest of all that the server brings to the job."""
        model, labels = self.state.model, self._labels
        rows = sorted(zip(labels.ids, labels.of(labels.ids).tolist(), strict=True))
        chosen = model.settings.model_dump(mode="json", exclude_defaults=True)
        job = [model.parties, model.target.name, self.state.dataset, chosen, rows, *labels.dates()]
        return hashlib.sha256(json.dumps(job, sort_keys=True).encode()).hexdigest()[:16]

    def conclude(self) -> Results:
        state, metrics = self.state, figures.of_training(self.state, self._truth)
        state.model.reference = drift.reference(state, metrics["test"][m.ALL])
        return Results(
            metrics,
            *_explained(state, state.findings),
            split=outputs.split(state),
            overlaps=outputs.overlaps(state.model),
            columns=outputs.columns(state.model),
        )

    def write(self, folder: Path) -> None:
        super().write(folder)
        self.state.model.save(folders.server_model(folder))

    def _split(self, state: State) -> None:
        """Set the test rows aside. They are not named to a party until the model is saved."""
        rows, labels = Cohort(**state.alignment.where(state.alignment.used)), self._labels
        split = state.alignment.split = labels.split(rows.ids)
        taught = splits.sample(split, state.model.settings)
        if (count := taught.sum()) < (available := (split != TEST).sum()):
            state.notes.append(
                f"The model learns from a random {count:,} of the {available:,} training and "
                "validation rows. Raise most-rows to use more."
            )
        target = labels.describe(rows.ids, list(compress(rows.ids, split == TRAIN)))
        learning = rows.where(taught)
        state.model.target, state.findings = target, Findings(**rows.where(split == TEST))
        state.learning = Learning(
            **learning,
            training=split[taught] == TRAIN,
            targets=labels.targets(target, learning["ids"]),
        )
        state.notes += self._truth.remarks(rows.ids)
        terms.honour(state, deployed=self._deployed)
        if labels.noise:
            labels.noise.spend()


class DryRun(Job):
    """Match the rows and list the columns. No label leaves, and the parties store nothing."""

    contents = folders.DRY_RUN

    def __init__(self, config: RunConfig, labels: Source, target: str) -> None:
        settings, (id_column, reading) = config.settings, config.for_file(LABELS)
        self._deployed = not config.is_simulated
        if self._deployed:
            settings = settings.model_copy(update={"alignment": settings.alignment or "psi"})
        self._labels = Labels(labels, target, id_column, settings, reading)
        model = _untrained(self._labels, config.party_names(), id_column, settings, reading)
        stages: list[Stage[Any]] = [
            _meeting(model, self._labels, self._take_all),
            FindOverlaps(dry=True),
        ]
        super().__init__(State(model=model, dataset=config.dataset), stages)

    def conclude(self) -> Results:
        metrics, model = figures.of_matching(self.state, self._labels, "dry-run"), self.state.model
        return Results(metrics, overlaps=outputs.overlaps(model), columns=outputs.columns(model))

    def _take_all(self, state: State) -> None:
        rows = state.alignment.where(state.alignment.used)
        if state.model.settings.split_column is not None:
            self._labels.split(rows["ids"])  # refuse what training would
        state.learning = Learning(**rows, training=np.ones(len(rows["ids"]), bool))
        terms.honour(state, deployed=self._deployed)


class Explaining(Job):
    """Predict and explain new rows with a saved model. Later labels only score the result."""

    contents = folders.EXPLANATION

    def __init__(
        self,
        model: ServerModel,
        ids: Iterable[object] | None,
        k: int | None,
        dataset: str | None = None,
        *,
        alignment: Alignment | None = None,
        parties: Iterable[str | int] | None = None,
        toward: object = None,
        outcomes: Mapping[str, Any] | None = None,
    ) -> None:
        if isinstance(ids, str):
            raise MIVFLError("Give the IDs as a list, not as one string.")
        if ids is None and alignment == "psi":
            ids = outcomes
        wanted = None if ids is None else [canonical(str(i), loose=model.loose_ids) for i in ids]
        k = None if k is None else model.checked_k(k)
        self._requested, self._outcomes = wanted is not None, outcomes
        state = State(model=model, dataset=dataset, away=_away(model, parties))
        state.findings.toward = None if toward is None else model.target.find(str(toward))
        stages: list[Stage[Any]] = [
            align(alignment, model.id_column, wanted, self._take_all),
            Predict(),
            *([Select(k), Justify()] if toward is None else [SelectToward(k)]),
        ]
        super().__init__(state, stages)

    def conclude(self) -> Results:
        state = self.state
        listed = state.alignment if self._requested else state.findings
        return Results(
            figures.of_explaining(state, self._outcomes),
            *_explained(state, listed),
            overlaps=outputs.overlaps(state.model),
            columns=outputs.columns(state.model),
        )

    @staticmethod
    def _take_all(state: State) -> None:
        toward, silent = state.findings.toward, state.alignment.withholding("effects")
        if toward is not None and silent:
            raise PartyError(
                silent[0], "Its policy (`effects`) rules out reasons toward an outcome."
            )
        state.findings = Findings(**state.alignment.where(state.alignment.used), toward=toward)


def _untrained(
    labels: Labels,
    parties: Iterable[str | int],
    id_column: str | None,
    settings: Settings,
    reading: Reading | None,
) -> ServerModel:
    usual_head = "interaction" if settings.method == "fast" else "additive"
    return ServerModel(
        id=secrets.token_hex(8),
        parties=check_party_names(parties),
        id_column=id_column,
        loose_ids=reading is not None and reading.id_match == "loose",
        settings=settings,
        target=labels.describe(labels.ids, labels.ids),
        embedding=EMBEDDING if (settings.head or usual_head) == "interaction" else 0,
    )


def _meeting(model: ServerModel, labels: Labels, then: Callable[[State], None]) -> Align:
    return align(model.settings.alignment, model.id_column, labels.ids, then, labels.rows)


def _explained(state: State, listed: Cohort) -> tuple[Any, Any, Any]:
    """Return the predictions, their reasons, and any predictions from those reasons alone."""
    selected = m.SELECTED in state.findings.logits
    return (
        outputs.predictions(state, m.ALL, listed),
        outputs.explanations(state),
        outputs.predictions(state, m.SELECTED, listed) if selected else None,
    )


def _away(model: ServerModel, parties: Iterable[str | int] | None) -> list[str]:
    present = model.parties if parties is None else check_party_names(parties)
    away = [party for party in model.parties if party not in present]
    if set(present) - set(model.parties) or (away and not model.for_absence):
        raise MIVFLError(
            f"The model needs the parties {model.parties}, but got {present}. Only a model that "
            "was trained with absent set to score can do without some."
        )
    return away
