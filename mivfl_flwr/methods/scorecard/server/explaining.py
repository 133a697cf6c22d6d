"""Predict and explain with a scorecard. The server learns a row's sum and its large reasons."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from mivfl_flwr.crypto.keys import Key
from mivfl_flwr.methods.scorecard.server.summing import Summing
from mivfl_flwr.models.links import Matrix, log_odds
from mivfl_flwr.models.points import POINT, to_points
from mivfl_flwr.protocol import messages as m
from mivfl_flwr.server import absence
from mivfl_flwr.server.named import Named, expect_reasons, own_slots
from mivfl_flwr.server.replies import expect_masked
from mivfl_flwr.server.stages import notices
from mivfl_flwr.server.stages.stage import Stage
from mivfl_flwr.server.state import State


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
                is_part=explained.is_part,
                masking=summing.masking(party),
                slots=own_slots(model, party)[1],
                k=self.k or model.k,
                min_points=model.settings.min_points,
                sign=0 if side is None or model.target.logits > 1 else 1 if side else -1,
                adverse=m.MOST_ADVERSE if model.cutoff else 0,
            )
            for party in state.present
        }

    def summing(self, state: State) -> Summing:
        key = Key(bytes.fromhex(state.secret))
        return Summing(state.explained, state.token("nonce"), key, state.model.for_absence)

    def check(self, state: State, party: str, reply: m.Points) -> None:
        model, explained = state.model, state.explained
        expect_masked(party, reply.masked, len(explained.ids), model.target.logits)
        rows = explained.count(party) if reply.held is None else int(reply.held.sum())
        for reasons in (reply.reasons, *([reply.adverse] if model.cutoff else [])):
            expect_reasons(model, party, reasons, rows)

    def absorb(self, state: State, replies: Mapping[str, m.Points]) -> bool:
        model, explained = state.model, state.explained
        total = self.summing(state).total(reply.masked for reply in replies.values())
        explained.logits[m.ALL] = model.base + POINT * total + absence.logits(model, explained)
        explained.drift = {party: reply.drift for party, reply in replies.items()}
        explained.flaws = {party: reply.flaws for party, reply in replies.items()}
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
        points = named.points[..., 0]
        if model.target.logits > 1:
            points = _effects(
                logits, named, model.target.explained_classes(logits, explained.toward)
            )
        sizes = points if model.target.logits > 1 and side is not None else abs(points)
        least = max(model.settings.min_points, side is not None)
        sizes = np.where((named.slots >= 0) & (sizes >= least), sizes, -1)
        best = np.arange(len(sizes))[:, None], np.argsort(-sizes, 1, kind="stable")[:, :k]
        given, slots, points = sizes[best] >= 0, named.slots[best], points[best]
        if short := k - given.shape[1]:
            given, slots, points = (np.pad(v, ((0, 0), (0, short))) for v in (given, slots, points))
        effects = explained.effects = POINT * points * given
        explained.slots, explained.given = slots.clip(0), given
        explained.importances = abs(effects) / abs(effects).sum(1, keepdims=True).clip(POINT)
        if model.target.logits == 1 and side is None and k == model.k:
            told = effects.sum(1, keepdims=True) + absence.logits(model, explained)
            explained.logits |= {m.SELECTED: model.base + told, m.UNSELECTED: logits - told}
        if state.training.ids:
            owners = model.owners()[named.slots]
            explained.outputs = {
                party: POINT * (named.points * (owners == place)[..., None]).sum(1)
                for place, party in enumerate(model.parties)
            }


def _effects(logits: Matrix, named: Named, classes: NDArray[np.int64]) -> NDArray[np.int64]:
    """With several classes, an effect is how far a class's log-odds drop without the points."""
    without = [log_odds(logits - POINT * own, classes) for own in named.points.swapaxes(0, 1)]
    return to_points(log_odds(logits, classes)[:, None] - np.column_stack(without))
