"""The reasons that parties name themselves, with their points."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mivfl_flwr.models.points import POINT
from mivfl_flwr.protocol import messages as m
from mivfl_flwr.server.model import ServerModel
from mivfl_flwr.server.replies import BadReply
from mivfl_flwr.server.rows import HeldRows
from mivfl_flwr.server.state import AdverseReasons


@dataclass(frozen=True)
class Named:
    """All parties' named reasons side by side."""

    slots: NDArray[np.int64]  # (n, R) among the model's, or -1
    points: NDArray[Any]  # (n, R, C)
    wordings: NDArray[Any]  # (n, R): places among the next two
    codes: list[str]
    texts: list[str]

    @classmethod
    def of(cls, model: ServerModel, rows: HeldRows, reasons: Mapping[str, m.Reasons]) -> "Named":
        slots, points, wordings, codes, texts = [], [], [], [""], [""]
        for party, own in reasons.items():
            slots.append(rows.spread(party, own_slots(model, party)[0][own.slots], -1))
            points.append(rows.spread(party, own.points, 0))
            worded = 0 * own.slots if own.wordings is None else len(codes) + own.wordings
            wordings.append(rows.spread(party, worded, 0))
            codes, texts = codes + own.codes, texts + own.texts
        named, sizes, worded = (np.concatenate(own, 1) for own in (slots, points, wordings))
        return cls(named, sizes * (named >= 0)[..., None], worded, codes, texts)

    def cite(self, sizes: NDArray[Any], most: int) -> AdverseReasons:
        """Take each row's largest reasons whose `sizes` (n, R) are above zero."""
        best = (-sizes).argsort(1, kind="stable")[:, :most]
        rows, ranks = (sizes[np.arange(len(sizes))[:, None], best] > 0).nonzero()
        at = rows, best[rows, ranks]
        wordings = self.wordings[at].tolist()
        return AdverseReasons(
            rows=rows,
            slots=self.slots[at],
            effects=POINT * self.points[at][:, 0],
            codes=[self.codes[place] for place in wordings],
            texts=[self.texts[place] for place in wordings],
        )


def expect_reasons(model: ServerModel, party: str, reasons: m.Reasons | None, rows: int) -> None:
    if not (
        reasons
        and (slots := reasons.slots).dtype == reasons.points.dtype == np.int32
        and slots.ndim == 2
        and reasons.points.shape == (rows, slots.shape[1], model.target.logits)
        and len(slots) == rows
        and ((slots >= -1) & (slots < len(own_slots(model, party)[0]) - 1)).all()
        and len(reasons.codes) == len(reasons.texts)
        and (
            (worded := reasons.wordings) is None
            or (
                (worded.dtype, worded.shape) == (slots.dtype, slots.shape)
                and ((slots < 0) | (worded >= 0) & (worded < len(reasons.codes))).all()
            )
        )
    ):
        raise BadReply(party, "Its reasons do not fit its columns or its rows.")


def own_slots(model: ServerModel, party: str) -> tuple[NDArray[np.int64], list[int]]:
    """Return the slots that a party speaks for and then -1, and its features' places there."""
    if (key := f"slots of {party}") not in model.built:
        model.built[key] = _own_slots(model, party)
    found: tuple[NDArray[np.int64], list[int]] = model.built[key]
    return found


def _own_slots(model: ServerModel, party: str) -> tuple[NDArray[np.int64], list[int]]:
    own = [model.columns[i] for i in model.positions(party)]
    leads = sorted({column.lead for column in own if not column.muted})
    places = [-1 if column.muted else leads.index(column.lead) for column in own]
    return np.append(np.searchsorted(model.leads(), leads), -1), places
