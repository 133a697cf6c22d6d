"""Randomised response, so that what parties see of a label is ε-differentially private.

With probability q a label is kept, and otherwise it is replaced by one of the C classes at
random. An amount is first rounded at random to one of a few levels between its bounds.
"""

import hmac
import json
import math
import secrets
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.io.storage import Stored
from mivfl_flwr.io.tables.ids import loosened
from mivfl_flwr.notes import Note, info, warning
from mivfl_flwr.records import Record

MOST_LEVELS = 1000
RARE = 10  # rows, under which a class's mere presence says something about a person


class NoiseUse(Record):
    """All that decides an ID's noise, besides the secret."""

    target: str
    epsilon: float
    domain: list[str]  # the classes, or the bounds
    # The form of an ID that its noise is drawn from. Uses from before this was kept have None.
    ids: Literal["plainest", "exact", "loose", "positions"] | None = None
    order: str | None = None  # with positions, a digest of the labels in their order


class Secret(Stored):
    """The label holder's source of noise, and what it has been used for."""

    FORMAT = "mivfl-label-secret"
    VERSION = 2

    key: str
    uses: list[NoiseUse] = []

    @classmethod
    def migrate(cls, fields: dict[str, Any], version: int) -> None:
        fields.pop("releases", None)  # sums that had no ε, and so no place in the ledger

    @classmethod
    def open(cls, path: Path) -> Self:
        """Load the secret, or make it on first use."""
        if not path.exists():
            cls(key=secrets.token_hex(32)).keep(path)
        return cls.load(path)

    def keep(self, path: Path) -> None:
        try:
            self.save(path)
        except OSError as error:
            raise MIVFLError(f"Cannot write {path}: {error.strerror}. Set label-secret.") from None


