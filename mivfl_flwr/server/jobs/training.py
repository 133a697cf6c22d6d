"""The jobs on labelled rows: train a model, or only try the parties' files."""

import hashlib
import json
import secrets
from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import compress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from mivfl_flwr.config.files import LABELS
from mivfl_flwr.config.reading import Reading
from mivfl_flwr.config.run import RunConfig
from mivfl_flwr.config.settings import Settings, check_party_names
from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.io import folders
from mivfl_flwr.io.results import Results
from mivfl_flwr.io.sources import Source
from mivfl_flwr.notes import info
from mivfl_flwr.own_parts import HeadNetwork, MaskSampler, notes_on_own_parts
from mivfl_flwr.protocol import messages as m
from mivfl_flwr.server import cutoffs, terms
from mivfl_flwr.server.evaluation import drift
from mivfl_flwr.server.jobs.job import Job
from mivfl_flwr.server.labels import extras, splits
from mivfl_flwr.server.labels.labels import Labels
from mivfl_flwr.server.labels.splits import TEST, TRAIN, VALIDATION
from mivfl_flwr.server.method import Stages, method_of
from mivfl_flwr.server.model import ServerModel
from mivfl_flwr.server.output import metrics, tables
from mivfl_flwr.server.rows import HeldRows
from mivfl_flwr.server.stages.alignment import Align, align
from mivfl_flwr.server.stages.suppression import SuppressSharedColumns
from mivfl_flwr.server.state import ExplainedRows, State, TrainingSet

EMBEDDING = 4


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
        head_network: HeadNetwork | None = None,
        mask_sampler: MaskSampler | None = None,
    ) -> None:
        method = self._method = method_of(settings, mask_sampler)
        method.admit_own(settings, head_network=head_network, mask_sampler=mask_sampler)
        method.admit(settings)
        if head_network:
            settings = _with_embeddings(settings)
        if deployed:
            settings = terms.for_deployment(settings, shows_labels=not method.masks)
        # The true labels only score the test rows. All else uses those that parties may see.
        self.labels = Labels(labels, target, id_column, settings, reading)
        self._labels, warnings = self.labels, self.labels.reading_notes
        if not method.masks:
            self._labels, warnings = self.labels.for_parties()
        model = _untrained(self._labels, parties, id_column, settings, reading)
        if head_network:
            model.own_head = method.probe(model, head_network)
            model.with_head(head_network)
        cutoffs.require_two_classes(settings, model.target)
        stages = [_aligning(model, self._labels, self._split, method.masks), *self._stages(model)]
        notes = method.ignored(settings) + warnings
        notes += notes_on_own_parts(has_head=bool(model.own_head), has_sampler=bool(mask_sampler))
        state = State(model=model, dataset=dataset, deployed=deployed, notes=notes)
        super().__init__(state, stages, self.labels.extras.dates)

    def fingerprint(self) -> str:
        """Return a digest of all that the server brings to the job."""
        model, labels = self.state.model, self._labels
        rows = sorted(zip(labels.ids, labels.of(labels.ids).tolist(), strict=True))
        chosen = model.settings.model_dump(mode="json", exclude_defaults=True)
        # Whichever is the default, `fast` is the method that checkpoints' names leave unsaid.
        chosen = chosen | {"method": model.settings.method}
        chosen = {
            name: value for name, value in chosen.items() if (name, value) != ("method", "fast")
        }
        job = [model.parties, model.target.name, self.state.dataset, chosen, rows, *labels.dates()]
        if (weights := labels.extras.weights(sorted(labels.ids))) is not None:
            job.append(weights.round(9).tolist())
        if model.settings.as_of:
            job.append(dict(labels.extras.dates.by_id))
        if model.own_head or self._method.mask_sampler:
            head = [round(value, 6) for value in model.own_head]
            job.append({"head": head, "sampler": self._method.mask_sampler is not None})
        return hashlib.sha256(json.dumps(job, sort_keys=True).encode()).hexdigest()[:16]

    def resume(self, state: State) -> None:
        """Go on from a state that a job with the same fingerprint saved."""
        state.model.with_head(self.state.model.head_network())
        self.state = state

    def conclude(self) -> Results:
        state, found = self.state, metrics.of_training(self.state, self.labels)
        state.model.reference = drift.reference(state.model, state.explained, found["test"][m.ALL])
        return replace(
            tables.results(state, found, state.explained),
            split=tables.split(state.alignment),
            outcomes=tables.outcomes(state.explained.ids, self.labels),
        )

    def write(self, folder: Path) -> None:
        super().write(folder)
        self.state.model.save(folders.server_model(folder))

    def _stages(self, model: ServerModel) -> Stages:
        return [*self._method.training(model.settings), *self._method.explaining()]

    def _learns_from(self) -> list[int]:
        """A scorecard never stops early, so it need not hold the validation rows back."""
        apart = not self._method.masks or splits.keeps_validation_apart(self.state.model.settings)
        return [TRAIN] if apart else [TRAIN, VALIDATION]

    def _prepared(self, split: splits.Split) -> NDArray[np.bool_]:
        """Mark the rows that are named to the parties for training."""
        return splits.sample(split, self.state.model.settings)

    def _split(self, state: State) -> None:
        """Set the test rows aside. They are not named to a party until the model is saved."""
        rows, labels = HeldRows(**state.alignment.where(state.alignment.used)), self._labels
        split = state.alignment.split = labels.split(rows.ids)
        taught = self._prepared(split)
        if (count := state.model.settings.most_rows) < (available := (split != TEST).sum()):
            text = (
                f"The model learns from a random {count:,} of the {available:,} training and "
                "validation rows. Raise most-rows to use more."
            )
            state.notes.append(info("rows", text))
        target = labels.describe(rows.ids, list(compress(rows.ids, split == TRAIN)))
        taught_rows = rows.where(taught)
        targets, weights = (
            labels.targets(target, taught_rows["ids"]),
            labels.extras.weights(taught_rows["ids"]),
        )
        if self._method.masks and target.task == "regression":  # it pays for a scale of its own
            targets = labels.of(taught_rows["ids"])[:, None]
        state.model.target, state.explained = target, ExplainedRows(**rows.where(split == TEST))
        state.training = TrainingSet(
            **taught_rows,
            is_train=np.isin(split[taught], self._learns_from()),
            validation=split[taught] == VALIDATION,
            targets=targets,
            weights=None if weights is None else weights.astype(np.float32),
        )
        if weights is not None and state.model.settings.exposure:  # which counts as public
            exposures = labels.extras.exposures_of(taught_rows["ids"])
            state.training.exposure, weights = (
                exposures.mean(),
                (weights / exposures * exposures.mean()).round(9),
            )
        if weights is not None and (
            labels.noise or (self._method.masks and target.task == "regression")
        ):
            extras.refuse_telling(weights, target.encode(self.labels.of(taught_rows["ids"])))
        state.model.rows = int(state.training.is_train.sum())
        state.notes += self.labels.notes(rows.ids)
        terms.apply(state, masks=self._method.masks)
        if labels.noise:
            labels.noise.spend()


