"""The judge: a predictor that is trained on random masks alone, and the questions put to it.

A predictor that trains on the explainers' masks can learn to read the answer from the
mask itself (Jethani et al., 2021). The judge cannot, so its loss shows what the selected
columns really carry. It rides in the other predictors' messages, and changes none of them.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from mivfl_flwr import messages as m
from mivfl_flwr.maths import objectives
from mivfl_flwr.maths.selection import top_k, top_k_mask
from mivfl_flwr.records import Weights
from mivfl_flwr.seeds import generator

from .. import scoring
from ..cohort import Cohort
from ..model import ServerModel
from ..state import State
from .stage import expect

MOST_VALIDATION_ROWS, MOST_TEST_ROWS = 3000, 20_000
LEAVERS, JOINERS = 8, 10  # of the fixed list, among which a round tries every swap
RANDOM, FIXED, WITHOUT = "random", "best_fixed", "without "


def sits(state: State) -> bool:
    """Whether this job has a judge. Its outputs give effects away, so a party can veto it."""
    return state.model.settings.judge and not state.alignment.withholding("effects")


def random_masks(state: State, step: int) -> Tensor:
    """Draw masks (n, S) that know nothing of their rows. Validation rows keep theirs.

    Half show about k slots, and the rest any number, all, or all but one party's.
    """
    model, training = state.model, state.learning.training
    owners = np.array([model.parties.index(model.columns[i].party) for i in model.leads()])
    masks = np.empty((len(training), len(owners)), bool)
    for rows, key in ((training, step), (~training, -1)):
        random, count = generator(model.settings.seed, m.JUDGE, key), int(rows.sum())
        kind, anything = random.random((2, count, 1), np.float32)
        share = np.select([kind < 0.5, kind < 0.75], [1.2 * model.k / len(owners), anything], 1)
        absentee = np.where(kind > 0.85, (anything * len(model.parties)).astype(int), -1)
        masks[rows] = (random.random((count, len(owners)), np.float32) < share) & (
            owners != absentee
        )
    return torch.from_numpy(masks)


@dataclass(frozen=True)
class Hearing:
    """Masks of slots under which the judge is to predict some of a cohort's rows."""

    model: ServerModel
    cohort: Cohort
    rows: NDArray[np.int64]
    lists: Tensor  # (U, S): the same for every row
    masks: Sequence[Tensor]  # each (rows, S)
    random: int | None = None  # which of them is a random choice

    def probe(self, party: str) -> m.Probe:
        own, width = self.cohort.among(self.rows), len(self.model.positions(party))
        masks = [own.at(party, self.model.dealt(mask)[party].numpy()) for mask in self.masks]
        return m.Probe(
            rows=self.cohort.places(party, self.rows),
            lists=self._distinct(party)[0],
            masks=np.array(masks, bool).reshape(len(masks), own.count(party), width),
            random=self.random,
        )

    def check(self, party: str, probed: NDArray[Any] | None) -> None:
        rows, width = self.cohort.among(self.rows).count(party), self.model.width
        masks = len(self._distinct(party)[0]) + len(self.masks)
        expect(party, "the judge's outputs", probed, rows, masks, width)

    @torch.no_grad()
    def logits(self, weights: Weights, probed: Mapping[str, Any]) -> list[Tensor]:
        """Return the judge's logits (rows, C) under each list, and then under each mask."""
        head, own, outputs = self.model.head(weights), self.cohort.among(self.rows), []
        for party in self.model.parties:
            lists, places = self._distinct(party)
            whole = torch.tensor(own.spread(party, probed[party])).transpose(0, 1).contiguous()
            outputs.append([whole[i] for i in (*places, *range(len(lists), len(whole)))])
        return [head(parts) for parts in zip(*outputs, strict=True)]

    def _distinct(self, party: str) -> tuple[NDArray[Any], NDArray[Any]]:
        """Many lists look alike to one party, which need answer for each only once."""
        own = self.model.dealt(self.lists)[party].numpy()
        lists, places = np.unique(own, axis=0, return_inverse=True)
        return lists, places.ravel()


def on_validation_rows(state: State, *, last: bool) -> Hearing:
    """Try the fixed list and its likeliest swaps. In the last round, try each k as well."""
    model, learning = state.model, state.learning
    rows = _some(state, np.flatnonzero(~learning.training), MOST_VALIDATION_ROWS)
    scores = torch.tensor(learning.scores[rows])
    ranking = top_k(scores.mean(0, keepdim=True), scores.shape[1])[0].tolist()
    fixed = learning.fixed or ranking[: model.k]
    leavers = [slot for slot in ranking if slot in fixed][-LEAVERS:]
    joiners = [slot for slot in ranking if slot not in fixed][:JOINERS]
    lists = torch.zeros(1 + len(leavers) * len(joiners), len(ranking), dtype=torch.bool)
    lists[:, fixed] = True
    for place, swap in enumerate(([i, j] for i in leavers for j in joiners), 1):
        lists[place, swap] ^= True
    masks = [top_k_mask(scores, k) for k in _sizes(model)] if last else []
    return Hearing(model, learning, rows, lists, masks)


def learn(state: State, hearing: Hearing, probed: Mapping[str, Any]) -> None:
    """Keep the best fixed list, and any curve against k."""
    learning, task = state.learning, state.model.target.task
    logits = hearing.logits(learning.fits[m.JUDGE].head, probed)
    targets, tried = learning.targets[hearing.rows], len(hearing.lists)
    losses = [objectives.loss(task, z, torch.tensor(targets)).item() for z in logits[:tried]]
    learning.fixed = hearing.lists[int(np.argmin(losses))].nonzero()[:, 0].tolist()
    for k, z in zip(_sizes(state.model), logits[tried:], strict=False):
        learning.curve[k] = scoring.loss(state.model.target, z.numpy(), targets)


def on_test_rows(state: State, chosen: Tensor) -> tuple[list[str], Hearing]:
    """Set the chosen slots (n, S) against other choices. Return a name for each."""
    model, findings = state.model, state.findings
    rows = _some(state, np.arange(len(chosen)), MOST_TEST_ROWS)
    owners = np.array([model.columns[i].party for i in model.leads()], object)
    lists = {
        m.ALL: np.ones(len(owners), bool),
        FIXED: np.isin(np.arange(len(owners)), state.learning.fixed),
        **{WITHOUT + party: owners != party for party in model.parties},
    }
    lots = torch.tensor(generator(model.settings.seed, RANDOM).random((len(rows), len(owners))))
    masks = {
        m.SELECTED: chosen[rows],
        RANDOM: top_k_mask(lots * model.available(findings.among(rows).held), model.k),
        m.UNSELECTED: ~chosen[rows],
    }
    stacked = torch.tensor(np.stack([*lists.values()]))
    hearing = Hearing(model, findings, rows, stacked, [*masks.values()], [*masks].index(RANDOM))
    return [*lists, *masks], hearing


def _some(state: State, rows: NDArray[np.int64], most: int) -> NDArray[np.int64]:
    return np.sort(generator(state.model.settings.seed, "hearing").permutation(rows)[:most])


def _sizes(model: ServerModel) -> list[int]:
    slots = len(model.leads())
    return sorted({model.k, *np.geomspace(1, slots, 10).round().astype(int).tolist()})
