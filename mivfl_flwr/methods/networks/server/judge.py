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

from mivfl_flwr.methods.networks import objectives
from mivfl_flwr.methods.networks.selection import top_k, top_k_mask
from mivfl_flwr.methods.networks.server import joining
from mivfl_flwr.protocol import messages as m
from mivfl_flwr.records import Weights
from mivfl_flwr.seeds import generator
from mivfl_flwr.server.model import ServerModel
from mivfl_flwr.server.replies import expect
from mivfl_flwr.server.rows import HeldRows
from mivfl_flwr.server.state import ExplainedRows, JudgeResults, TrainingSet

MOST_VALIDATION_ROWS, MOST_TEST_ROWS = 2000, 10_000
LEAVERS, JOINERS = 8, 10  # of the fixed list, among which a round tries every swap
RANDOM, FIXED = "random", "best_fixed"


def random_masks(model: ServerModel, is_train: NDArray[np.bool_], step: int) -> Tensor:
    """Draw masks (n, S) that know nothing of their rows. Validation rows keep theirs.

    Half show about k slots, and the rest any number or all.
    """
    owners = model.owners()
    masks = np.empty((len(is_train), len(owners)), bool)
    for rows, key in ((is_train, step), (~is_train, -1)):
        random, count = generator(model.settings.seed, m.JUDGE, key), int(rows.sum())
        kind, anything = random.random((2, count, 1), np.float32)
        share = np.select([kind < 0.5, kind < 0.85], [1.2 * model.k / len(owners), anything], 1)
        masks[rows] = random.random((count, len(owners)), np.float32) < share
    return torch.from_numpy(masks)


@dataclass(frozen=True)
class JudgeQuery:
    """Masks of slots under which the judge is to predict some rows."""

    model: ServerModel
    held: HeldRows
    rows: NDArray[np.int64]
    lists: Tensor  # (U, S): the same for every row
    masks: Sequence[Tensor]  # each (rows, S)
    random: int | None = None  # which of them is a random choice

    def request(self, party: str) -> m.JudgeMasks:
        own, width = self.held.among(self.rows), len(self.model.positions(party))
        masks = [
            own.at(party, joining.by_party(self.model, mask)[party].numpy()) for mask in self.masks
        ]
        return m.JudgeMasks(
            rows=self.held.places(party, self.rows),
            lists=self._distinct(party)[0],
            masks=np.array(masks, bool).reshape(len(masks), own.count(party), width),
            random=self.random,
        )

    def check(self, party: str, judged: NDArray[Any] | None) -> None:
        rows, width = self.held.among(self.rows).count(party), self.model.width
        masks = len(self._distinct(party)[0]) + len(self.masks)
        expect(party, "the judge's outputs", judged, rows, masks, width)

    @torch.no_grad()
    def logits(self, weights: Weights, judged: Mapping[str, Any]) -> list[Tensor]:
        """Return the judge's logits (rows, C) under each list, and then under each mask."""
        head, own, outputs = joining.head(self.model, weights), self.held.among(self.rows), []
        for party in self.model.parties:
            lists, places = self._distinct(party)
            whole = torch.tensor(own.spread(party, judged[party])).transpose(0, 1).contiguous()
            outputs.append([whole[i] for i in (*places, *range(len(lists), len(whole)))])
        return [head(parts) for parts in zip(*outputs, strict=True)]

    def _distinct(self, party: str) -> tuple[NDArray[Any], NDArray[Any]]:
        """Many lists look alike to one party, which need answer for each only once."""
        own = joining.by_party(self.model, self.lists)[party].numpy()
        lists, places = np.unique(own, axis=0, return_inverse=True)
        return lists, places.ravel()


def on_validation_rows(
    model: ServerModel, training: TrainingSet, fixed: list[int], *, last: bool
) -> JudgeQuery:
    """Try the fixed list and its likeliest swaps. In the last round, try each k as well."""
    rows = _some(model, np.flatnonzero(~training.is_train), MOST_VALIDATION_ROWS)
    scores = torch.tensor(training.scores[rows])
    ranking = top_k(scores.mean(0, keepdim=True), scores.shape[1])[0].tolist()
    fixed = fixed or ranking[: model.k]
    leavers = [slot for slot in ranking if slot in fixed][-LEAVERS:]
    joiners = [slot for slot in ranking if slot not in fixed][:JOINERS]
    lists = torch.zeros(1 + len(leavers) * len(joiners), len(ranking), dtype=torch.bool)
    lists[:, fixed] = True
    for place, swap in enumerate(([i, j] for i in leavers for j in joiners), 1):
        lists[place, swap] ^= True
    masks = [top_k_mask(scores, k) for k in _sizes(model)] if last else []
    return JudgeQuery(model, training, rows, lists, masks)


def search(
    found: JudgeResults, training: TrainingSet, query: JudgeQuery, judged: Mapping[str, Any]
) -> None:
    """Keep the best fixed list, and any curve against k."""
    target, logits = query.model.target, query.logits(training.fits[m.JUDGE].head, judged)
    targets, tried = training.targets[query.rows], len(query.lists)
    losses = [objectives.loss(target.task, z, torch.tensor(targets)).item() for z in logits[:tried]]
    found.fixed = query.lists[int(np.argmin(losses))].nonzero()[:, 0].tolist()
    for k, z in zip(_sizes(query.model), logits[tried:], strict=False):
        mean = objectives.loss(target.task, z, torch.tensor(targets)).item()
        found.curve[k] = (
            target.deviation * (2 * mean) ** 0.5 if target.task == "regression" else mean
        )


def on_test_rows(model: ServerModel, explained: ExplainedRows, fixed: list[int]) -> JudgeQuery:
    """Set the chosen slots against other choices, in the order of `keep_test_logits`."""
    rows, owners = _some(model, np.arange(len(explained.ids)), MOST_TEST_ROWS), model.owners()
    lists = [owners >= 0, np.isin(np.arange(len(owners)), fixed)]
    lots = torch.tensor(generator(model.settings.seed, RANDOM).random((len(rows), len(owners))))
    random = top_k_mask(lots * joining.available(model, explained.among(rows).held), model.k)
    chosen = joining.chosen(explained, len(owners))[rows]
    return JudgeQuery(
        model, explained, rows, torch.tensor(np.stack(lists)), [chosen, random, ~chosen], 1
    )


def keep_test_logits(found: JudgeResults, query: JudgeQuery, judged: Mapping[str, Any]) -> None:
    names = (m.ALL, FIXED, m.SELECTED, RANDOM, m.UNSELECTED)
    logits = query.logits(query.model.heads[m.JUDGE], judged)
    found.rows = query.rows
    found.logits = {n: z.double().numpy() for n, z in zip(names, logits, strict=True)}


def _some(model: ServerModel, rows: NDArray[np.int64], most: int) -> NDArray[np.int64]:
    return np.sort(generator(model.settings.seed, "hearing").permutation(rows)[:most])


def _sizes(model: ServerModel) -> list[int]:
    slots = len(model.leads())
    return sorted({model.k, *np.geomspace(1, slots, 10).round().astype(int).tolist()})
