"""Predict and explain with a scorecard. The server learns a row's sum and its k reasons alone."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from mivfl_flwr.crypto import masks
from mivfl_flwr.models.objectives import verdict_classes
from mivfl_flwr.models.scorecard import POINT
from mivfl_flwr.protocol import messages as m
from mivfl_flwr.server.model import ServerModel
from mivfl_flwr.server.replies import BadReply, expect_masked
from mivfl_flwr.server.stages import notices
from mivfl_flwr.server.stages.stage import Stage
from mivfl_flwr.server.state import State


class SumPoints(Stage[m.MaskedLogits]):
    title = "Predicting"
    reply = m.MaskedLogits
    evaluates = True

    def requests(self, state: State) -> Mapping[str, m.Request]:
        explained, nonces = state.explained, state.alignment.nonces
        return {
            party: m.GetOutputs(
                ids=explained.ids_at(party),
                save=bool(state.training.ids),
                masking=m.Masking(held=held, nonces=nonces),
            )
            for party, held in explained.held.items()
        }

    def check(self, state: State, party: str, reply: m.MaskedLogits) -> None:
        expect_masked(party, reply.masked, len(state.explained.ids), state.model.target.logits)

    def absorb(self, state: State, replies: Mapping[str, m.MaskedLogits]) -> bool:
        points = masks.total(reply.masked for reply in replies.values())
        state.explained.logits[m.ALL] = state.model.base + POINT * points
        state.explained.drift = {party: reply.drift for party, reply in replies.items()}
        notices.choose_cutoff(state)
        return True


@dataclass
class RankingStage:
    """What the two exchanges that find the reasons share. `adverse` finds those of notices."""

    k: int | None = None  # the model's own, unless given
    adverse: bool = False

    def needed(self, state: State) -> bool:
        return not self.adverse or notices.are_due(state)

    def ranking(self, state: State, party: str) -> dict[str, Any]:
        model, explained = state.model, state.explained
        side, logits = model.target.side(explained.toward), explained.logits[m.ALL]
        fields = {
            "ids": explained.ids_at(party),
            "k": self.most(state),
            "slots": _local(model, party)[1],
        }
        if self.adverse:
            return fields | {"sign": 1, "flagged": explained.at(party, notices.flagged(state))}
        if model.target.logits == 1:
            return fields | {"sign": 0 if side is None else 2 * side - 1}
        classes = verdict_classes(torch.tensor(logits), side).numpy()
        own = {"logits": explained.at(party, logits), "classes": explained.at(party, classes)}
        return fields | own | {"sign": int(side is not None)}

    def most(self, state: State) -> int:
        return notices.most_reasons(state) if self.adverse else self.k or state.model.k


class RankSizes(RankingStage, Stage[m.Sizes]):
    """Put the parties' disguised sizes in order, to learn only how many of each one's won."""

    title = "Ranking the reasons"
    reply = m.Sizes
    evaluates = True

    def requests(self, state: State) -> Mapping[str, m.Request]:
        return {party: m.GetSizes(**self.ranking(state, party)) for party in state.present}

    def check(self, state: State, party: str, reply: m.Sizes) -> None:
        width = min(self.most(state), len(_local(state.model, party)[0]))
        expect_masked(party, reply.sizes, state.explained.count(party), width)

    def absorb(self, state: State, replies: Mapping[str, m.Sizes]) -> bool:
        explained = state.explained
        sizes = np.hstack([explained.spread(party, r.sizes, 0) for party, r in replies.items()])
        owners = np.repeat(np.arange(len(replies)), [r.sizes.shape[1] for r in replies.values()])
        best = np.argsort(~sizes, 1, kind="stable")[:, : self.most(state)]
        present = np.take_along_axis(sizes, best, 1) > 0
        if self.adverse:
            present &= notices.flagged(state)[:, None]
        explained.winners = np.where(present, owners[best], -1)
        return True


class NameWinners(RankingStage, Stage[m.NamedReasons]):
    title = "Naming the reasons"
    reply = m.NamedReasons
    evaluates = True

    def requests(self, state: State) -> Mapping[str, m.Request]:
        return {
            party: m.NameReasons(
                **self.ranking(state, party),
                won=state.explained.at(party, _won(state, party).sum(1)),
            )
            for party in state.present
        }

    def check(self, state: State, party: str, reply: m.NamedReasons) -> None:
        layout, slots = (
            (np.dtype(np.int64), (_won(state, party).sum(),)),
            len(_local(state.model, party)[0]),
        )
        if any((own.dtype, own.shape) != layout for own in (reply.slots, reply.points)) or (
            not np.isin(reply.slots, np.arange(-1, slots)).all()
        ):
            raise BadReply(party, "Its reasons are not those that won.")

    def absorb(self, state: State, replies: Mapping[str, m.NamedReasons]) -> bool:
        model, explained = state.model, state.explained
        slots, effects = np.full(explained.winners.shape, -1), np.zeros(explained.winners.shape)
        for party, reply in replies.items():
            won = _won(state, party)
            slots[won] = np.append(_local(model, party)[0], -1)[reply.slots]
            effects[won] = POINT * reply.points
        if self.adverse:
            explained.adverse = notices.cite(slots, effects)
            return True
        explained.slots, explained.given, explained.effects = slots.clip(0), slots >= 0, effects
        explained.importances = abs(effects) / abs(effects).sum(1, keepdims=True).clip(POINT)
        if model.target.logits == 1 and explained.toward is None and self.most(state) == model.k:
            total = effects.sum(1, keepdims=True)
            explained.logits[m.SELECTED] = model.base + total
            explained.logits[m.UNSELECTED] = explained.logits[m.ALL] - total
        return True


def _won(state: State, party: str) -> NDArray[np.bool_]:
    return np.asarray(state.explained.winners == state.model.parties.index(party))


def _local(model: ServerModel, party: str) -> tuple[NDArray[np.int64], list[int]]:
    """Return the slots that a party speaks for, and each of its features' place among them."""
    own = [model.columns[i] for i in model.positions(party)]
    leads = sorted({column.lead for column in own if not column.muted})
    places = [-1 if column.muted else leads.index(column.lead) for column in own]
    return np.searchsorted(model.leads(), leads), places
