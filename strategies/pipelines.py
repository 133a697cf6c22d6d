"""The two jobs: train a model, and explain rows with a saved one."""

import hashlib
import json
import secrets
from collections.abc import Iterable
from itertools import compress
from pathlib import Path
from typing import Any

from mivfl_flwr import folders
from mivfl_flwr.config import LABELS, RunConfig
from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.partition import DEMO_K, DEMO_TARGET, demo_tables
from mivfl_flwr.reading import Reading
from mivfl_flwr.results import Results
from mivfl_flwr.settings import Method, Settings, check_party_names
from mivfl_flwr.sources import Source
from mivfl_flwr.tables.ids import canonical
from mivfl_flwr.tables.table import read_ids

from . import outputs
from .job import Job
from .labels import TEST, TRAIN, Labels
from .model import ServerModel
from .stages.adversarial import SuppressAdversarially
from .stages.alignment import AlignPlainly
from .stages.explainers import FitExplainers
from .stages.explaining import Justify, Predict, Select
from .stages.game import PlayGame
from .stages.overlaps import FindOverlaps
from .stages.predictors import TrainOnAllFeatures, TrainOnSelections
from .stages.pretraining import Pretrain, WeighParties
from .stages.stage import Stage
from .state import Learning, State

EMBEDDING = 4
METHODS: dict[Method, list[Stage[Any]]] = {
    "fast": [TrainOnAllFeatures(), FitExplainers(), TrainOnSelections()],
    "paper": [Pretrain(), WeighParties(), PlayGame()],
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
    ) -> None:
        self._labels = Labels(labels, target, id_column, settings, reading)
        usual_head = "interaction" if settings.method == "fast" else "additive"
        model = ServerModel(
            id=secrets.token_hex(8),
            parties=check_party_names(parties),
            id_column=id_column,
            loose_ids=reading is not None and reading.id_match == "loose",
            settings=settings,
            target=self._labels.describe(self._labels.ids, self._labels.ids),
            embedding=EMBEDDING if (settings.head or usual_head) == "interaction" else 0,
        )
        stages: list[Stage[Any]] = [
            AlignPlainly(self._labels.ids, then=self._split, rows=self._labels.rows),
            FindOverlaps(),
            *([SuppressAdversarially()] if settings.suppression == "adversarial" else []),
            *METHODS[settings.method],
            Predict(),
            Select(),
            Justify(),
        ]
        super().__init__(State(model=model, dataset=dataset), stages)

    def fingerprint(self) -> str:
        """Return a digest of all that the server brings to the job."""
        model, labels = self.state.model, self._labels
        rows = sorted(zip(labels.ids, labels.of(labels.ids).tolist(), strict=True))
        chosen = model.settings.model_dump(exclude_defaults=True)
        job = [model.parties, model.target.name, self.state.dataset, chosen, rows]
        return hashlib.sha256(json.dumps(job, sort_keys=True).encode()).hexdigest()[:16]

    def results(self) -> Results:
        return outputs.of_training(self.state, self._labels)

    def write(self, folder: Path) -> None:
        super().write(folder)
        self.state.model.save(folders.server_model(folder))

    def _split(self, state: State) -> None:
        """Set the test rows aside. They are not named to a party until the model is saved."""
        ids, labels = state.alignment.ids, self._labels
        split = state.alignment.split = labels.split(ids)
        target = state.model.target = labels.describe(ids, list(compress(ids, split == TRAIN)))
        learning = list(compress(ids, split != TEST))
        state.learning = Learning(
            ids=learning,
            training=split[split != TEST] == TRAIN,
            targets=target.encode(labels.of(learning)),
        )
        state.notes += labels.remarks(ids)
        state.findings.ids = list(compress(ids, split == TEST))


class Explaining(Job):
    """Predict and explain new rows with a saved model."""

    contents = folders.EXPLANATION

    def __init__(
        self,
        model: ServerModel,
        ids: Iterable[object] | None,
        k: int | None,
        dataset: str | None = None,
    ) -> None:
        if isinstance(ids, str):
            raise MIVFLError("Give the IDs as a list, not as one string.")
        super().__init__(
            State(model=model, dataset=dataset),
            [
                AlignPlainly(
                    None
                    if ids is None
                    else [canonical(str(id_), loose=model.loose_ids) for id_ in ids],
                    then=self._take_all,
                ),
                Predict(),
                Select(None if k is None else model.checked_k(k)),
                Justify(),
            ],
        )

    def results(self) -> Results:
        return outputs.of_explaining(self.state)

    @staticmethod
    def _take_all(state: State) -> None:
        state.findings.ids = state.alignment.ids


def load_model(run: str | Path) -> ServerModel:
    """Load the server's share of the model in a run's folder."""
    path = folders.server_model(Path(run))
    if not path.exists():
        raise MIVFLError(f"{run} holds no trained model. Name the folder that training wrote.")
    return ServerModel.load(path)


def job_for(config: RunConfig) -> Job:
    """Return the job that a run config asks for."""
    settings, (id_column, reading) = config.settings, config.for_file(LABELS)
    if config.action == "explain":
        if config.model is None:
            raise MIVFLError("To explain, set `model` to the folder that training wrote.")
        model = load_model(config.model)
        if config.parties and sorted(config.parties) != sorted(model.parties):
            raise MIVFLError(
                f"The model needs the parties {model.parties}, but got {config.parties}."
            )
        ids = read_ids(config.ids, id_column, reading) if config.ids else None
        return Explaining(model, ids, settings.k, config.dataset)
    parties = config.party_names()
    if config.is_demo:
        settings = settings.model_copy(update={"k": settings.k or DEMO_K})
        return Training(demo_tables(len(parties))[0], DEMO_TARGET, parties, "id", settings)
    if config.labels is None or config.target is None:
        raise MIVFLError("To train, set `labels` to the label file and `target` to its column.")
    job = Training(
        config.labels, config.target, parties, id_column, settings, config.dataset, reading
    )
    job.state.model.files = {name: config.options_of(name) for name in (LABELS, *parties)}
    return job
