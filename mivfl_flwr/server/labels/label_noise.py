"""Randomised response, so that what parties see of a label is ε-differentially private.

With probability q a label is kept, and otherwise it is replaced by one of the C classes at
random. An amount is first rounded at random to one of a few levels between its bounds.
"""

import hmac
import json
import math
import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.io.storage import Stored
from mivfl_flwr.notes import Note, info, warning
from mivfl_flwr.records import Record

MOST_LEVELS = 1000


class NoiseUse(Record):
    """All that decides an ID's noise, besides the secret."""

    target: str
    epsilon: float
    domain: list[str]  # the classes, or the bounds


class Secret(Stored):
    """The label holder's source of noise, and what it has been used for."""

    FORMAT = "mivfl-label-secret"
    VERSION = 1
    MODE = 0o600

    key: str
    uses: list[NoiseUse] = []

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
        uses = Secret.open(self.path).uses
        if not uses:
            text = f"Label noise comes from a new secret, {self.path}. Keep it for every run."
            return [info("label-noise", text)]
        if not (others := [use for use in uses if use != self.use]):
            return []
        listed = ", ".join(f"{use.target!r} at ε = {use.epsilon:g}" for use in others)
        total = sum(use.epsilon for use in others) + self.use.epsilon
        text = (
            f"this run's label noise is not that of {listed}, since ε, the target, or "
            "its classes or bounds differ. If the labels are the same, a party that sees them "
            f"all learns as much as at ε = {total:g}."
        )
        return [warning("label-noise", text)]

    def spend(self) -> None:
        """Record that labels are about to leave under this noise."""
        if self.use not in (secret := Secret.open(self.path)).uses:
            secret.uses.append(self.use)
            secret.keep(self.path)

    def _draws(self, ids: Sequence[str]) -> NDArray[np.float64]:
        """Return four numbers in [0, 1) for each ID, which nobody without the secret can tell."""
        use = json.dumps([self.use.target, self.use.epsilon, self.use.domain])
        key = hmac.digest(Secret.open(self.path).key.encode(), use.encode(), "sha256")
        digests = b"".join(hmac.digest(key, id_.encode(), "sha256") for id_ in ids)
        return np.asarray((np.frombuffer(digests, ">u8").reshape(-1, 4) >> 11) / 2.0**53)

    def _respond(self, draws: NDArray[Any], codes: NDArray[Any], size: int) -> NDArray[np.int64]:
        return np.where(draws[:, 0] < self.kept(size), codes, draws[:, 1] * size).astype(np.int64)


def warning_when_off(path: Path, target: str) -> list[Note]:
    """Warn if labels that were once randomised are about to be shown as they are."""
    if path.exists() and any(use.target == target for use in Secret.load(path).uses):
        text = f"{target!r} was randomised in an earlier run, and now it is not."
        return [warning("label-noise", text)]
    return []