@dataclass(frozen=True)
class LabelNoise:
    """The noise on one target at one ε. An ID gets the same in every run."""

    use: NoiseUse
    path: Path  # of the secret
    # Whether an earlier use is taken over that did not record how it wrote its IDs.
    inherited: bool = False

    @classmethod
    def by_id(cls, use: NoiseUse, path: Path, *, loose: bool) -> Self:
        """Draw from IDs in the form that this use had first, whatever id-match is now."""
        for earlier in Secret.open(path).uses:
            if earlier == use:
                form = "loose" if loose else "exact"
                return cls(use.model_copy(update={"ids": form}), path, inherited=True)
            if earlier.model_copy(update={"ids": None}) == use:
                return cls(earlier, path)
        return cls(use.model_copy(update={"ids": "plainest"}), path)

    @classmethod
    def by_position(cls, use: NoiseUse, path: Path, labels: NDArray[Any]) -> Self:
        """Draw from positions. Labels in another order count as another use."""
        text = json.dumps(labels.tolist()).encode()
        order = hmac.digest(Secret.open(path).key.encode(), b"order" + text, "sha256").hex()
        return cls(use.model_copy(update={"ids": "positions", "order": order}), path)

    def kept(self, classes: int) -> float:
        """Return q, at which any answer is at most e^ε times as likely from one label as another.

        >>> use = NoiseUse(target="y", epsilon=math.log(3), domain=[])
        >>> round(LabelNoise(use, Path()).kept(2), 9)
        0.5
        """
        odds = math.expm1(self.use.epsilon)
        return odds / (odds + classes)

    def on_classes(self, ids: Sequence[str], codes: NDArray[Any]) -> NDArray[np.int64]:
        """Randomise class numbers (n,)."""
        return self._respond(self._draws(ids), codes, len(self.use.domain))

    def on_amounts(self, ids: Sequence[str], amounts: NDArray[Any]) -> NDArray[np.float64]:
        """Randomise amounts (n,). The mean of a result is the amount, clipped to the bounds."""
        (low, high), draws = map(float, self.use.domain), self._draws(ids)
        # More levels round less, but are replaced more often.
        levels = min(1 + round(math.exp(self.use.epsilon / 3)), MOST_LEVELS)
        places = (amounts.clip(low, high) - low) / (high - low) * (levels - 1)
        answers = self._respond(draws, np.floor(places + draws[:, 2]), levels) / (levels - 1)
        return np.asarray(low + (high - low) * (0.5 + (answers - 0.5) / self.kept(levels)))

    def unbiased(self, one_hot: NDArray[np.float32]) -> NDArray[np.float32]:
        """Turn randomised classes into targets whose expected loss is that of the true ones."""
        classes = len(self.use.domain)
        kept = self.kept(classes)
        return np.asarray((one_hot - (1 - kept) / classes) / kept, np.float32)

    def notes(self) -> list[Note]:
        """Warn where parties may see the same labels under other noise."""
        uses, notes, doubts = self._other_uses(), [], []
        if not Secret.open(self.path).uses:
            text = f"Label noise comes from a new secret, {self.path}. Keep it for every run."
            notes.append(info("label-noise", text))
        if uses:
            listed = ", ".join(f"{use.target!r} at ε = {use.epsilon:g}" for use in uses)
            total = sum(use.epsilon for use in uses) + self.use.epsilon
            doubts.append(
                f"this run's label noise is not that of {listed}, since ε, the target, its "
                "classes or bounds, or the rows' positions differ. If the labels are the same, a "
                f"party that sees them all learns as much as at ε = {total:g}."
            )
        if self.use.ids == "positions":
            doubts.append(
                "rows are aligned by position, so label noise follows the position and not the "
                "person. Each run with the rows in another order spends ε again. Give them IDs."
            )
        if self.inherited and self.use.ids == "loose":
            doubts.append(
                "the secret does not say which id-match this label noise had before. If it was "
                "exact, the noise is now drawn anew, which doubles ε."
            )
        return notes + [warning("label-noise", text) for text in doubts]

    def spend(self) -> None:
        """Record that labels are about to leave under this noise."""
        if self.use not in (secret := Secret.open(self.path)).uses:
            secret.uses = [*self._other_uses(), self.use]
            secret.keep(self.path)

    def _other_uses(self) -> list[NoiseUse]:
        own = [self.use, *([self.use.model_copy(update={"ids": None})] if self.inherited else [])]
        return [use for use in Secret.open(self.path).uses if use not in own]

    def _people(self, ids: Sequence[str]) -> Sequence[str]:
        """Return what stands for each ID, which is given as the label file writes it."""
        if self.use.ids not in ("plainest", "loose"):
            return ids
        counts = Counter(plain := list(map(loosened, ids)))
        # Two people must not share their noise, or their answers would give each other away.
        return [p if counts[p] == 1 else f"={id_}" for p, id_ in zip(plain, ids, strict=True)]

    def _draws(self, ids: Sequence[str]) -> NDArray[np.float64]:
        """Return four numbers in [0, 1) for each ID, which nobody without the secret can tell."""
        use = json.dumps([self.use.target, self.use.epsilon, self.use.domain])
        key = hmac.digest(Secret.open(self.path).key.encode(), use.encode(), "sha256")
        digests = b"".join(hmac.digest(key, id_.encode(), "sha256") for id_ in self._people(ids))
        return np.asarray((np.frombuffer(digests, ">u8").reshape(-1, 4) >> 11) / 2.0**53)

    def _respond(self, draws: NDArray[Any], codes: NDArray[Any], size: int) -> NDArray[np.int64]:
        return np.where(draws[:, 0] < self.kept(size), codes, draws[:, 1] * size).astype(np.int64)


def warning_of_rare_classes(counts: Mapping[str, int]) -> list[Note]:
    """Warn that noise hides who is in a class, but not that the true labels have that class."""
    if len(counts) == 2 or not (rare := [name for name, n in counts.items() if n < RARE]):
        return []
    text = (
        f"the set of classes comes from the true labels, and ε does not cover it. {rare[:5]} have "
        f"under {RARE} rows each, so parties learn that one of a few people is in such a class. "
        "Merge them into other classes."
    )
    return [warning("label-noise", text)]


def warning_when_off(path: Path, target: str) -> list[Note]:
    """Warn if labels that were once randomised are about to be shown as they are."""
    if path.exists() and any(use.target == target for use in Secret.load(path).uses):
        text = f"{target!r} was randomised in an earlier run, and now it is not."
        return [warning("label-noise", text)]
    return []
