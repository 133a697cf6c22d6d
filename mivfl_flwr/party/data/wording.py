"""A party's own words for its reasons, by whether a value is high, low or missing."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mivfl_flwr.config.reading import option
from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.io.tables.cells import fold, tidy
from mivfl_flwr.io.tables.table import Table
from mivfl_flwr.party.data.base import PartyData
from mivfl_flwr.party.data.tables import TableData
from mivfl_flwr.party.encoders.columns import Encoder
from mivfl_flwr.protocol import messages as m

FIELDS = ("code", "high", "low", "missing")


class ReasonTexts:
    """The table that the option `reasons` names. A blank leaves the column's name as the text."""

    def __init__(self, data: PartyData[Any]) -> None:
        if not isinstance(data, TableData) or data.reading.reasons is None:
            raise MIVFLError(f"It has no table with {option('reasons')}.")
        table, self._data = Table.read(data.reading.reasons, key="column"), data
        names = table.cells("column", f"A table of reasons has `column`, {', '.join(FIELDS)}.")
        fields = {field: table.cells(field) for field in FIELDS if table.has(field)}
        self._lines: dict[str, dict[str, str]] = {}
        for row, name in enumerate(map(fold, names)):
            if name in self._lines or not (
                data.has(name) or name in map(fold, data.groups.values())
            ):
                raise MIVFLError(
                    f"Line {table.lines[row]} of {table.name} repeats a column, or names "
                    "none of its columns or groups."
                )
            self._lines[name] = {field: tidy(cells[row]) for field, cells in fields.items()}

    def word(self, request: m.GetWording, encoders: Sequence[Encoder]) -> m.Wording:
        """A group is high or low as most of its columns are."""
        groups, codes, texts = self._data.groups, *np.full((2, len(request.cited)), "", object)
        for feature in np.unique(request.cited[:, 1]):
            name, places = encoders[feature].name, request.cited[:, 1] == feature
            reason, ids = groups.get(name, name), [request.ids[i] for i in request.cited[places, 0]]
            line = self._lines.get(fold(reason)) or self._lines.get(fold(name), {})
            members = [e for e in encoders if groups.get(e.name, e.name) == reason]
            signs = np.array([self._data.cases(encoder, ids) for encoder in members])
            cases = np.where(np.nansum(signs, 0) >= 0, "high", "low")
            cases = np.where(np.isnan(signs).all(0), "missing", cases)
            codes[places], texts[places] = line.get("code", ""), [line.get(c, "") for c in cases]
        return m.Wording(codes=codes.tolist(), texts=texts.tolist())


def add_wording(
    reasons: m.Reasons, slots: list[int], ids: list[str], word: Callable[[m.GetWording], m.Wording]
) -> None:
    """Word a scorecard's reasons, each by the first feature of its slot."""
    rows, ranks = np.nonzero(reasons.slots >= 0)
    firsts = np.array([slots.index(slot) for slot in range(max(slots) + 1)], int)
    found = word(
        m.GetWording(ids=ids, cited=np.column_stack([rows, firsts[reasons.slots[rows, ranks]]]))
    )
    places: dict[tuple[str, str], int] = {}
    reasons.wordings = np.zeros_like(reasons.slots)
    pairs = zip(found.codes, found.texts, strict=True)
    reasons.wordings[rows, ranks] = [places.setdefault(pair, len(places)) for pair in pairs]
    reasons.codes, reasons.texts = [code for code, _ in places], [text for _, text in places]
