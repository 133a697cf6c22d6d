"""The job that tells flagged applicants what would let them pass."""

import math
from pathlib import Path
from typing import Any

import pandas as pd

from mivfl_flwr.config.reading import option
from mivfl_flwr.errors import REFUSAL, MIVFLError, PartyError
from mivfl_flwr.io import folders
from mivfl_flwr.io.results import Results
from mivfl_flwr.server.jobs.explaining import Explaining
from mivfl_flwr.server.method import Method, Stages
from mivfl_flwr.server.stages.changes import GetOffers, GetValues
from mivfl_flwr.server.state import State

COLUMNS = ["id", "party", "feature", "value", "text"]
NOTHING = "No change in one or two of the changeable columns would pass"


class WhatIf(Explaining):
    """It scores the rows as `Explaining` does, but gives changes in place of reasons."""

    contents = folders.WHAT_IF
    part = math.inf

    def changes(self) -> list[dict[str, Any]]:
        """Return a line for each change, and one with no value for a row that nothing passes."""
        state, lines = self.state, list[tuple[str | None, ...]]()
        found = state.explained.proposals
        for row, own in zip(found.rows, found.changes, strict=True):
            id_ = state.explained.ids[row]
            lines += [] if own else [(id_, None, None, None, NOTHING)]
            for change in own:
                column = state.model.columns[change.feature]
                lines.append((id_, column.party, column.name, change.value, change.text))
        return [dict(zip(COLUMNS, line, strict=True)) for line in lines]

    def conclude(self) -> Results:
        scored = super().conclude()
        table = pd.DataFrame(self.changes(), columns=COLUMNS)
        counts = {"flagged": table["id"].nunique(), "passing": table.dropna()["id"].nunique()}
        metrics = scored.metrics | {"action": "what-if", "changes": counts}
        return Results(metrics, scored.predictions.drop(columns=["base", "other"]), changes=table)

    def write(self, folder: Path) -> None:
        self.results().write(folder)

    def _stages(self, method: Method, state: State, k: int | None) -> Stages:
        if not method.masks:
            raise MIVFLError("`what-if` needs a scorecard, whose points add up exactly.")
        if not state.model.cutoff:
            raise MIVFLError("`what-if` needs a cut-off to pass. Set cutoff.")
        return [method.explaining(1)[0], GetOffers(), GetValues()]

    def _take_all(self, state: State) -> None:
        willing = {
            p: terms.what_if for p, terms in state.alignment.terms.items() if terms.changeable
        }
        if not willing:
            raise MIVFLError(
                f"No party declares a column that can change. Set {option('changeable')}."
            )
        for party in (party for party, allows in willing.items() if not allows):
            raise PartyError(party, f"{REFUSAL}actions`) does not allow what-if.")
        super()._take_all(state)
