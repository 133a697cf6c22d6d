"""The job that explains a caller's few IDs: `Explaining`, with a look-up in place of alignment."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from mivfl_flwr.config.settings import Alignment
from mivfl_flwr.protocol import messages as m
from mivfl_flwr.server import absence
from mivfl_flwr.server.jobs.explaining import Explaining
from mivfl_flwr.server.jobs.job import Exchange
from mivfl_flwr.server.jobs.what_if import WhatIf
from mivfl_flwr.server.method import Stages, method_of
from mivfl_flwr.server.model import ServerModel
from mivfl_flwr.server.output import tables
from mivfl_flwr.server.state import State

Line = dict[str, Any]


def for_serving(model: ServerModel) -> ServerModel:
    """Keep the one head that callers hear from."""
    heads = {name: weights for name, weights in model.heads.items() if name == m.ALL}
    return model.model_copy(update={"heads": heads})


class LiveExplaining(Explaining):
    """Each such job has a nonce of its own, and none of its steps is repeated."""

    live = True

    def answer(self, exchange: Exchange) -> dict[str, Line]:
        """Run the job, and return by ID what `explain` would write."""
        self.step(exchange)
        listed, model = self.state.alignment, self.state.model
        blank = dict.fromkeys(("prediction", "probabilities", "base", "other"))
        lines: dict[str, Line] = {
            id_: {"status": status, **blank, "reasons": [], "warnings": []}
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
        ids = state.explained.ids = sorted(set(wanted or ()))
        state.explained.held = dict.fromkeys(state.present, np.ones(len(ids), bool))
        return method_of(state.model.settings).live(stages, ids, self._take_all)


class LiveWhatIf(LiveExplaining, WhatIf):
    def answer(self, exchange: Exchange) -> dict[str, Line]:
        lines = {
            id_: {
                "status": line["status"],
                "flagged": line["flagged"],
                "warnings": line["warnings"],
                "changes": [],
            }
            for id_, line in super().answer(exchange).items()
        }
        for change in self.changes():
            lines[change.pop("id")]["changes"].append(change)
        return lines


def _fill(lines: dict[str, Line], state: State) -> None:
    reasons, classes = tables.explanations(state), state.model.target.classes
    for line in _lines(state, tables.predictions(state, m.ALL) | tables.sums(state, reasons)):
        chances = {name: line.pop(f"p_{name}") for name in classes}
        lines[line.pop("id")].update(line, probabilities=chances or None)
    for line in _lines(state, reasons):
        line["effect"] = None if np.isnan(line["effect"]) else line["effect"]
        lines[line.pop("id")]["reasons"].append(line)
    for line in _lines(state, tables.notices(state)) if state.model.cutoff else ():
        lines[line.pop("id")]["notices"].append(line)
    for party, flaws in state.explained.flaws.items():
        for flaw in (flaw for flaw in flaws if flaw.id in lines):
            said = {"party": party, "feature": flaw.feature, "kind": flaw.kind}
            lines[flaw.id]["warnings"].append(said)


def _lines(state: State, table: tables.Lines) -> Iterator[Line]:
    for values in zip(*(column.tolist() for column in table.values()), strict=True):
        line = dict(zip(table, values, strict=True))
        line["id"] = state.explained.ids[line.pop("row")]
        yield line
