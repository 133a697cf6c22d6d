"""The job that explains a caller's few IDs: `Explaining`, with a look-up in place of alignment."""

import secrets
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from mivfl_flwr.config.settings import Alignment
from mivfl_flwr.methods.networks.head import Head
from mivfl_flwr.methods.scorecard.server.explaining import SumPoints
from mivfl_flwr.methods.scorecard.server.summing import Summing
from mivfl_flwr.notes import Note
from mivfl_flwr.protocol import messages as m
from mivfl_flwr.records import Weights
from mivfl_flwr.server import absence
from mivfl_flwr.server.evaluation import scoring
from mivfl_flwr.server.job import Exchange
from mivfl_flwr.server.method import Stages
from mivfl_flwr.server.model import ServerModel
from mivfl_flwr.server.output import tables
from mivfl_flwr.server.pipelines import Explaining
from mivfl_flwr.server.replies import BadReply
from mivfl_flwr.server.stages.alignment import AlignPlainly
from mivfl_flwr.server.stages.stage import MEBIBYTE
from mivfl_flwr.server.state import AlignedRows, State

Line = dict[str, Any]


class LiveModel(ServerModel):
    """A model with the one head that callers hear from, which is built once."""

    @classmethod
    def of(cls, model: ServerModel) -> Self:
        heads = {name: weights for name, weights in model.heads.items() if name == m.ALL}
        return cls(**dict(model) | {"heads": heads}).with_head(model.head_network())

    def head(self, weights: Weights | None = None) -> Head:
        return self._head

    @cached_property
    def _head(self) -> Head:
        return super().head(self.heads[m.ALL]).double()


class LookUp(AlignPlainly):
    """Name the IDs to every party, and hear which of them it holds."""

    def most_bytes(self, state: State, party: str) -> int:
        return 4 * MEBIBYTE

    def requests(self, state: State) -> Mapping[str, m.Hello]:
        asked = {"action": "serve", "ids": sorted(set(self.wanted or ()))}
        return {p: hello.model_copy(update=asked) for p, hello in super().requests(state).items()}

    def held(self, notes: list[Note], replies: Mapping[str, m.Welcome]) -> dict[str, set[str]]:
        return {party: set(reply.ids or ()) for party, reply in replies.items()}


@dataclass
class LookUpAndSum(SumPoints):
    """A scorecard's one exchange: each party scores whichever of the IDs it holds."""

    then: Callable[[State], None] = lambda _: None

    def summing(self, state: State) -> Summing:
        return replace(super().summing(state), partial=False)  # all are asked about the same IDs

    def check(self, state: State, party: str, reply: m.Points) -> None:
        held = reply.held
        if held is None or held.dtype != bool or held.shape != (len(state.explained.ids),):
            raise BadReply(party, "It does not say which of the IDs it holds.")
        super().check(state, party, reply)

    def absorb(self, state: State, replies: Mapping[str, m.Points]) -> bool:
        held = {party: np.asarray(reply.held) for party, reply in replies.items()}
        used = (np.any if state.model.for_absence else np.all)([*held.values()], 0)
        terms = {party: reply.terms for party, reply in replies.items()}
        state.alignment = AlignedRows(ids=state.explained.ids, held=held, used=used, terms=terms)
        self.then(state)
        for party, reply in replies.items():
            reply.masked, kept = reply.masked[used], used[held[party]]
            for reasons in filter(None, (reply.reasons, reply.adverse)):
                reasons.slots, reasons.points = reasons.slots[kept], reasons.points[kept]
                reasons.wordings = None if reasons.wordings is None else reasons.wordings[kept]
        return super().absorb(state, replies)


class LiveExplaining(Explaining):
    """Each such job has a nonce of its own, and none of its steps is repeated."""

    def answer(self, exchange: Exchange) -> dict[str, Line]:
        """Run the job, and return by ID what `explain` would write."""
        self.step(exchange)
        listed, model = self.state.alignment, self.state.model
        blank = dict.fromkeys(("prediction", "probabilities", "base", "other"))
        lines: dict[str, Line] = {
            id_: {"status": status, **blank, "reasons": []}
            | ({"flagged": None, "notices": []} if model.cutoff else {})
            for id_, status in zip(listed.ids, absence.status(listed), strict=True)
        }
        if self.state.explained.ids:
            self.run(exchange)
            self._require_fit_data()
            _fill(lines, self.state)
        return lines

    def _with_rows(
        self, state: State, stages: Stages, kind: Alignment | None, wanted: list[str] | None
    ) -> Stages:
        self.ticket = secrets.token_hex(16)
        if not isinstance(first := stages[0], SumPoints):
            return [LookUp(wanted, self._take_all), *stages]
        ids = state.explained.ids = sorted(set(wanted or ()))
        state.explained.held = dict.fromkeys(state.present, np.ones(len(ids), bool))
        return [LookUpAndSum(first.k, self._take_all), *stages[1:]]


def _fill(lines: dict[str, Line], state: State) -> None:
    """The table of predictions is left out, as it would take as long as a party's whole work."""
    model, explained, classes = state.model, state.explained, state.model.target.classes
    values = scoring.predicted(model.target, explained.logits[m.ALL]).tolist()
    sums = {name: column.tolist() for name, column in tables.sums(model, explained).items()}
    for row, (id_, own) in enumerate(zip(explained.ids, values, strict=True)):
        lines[id_] |= {name: column[row] for name, column in sums.items()}
        lines[id_]["prediction"] = classes[np.argmax(own)] if classes else own[0]
        lines[id_]["probabilities"] = dict(zip(classes, own, strict=False)) or None
    silent = state.alignment.withholding("effects")
    for reason in _rows(tables.explanations(model, explained, silent)):
        reason["effect"] = None if np.isnan(reason["effect"]) else reason["effect"]
        lines[reason["id"]]["reasons"].append(reason)
    for notice in _rows(tables.notices(state)) if len(explained.adverse.rows) else ():
        lines[notice["id"]]["notices"].append(notice)


def _rows(frame: pd.DataFrame) -> list[Line]:
    names = list(frame.columns)
    return [dict(zip(names, row, strict=True)) for row in frame.to_numpy(object).tolist()]
