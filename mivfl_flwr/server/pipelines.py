"""The jobs: try the parties' files, train a model, and explain rows with a saved one."""

import hashlib
import json
import secrets
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mivfl_flwr.config.files import LABELS
from mivfl_flwr.config.reading import Reading
from mivfl_flwr.config.run import RunConfig
from mivfl_flwr.config.settings import Alignment, Settings, check_party_names
from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.io import folders
from mivfl_flwr.io.results import Results
from mivfl_flwr.io.sources import Source
from mivfl_flwr.io.tables.ids import canonical
from mivfl_flwr.notes import BROKEN, CHANGES, Note, info
from mivfl_flwr.own_parts import HeadNetwork, MaskSampler
from mivfl_flwr.progress import Progress
from mivfl_flwr.protocol import messages as m
from mivfl_flwr.server import absence, cutoffs, terms
from mivfl_flwr.server.evaluation import drift
from mivfl_flwr.server.job import Job
from mivfl_flwr.server.labels import extras, splits
from mivfl_flwr.server.labels.dates import Dates
from mivfl_flwr.server.labels.labels import Labels, Outcomes
from mivfl_flwr.server.labels.splits import TEST, TRAIN, VALIDATION
from mivfl_flwr.server.method import Method, Stages, method_of
from mivfl_flwr.server.model import ServerModel
from mivfl_flwr.server.output import metrics, tables
from mivfl_flwr.server.parts import Parts
from mivfl_flwr.server.rows import HeldRows
from mivfl_flwr.server.stages.alignment import Align, align
from mivfl_flwr.server.stages.suppression import SuppressSharedColumns
from mivfl_flwr.server.state import ExplainedRows, State, TrainingSet

EMBEDDING = 4
AS_TRAINED = Settings()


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
        notes = method.ignored(settings) + warnings + _own_parts(model, mask_sampler)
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
            _results(state, found, state.explained),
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


