"""Predict and explain with a scorecard. The server learns a row's sum and its large reasons."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import logsumexp

from mivfl_flwr.crypto.keys import Key
from mivfl_flwr.methods.scorecard.card import POINT, to_points
from mivfl_flwr.methods.scorecard.server.summing import Summing
from mivfl_flwr.notes import info
from mivfl_flwr.protocol import messages as m
from mivfl_flwr.server.model import ServerModel
from mivfl_flwr.server.replies import BadReply, expect_masked
from mivfl_flwr.server.rows import HeldRows
from mivfl_flwr.server.stages import notices
from mivfl_flwr.server.stages.stage import Stage
from mivfl_flwr.server.state import AdverseReasons, State


@dataclass
class SumPoints(Stage[m.Points]):
    """One exchange. Each party names its own large reasons, and the server picks among them."""

    k: int | None = None  # the model's own, unless given

    title = "Predicting"
    reply = m.Points
    evaluates = True

    def requests(self, state: State) -> Mapping[str, m.Request]:
        model, explained, summing = state.model, state.explained, self.summing(state)
        side = model.target.side(explained.toward)
        return {
            party: m.GetPoints(
                ids=explained.ids_at(party),
                save=bool(state.training.ids),
                masking=summing.masking(party),
                slots=_local(model, party)[1],
                k=self.k or model.k,
                min_points=model.settings.min_points,
                sign=0 if side is None or model.target.logits > 1 else 1 if side else -1,
                adverse=m.MOST_ADVERSE if model.cutoff else 0,
            )
            for party in state.present
        }

    def summing(self, state: State) -> Summing:
        key = Key(bytes.fromhex(state.secret))
        nonce = key.derive("nonce").secret[:16].hex()
        return Summing(state.explained, nonce, key, state.model.for_absence)

    def check(self, state: State, party: str, reply: m.Points) -> None:
        model, explained = state.model, state.explained
        expect_masked(party, reply.masked, len(explained.ids), model.target.logits)
        rows = explained.count(party) if reply.held is None else int(reply.held.sum())
        for reasons in (reply.reasons, *([reply.adverse] if model.cutoff else [])):
            _expect_reasons(model, party, reasons, rows)

    def absorb(self, state: State, replies: Mapping[str, m.Points]) -> bool:
        model, explained = state.model, state.explained
        total = self.summing(state).total(reply.masked for reply in replies.values())
        explained.logits[m.ALL] = model.base + POINT * total
        explained.drift = {party: reply.drift for party, reply in replies.items()}
        self._choose(state, Named.of(model, explained, {p: r.reasons for p, r in replies.items()}))
        if model.cutoff:
            named = Named.of(
                model, explained, {p: r.adverse for p, r in replies.items() if r.adverse}
            )
            sizes = named.points[..., 0] * notices.flagged(state)[:, None]
            explained.adverse = named.cite(sizes, notices.most_reasons(state))
        return True

    def _choose(self, state: State, named: "Named") -> None:
        model, explained, k = state.model, state.explained, self.k or state.model.k
        side, logits = model.target.side(explained.toward), explained.logits[m.ALL]
        points = named.points[..., 0] if model.target.logits == 1 else _effects(logits, named, side)
        sizes = points if model.target.logits > 1 and side is not None else abs(points)
        least = max(model.settings.min_points, side is not None)
        sizes = np.where((named.slots >= 0) & (sizes >= least), sizes, -1)
        best = np.argsort(-sizes, 1, kind="stable")[:, :k]
        given, slots, points = (
            np.pad(np.take_along_axis(values, best, 1), ((0, 0), (0, k - best.shape[1])))
            for values in (sizes >= 0, named.slots, points)
        )
        effects = explained.effects = POINT * points * given
        explained.slots, explained.given = slots.clip(0), given
        explained.importances = abs(effects) / abs(effects).sum(1, keepdims=True).clip(POINT)
        if model.target.logits == 1 and side is None and k == model.k:
            explained.logits[m.SELECTED] = model.base + effects.sum(1, keepdims=True)
            explained.logits[m.UNSELECTED] = logits - effects.sum(1, keepdims=True)
        if state.training.ids:
            owners = model.owners()[named.slots]
            explained.outputs = {
                party: POINT * (named.points * (owners == place)[..., None]).sum(1)
                for place, party in enumerate(model.parties)
            }


class FindShortfalls(Stage[m.Shortfalls]):
    """Give a reason to each flagged row that has no adverse one. Parties learn which those are."""

    title = "Completing the notices"
    reply = m.Shortfalls
    evaluates = True

    def needed(self, state: State) -> bool:
        return bool(_unexplained(state).any())

    def requests(self, state: State) -> Mapping[str, m.Request]:
        rows = HeldRows(**state.explained.where(_unexplained(state)))
        return {
            party: m.GetShortfalls(ids=rows.ids_at(party), slots=_local(state.model, party)[1])
            for party in state.present
        }

    def check(self, state: State, party: str, reply: m.Shortfalls) -> None:
        rows = state.explained.among(_unexplained(state)).count(party)
        _expect_reasons(state.model, party, reply.reasons, rows)
        if reply.shortfalls.shape != (rows,) or reply.reasons.slots.shape[1] > 1:
            raise BadReply(party, "Its shortfalls do not match the rows.")

    def absorb(self, state: State, replies: Mapping[str, m.Shortfalls]) -> bool:
        wanted, explained = _unexplained(state), state.explained
        rows = explained.among(wanted)
        named = Named.of(state.model, rows, {party: r.reasons for party, r in replies.items()})
        sizes = [
            rows.spread(p, 1 + r.shortfalls, 0)
            for p, r in replies.items()
            if r.reasons.slots.shape[1]
        ]
        more = named.cite(np.column_stack(sizes), 1)
        more.rows = np.flatnonzero(wanted)[more.rows]
        explained.adverse = explained.adverse.merged(more)
        text = (
            f"{wanted.sum():,} flagged rows had no large adverse reason. The parties were asked "
            "about those again, and so learnt that they are flagged."
        )
        state.notes.append(info("shortfalls", text))
        return True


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
            slots.append(rows.spread(party, np.append(_local(model, party)[0], -1)[own.slots], -1))
            points.append(rows.spread(party, own.points * (own.slots >= 0)[..., None], 0))
            worded = np.zeros_like(own.slots) if own.wordings is None else len(codes) + own.wordings
            wordings.append(rows.spread(party, worded, 0))
            codes, texts = codes + own.codes, texts + own.texts
        return cls(np.hstack(slots), np.hstack(points), np.hstack(wordings), codes, texts)

    def cite(self, sizes: NDArray[Any], most: int) -> AdverseReasons:
        """Take each row's largest reasons whose `sizes` (n, R) are above zero."""
        best = np.argsort(-sizes, 1, kind="stable")[:, :most]
        rows, ranks = np.nonzero(np.take_along_axis(sizes, best, 1) > 0)
        at = rows, best[rows, ranks]
        return AdverseReasons(
            rows=rows,
            slots=self.slots[at],
            effects=POINT * self.points[at][:, 0],
            codes=[self.codes[place] for place in self.wordings[at]],
            texts=[self.texts[place] for place in self.wordings[at]],
        )


