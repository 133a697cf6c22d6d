"""What is predicted, and how its classes are spelt."""

import re
from collections import Counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mivfl_flwr.config.settings import Link, Task
from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.io.tables.cells import Cells, tidy
from mivfl_flwr.records import Record

DIRECTIONS = ["higher", "lower"]


class Target(Record):
    """What is predicted, and how it maps to logits. It holds no row's label."""

    name: str
    task: Task
    classes: list[str] = []
    positive: str | None = None
    by_size: bool = False  # whether that class is positive only for being the rarer
    mean: float = 0.0
    deviation: float = 1.0
    link: Link = "identity"  # with "log", those two are of an amount's logarithm
    never_negative: bool = False

    @property
    def logits(self) -> int:
        return len(self.classes) if self.task == "multiclass" else 1

    @property
    def outcome(self) -> str:
        """What a higher logit makes higher, in words."""
        if self.task == "binary":
            return f"the odds that {self.name} is {self.positive}"
        return self.name if self.task == "regression" else f"the odds of each class of {self.name}"

    def find(self, outcome: str) -> str:
        """Return an outcome as the model spells it. An amount can be higher or lower."""
        spelling = class_names(np.array([outcome], object))[0].casefold()
        for name in self.classes or DIRECTIONS:
            if name.casefold() == spelling:
                return name
        raise MIVFLError(
            f"{self.name!r} has no outcome {outcome!r}. It has {self.classes or DIRECTIONS}."
        )

    def side(self, outcome: str | None) -> int | None:
        """Return an outcome's logit, or for a single logit 1 if it raises that and 0 if not."""
        if outcome is None:
            return None
        if self.task == "multiclass":
            return self.classes.index(outcome)
        return int(outcome == (self.positive or DIRECTIONS[0]))

    def explained_classes(self, logits: NDArray[Any], toward: str | None) -> NDArray[np.int64]:
        """With several classes, return the one whose log-odds each row's reasons are about."""
        side = self.side(toward)
        return logits.argmax(1) if side is None else np.full(len(logits), side)

    def encode(self, labels: NDArray[Any]) -> NDArray[np.float32]:
        """Turn labels (n,) into targets (n, C)."""
        if self.task == "regression":
            labels = np.log(labels.clip(1e-30)) if self.link == "log" else labels
            return np.asarray((labels[:, None] - self.mean) / self.deviation, np.float32)
        hot = [self.positive] if self.task == "binary" else self.classes
        return np.asarray(labels[:, None] == np.array(hot, object), np.float32)

    def total(self, logits: NDArray[Any]) -> NDArray[np.float64]:
        """Return what effects add up to: the log-odds, the amount, or the amount's logarithm."""
        total = self.mean + self.deviation * logits
        return np.asarray(total.clip(0) if self.never_negative and self.link != "log" else total)

    def decode(self, logits: NDArray[Any]) -> NDArray[np.float64]:
        """Turn logits into amounts."""
        return np.exp(self.total(logits)) if self.link == "log" else self.total(logits)


def class_names(cells: Cells) -> Cells:
    """Give each class one spelling: 1.0 is 1, and "YES " is the commonest form of yes."""
    counts = Counter(cells)
    neat = {cell: re.sub(r"^([+-]?\d+)\.0*$", r"\1", tidy(cell)) for cell in counts}
    by_rarity = sorted(counts, key=lambda cell: (counts[cell], cell))
    spelling = {neat[cell].casefold(): neat[cell] for cell in by_rarity}
    return np.array([spelling[neat[cell].casefold()] for cell in cells], object)