class Explaining(Job):
    """Predict and explain new rows with a saved model. Later labels only score the result."""

    contents = folders.EXPLANATION
    part: float = 250_000  # rows of a long batch that are scored at a time
    _parts: Parts  # once the rows are aligned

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
        outcomes: Outcomes | None = None,
        settings: Settings | None = None,
        dates: Dates | None = None,
    ) -> None:
        """Of `settings`, a cut-off, `score` and `strict` count. `dates` override the outcomes'."""
        method, settings = method_of(model.settings), settings or AS_TRAINED
        model.head_network()  # refuse before any party is asked
        if isinstance(ids, str):
            raise MIVFLError("Give the IDs as a list, not as one string.")
        if ids is None and alignment == "psi" and outcomes:
            ids = outcomes.labels
        wanted = None if ids is None else [canonical(str(i), loose=model.loose_ids) for i in ids]
        k = None if k is None else model.checked_k(k)
        self._requested, self._outcomes = wanted is not None, outcomes
        self._strict = model.settings.strict if settings.strict is None else settings.strict
        if settings.decides:
            cutoffs.require_two_classes(settings, model.target)
            model = model.model_copy(update={"cutoff": cutoffs.chosen(settings, model.cutoffs)})
        if settings.score:
            cutoffs.require_two_classes(settings, model.target)
            scaled = model.settings.model_copy(update={"score": settings.score})
            model = model.model_copy(update={"settings": scaled})
        state = State(model=model, dataset=dataset, away=absence.away(model, parties))
        state.notes += _own_parts(model)
        if state.away and method.masks:
            raise MIVFLError(
                f"A scorecard needs every party, and {state.away[0]!r} is not there. A sum without "
                "it, beside a sum with it, would give its points away."
            )
        state.explained.toward = None if toward is None else model.target.find(str(toward))
        stages = self._stages(method, state, k)
        dates = dates or (outcomes.extras.dates if outcomes else Dates())
        super().__init__(state, self._with_rows(state, stages, alignment, wanted), dates)

    def absorb(self, answers: Mapping[str, m.Answer]) -> Progress:
        """Once a part of a long batch is finished, take the next through the same stages."""
        progress, state = super().absorb(answers), self.state
        if self.done and (parts := self._parts).waiting:
            self._require_fit_data()
            if state.explained.is_part:
                lines = _results(state, metrics.of_part(state), self._listed())
                (self._writer.add if self._writer else parts.lines.append)(lines)
            parts.finish(state, keep=self._outcomes is not None)
            parts.begin(state)
            state.stage, state.secret = 1, secrets.token_hex(32)
        return progress

    def conclude(self) -> Results:
        self._require_fit_data()
        state, parts = self.state, self._parts
        last = _results(state, {}, self._listed())
        parts.finish(state, keep=True)
        state.explained = ExplainedRows.joined(parts.kept)
        state.notes.sort(key=lambda note: note.kind not in CHANGES)
        moved = drift.of_columns(state.model, parts.drift)
        found = metrics.of_explaining(state, parts.counts, self._outcomes)
        last = replace(last, metrics=found, drift=moved, columns=tables.columns(state.model, moved))
        return Results.joined([*parts.lines, last])

    def _stages(self, method: Method, state: State, k: int | None) -> Stages:
        return method.explaining(k, state.explained.toward is not None)

    def _with_rows(
        self, state: State, stages: Stages, kind: Alignment | None, wanted: list[str] | None
    ) -> Stages:
        """Put the finding of the rows before the stages that explain them."""
        return [align(kind, state.model.id_column, wanted, self._take_all), *stages]

    def _listed(self) -> HeldRows:
        """Return the rows that get a line. One that was asked for does, even if it has no score."""
        if not self._requested:
            return self.state.explained
        return self.state.alignment.part(self._parts.present)

    def _require_fit_data(self) -> None:
        stops = {None: (BROKEN,), True: CHANGES, False: ()}[self._strict]
        if found := [note for note in self.state.notes if note.kind in stops]:
            causes = " ".join(f"Party {note.party!r}: {note.text}" for note in found)
            why = "`strict` is set" if self._strict else "data is broken (--no-strict overrides)"
            raise MIVFLError(f"Nothing was scored, since {why}. {causes}")

    def _take_all(self, state: State) -> None:
        toward = state.explained.toward
        terms.require_effects(state, toward and "reasons toward an outcome")
        terms.require_effects(state, "a cut-off's notices" if state.model.cutoff else None)
        used = compress(state.alignment.ids, state.alignment.used)
        if state.model.dated and (undated := self._dates.lacking(used)):
            text = (
                f"{undated:,} ID(s) have no date in {state.model.settings.as_of!r}, and are scored "
                "on their rows from before today."
            )
            state.notes.append(info("dates", text))
        self._parts = Parts(state, self.part)
        self._parts.begin(state)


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


def _own_parts(model: ServerModel, sampler: MaskSampler | None = None) -> list[Note]:
    """Put on record what the settings do not show."""
    head = (
        "The head is the user's own (`head_network`). Effects follow its slope at each row, so "
        "they are approximate unless it is linear in each party's embedding."
    )
    masks = "The predictors from selected columns were trained with the user's `mask_sampler`."
    return [
        info("own", text) for text, given in ((head, model.own_head), (masks, sampler)) if given
    ]


def _aligning(
    model: ServerModel, labels: Labels, then: Callable[[State], None], masks: bool = False
) -> Align:
    return align(model.settings.alignment, model.id_column, labels.ids, then, labels.rows, masks)


def _results(state: State, found: dict[str, Any], listed: HeldRows) -> Results:
    model, explained, reasons = state.model, state.explained, tables.explanations(state)
    ids, wanted = (pd.Index(rows.ids, dtype=str, name="id") for rows in (explained, listed))
    status, predictions = absence.status(listed), {}
    for name in explained.logits.keys() - {m.UNSELECTED}:
        sums = tables.sums(state, reasons) if name == m.ALL else {}
        table = tables.frame(tables.predictions(state, name) | sums, ids).set_index("id")
        if "flagged" in table:
            table["flagged"] = table["flagged"].astype("boolean")
        predictions[name] = table = table.reindex(wanted).reset_index()
        table.insert(len(table.columns) - len(sums), "status", status)
    return Results(
        found,
        predictions[m.ALL],
        tables.frame(reasons, ids),
        predictions.get(m.SELECTED),
        overlaps=tables.overlaps(model),
        columns=tables.columns(model),
        notices=tables.frame(tables.notices(state), ids) if model.cutoff else None,
    )
