"""The job that explains rows with a saved model."""

import secrets
from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import compress

from mivfl_flwr.config.settings import Alignment, Settings
from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.io import folders
from mivfl_flwr.io.results import Results
from mivfl_flwr.io.tables.ids import canonical
from mivfl_flwr.notes import BROKEN, CHANGES, info
from mivfl_flwr.own_parts import notes_on_own_parts
from mivfl_flwr.progress import Progress
from mivfl_flwr.protocol import messages as m
from mivfl_flwr.server import absence, cutoffs, terms
from mivfl_flwr.server.evaluation import drift
from mivfl_flwr.server.jobs.job import Job
from mivfl_flwr.server.jobs.parts import Parts
from mivfl_flwr.server.labels.dates import Dates
from mivfl_flwr.server.labels.labels import Outcomes
from mivfl_flwr.server.method import Method, Stages, method_of
from mivfl_flwr.server.model import ServerModel
from mivfl_flwr.server.output import metrics, tables
from mivfl_flwr.server.rows import HeldRows
from mivfl_flwr.server.stages.alignment import align
from mivfl_flwr.server.state import ExplainedRows, State

AS_TRAINED = Settings()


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
        state.notes += notes_on_own_parts(has_head=bool(model.own_head))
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
        state, is_aligned = self.state, self.state.stage > 0
        progress = super().absorb(answers)
        progress = self._parts.overall(progress) if is_aligned else progress
        if self.done and (parts := self._parts).waiting:
            self._require_fit_data()
            if state.explained.is_part:
                lines = tables.results(state, metrics.of_part(state), self._listed())
                (self._writer.add if self._writer else parts.lines.append)(lines)
            parts.finish(state, keep=self._outcomes is not None)
            parts.begin(state)
            state.stage, state.secret = 1, secrets.token_hex(32)
        return progress

    def conclude(self) -> Results:
        self._require_fit_data()
        state, parts = self.state, self._parts
        last = tables.results(state, {}, self._listed())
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
