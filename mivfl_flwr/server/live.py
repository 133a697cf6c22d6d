"""The job that explains a caller's few IDs: `Explaining`, with a look-up in place of alignment."""

import secrets
from collections.abc import Mapping
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from mivfl_flwr.config.settings import Alignment
from mivfl_flwr.models.head import Head
from mivfl_flwr.notes import Note
from mivfl_flwr.protocol import messages as m
from mivfl_flwr.records import Weights
from mivfl_flwr.server import absence
from mivfl_flwr.server.evaluation import scoring
from mivfl_flwr.server.job import Exchange
from mivfl_flwr.server.model import ServerModel
from mivfl_flwr.server.output import tables
from mivfl_flwr.server.pipelines import Explaining
from mivfl_flwr.server.stages.alignment import Align, AlignPlainly
from mivfl_flwr.server.stages.stage import MEBIBYTE
from mivfl_flwr.server.state import State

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


class LiveExplaining(Explaining):
    """Each such job gets fresh nonces from the parties, and none of its steps is repeated."""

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
            if self._strict:
                self._drift()
            _fill(lines, self.state)
        return lines

    def _first_stage(
        self, kind: Alignment | None, model: ServerModel, wanted: list[str] | None, *, masks: bool
    ) -> Align:
        self.ticket = secrets.token_hex(16)
        return LookUp(wanted, self._take_all, masks=masks)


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
