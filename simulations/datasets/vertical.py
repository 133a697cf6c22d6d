"""A labelled table whose columns are dealt to parties, as in the MI-VFL paper."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mivfl_flwr.seeds import generator


@dataclass(frozen=True)
class VerticalData:
    """Features and labels, the columns that each party holds, and any known truth."""

    features: pd.DataFrame
    labels: NDArray[Any]
    party_columns: list[list[str]]
    k: int
    relevant: pd.DataFrame | None = None  # bool, like `features`: what decides each row
    switch: str | None = None  # the column that says which columns those are
    shared: list[str] = field(default_factory=list)
    settings: dict[str, Any] = field(default_factory=dict)  # the split, where it is fixed

    def important(self, ranking: Sequence[str]) -> list[str]:
        """Keep the columns of a ranking that are known to matter, or else its first k."""
        if self.relevant is None:
            return list(ranking[: self.k])
        return [name for name in ranking if self.relevant[name].any() or name == self.switch]

    def overlapping(self, ranked: Sequence[str], count: int, seed: int) -> Self:
        """Give every party the `count` most important columns (section V-A3).

        `ranked` lists the important columns, best first. The rest of them are dealt at
        random, and unimportant ones fill up to the old total as far as there is room.
        """
        random, parties = generator(seed, "overlap"), len(self.party_columns)
        shared, own = list(ranked[:count]), list(ranked[count:])
        spare = [name for name in self.features.columns if name not in ranked]
        room = max(0, self.features.shape[1] - parties * count - len(own))
        own += random.permutation(spare)[:room].tolist()
        party_columns = [[*shared, *hand] for hand in deal(own, parties, seed)]
        return replace(self, party_columns=party_columns, shared=shared)


def deal(columns: Sequence[str], parties: int, seed: int) -> list[list[str]]:
    """Deal columns to parties at random, as evenly as they go."""
    shuffled = generator(seed, "deal").permutation(list(columns))
    return [hand.tolist() for hand in np.array_split(shuffled, parties)]