def _effects(logits: NDArray[Any], named: Named, side: int | None) -> NDArray[np.int64]:
    """With several classes, an effect is how far a class's log-odds drop without the points."""
    classes = logits.argmax(1) if side is None else np.full(len(logits), side)
    chosen = np.arange(logits.shape[1]) == classes[:, None]

    def log_odds(values: NDArray[Any]) -> Any:
        return (values * chosen).sum(1) - logsumexp(np.where(chosen, -np.inf, values), 1)

    without = [log_odds(logits - POINT * points) for points in named.points.swapaxes(0, 1)]
    return to_points(log_odds(logits)[:, None] - np.column_stack(without))


def _unexplained(state: State) -> NDArray[np.bool_]:
    cited = np.isin(np.arange(len(state.explained.ids)), state.explained.adverse.rows)
    return notices.flagged(state) & ~cited


def _expect_reasons(model: ServerModel, party: str, reasons: m.Reasons | None, rows: int) -> None:
    if not (
        reasons
        and (slots := reasons.slots).dtype == reasons.points.dtype == np.int32
        and slots.ndim == 2
        and reasons.points.shape == (rows, slots.shape[1], model.target.logits)
        and len(slots) == rows
        and ((slots >= -1) & (slots < len(_local(model, party)[0]))).all()
        and len(reasons.codes) == len(reasons.texts)
        and (
            (worded := reasons.wordings) is None
            or (
                (worded.dtype, worded.shape) == (slots.dtype, slots.shape)
                and np.isin(worded[slots >= 0], np.arange(len(reasons.codes))).all()
            )
        )
    ):
        raise BadReply(party, "Its reasons do not fit its columns or its rows.")


def _local(model: ServerModel, party: str) -> tuple[NDArray[np.int64], list[int]]:
    """Return the slots that a party speaks for, and each of its features' place among them."""
    own = [model.columns[i] for i in model.positions(party)]
    leads = sorted({column.lead for column in own if not column.muted})
    places = [-1 if column.muted else leads.index(column.lead) for column in own]
    return np.searchsorted(model.leads(), leads), places