class DryRun(Job):
    """Match the rows and list the columns. No label leaves, and the parties store nothing."""

    contents = folders.DRY_RUN

    def __init__(self, config: RunConfig, labels: Source, target: str) -> None:
        settings = config.settings
        file = config.file(LABELS)
        deployed = not config.is_simulated
        settings = terms.for_deployment(settings, shows_labels=False) if deployed else settings
        self._labels = Labels(labels, target, file.id, settings, file.reading)
        model = _untrained(self._labels, config.party_names(), file.id, settings, file.reading)
        stages: Stages = [
            _aligning(model, self._labels, self._take_all),
            SuppressSharedColumns(dry=True),
        ]
        super().__init__(
            State(
                model=model,
                dataset=config.dataset,
                deployed=deployed,
                notes=self._labels.reading_notes,
            ),
            stages,
            self._labels.extras.dates,
        )

    def conclude(self) -> Results:
        found, model = metrics.of_matching(self.state, self._labels, "dry-run"), self.state.model
        return Results(found, overlaps=tables.overlaps(model), columns=tables.columns(model))

    def _take_all(self, state: State) -> None:
        rows = state.alignment.where(state.alignment.used)
        if state.model.settings.split_column is not None:
            self._labels.split(rows["ids"])  # refuse what training would
        state.training = TrainingSet(**rows, is_train=np.ones(len(rows["ids"]), bool))
        terms.apply(state, masks=method_of(state.model.settings).masks)


def _untrained(
    labels: Labels,
    parties: Iterable[str | int],
    id_column: str | None,
    settings: Settings,
    reading: Reading | None,
) -> ServerModel:
    return ServerModel(
        id=secrets.token_hex(8),
        parties=check_party_names(parties),
        id_column=id_column,
        loose_ids=reading is not None and reading.id_match == "loose",
        settings=settings,
        target=labels.describe(labels.ids, labels.ids),
        embedding=EMBEDDING if (settings.head or method_of(settings).head) == "interaction" else 0,
        products=method_of(settings).products,
    )


def _with_embeddings(settings: Settings) -> Settings:
    """Insist on them, so that a party that withholds them refuses and the head is not dropped."""
    if settings.head == "additive":
        raise MIVFLError("`head_network` reads embeddings, and head='additive' has none.")
    return settings.model_copy(update={"head": "interaction"})


def _aligning(
    model: ServerModel, labels: Labels, then: Callable[[State], None], masks: bool = False
) -> Align:
    return align(model.settings.alignment, model.id_column, labels.ids, then, labels.rows, masks)
