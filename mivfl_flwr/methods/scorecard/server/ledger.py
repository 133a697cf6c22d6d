"""What a deployment has spent on each person's label, over all its trainings."""

import hmac
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from filelock import FileLock
from numpy.typing import NDArray

from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.io.storage import PRIVATE_FILE, Stored
from mivfl_flwr.io.tables.ids import loosened
from mivfl_flwr.methods.scorecard.privacy import cost_of, epsilon_of
from mivfl_flwr.records import Array
from mivfl_flwr.server.labels.label_noise import Secret

SLACK = 1e-6  # for rounding


@dataclass(frozen=True)
class Release:
    """Noisy numbers that are about to leave. The same name means the same numbers."""

    name: str
    cost: float  # μ²
    ids: Sequence[str]  # whose labels are in them


class Ledger(Stored):
    """It lies beside the label secret, and names people by a digest under that."""

    FORMAT = "mivfl-label-ledger"
    VERSION = 1

    people: Array = np.empty(0, np.uint64)  # sorted
    costs: Array = np.empty(0)  # of each
    releases: list[str] = []


def spend(secret: Path, releases: Sequence[Release], budget: float, reserve: float = 0) -> float:
    """Record new releases, unless they and the `reserve` that is to follow would pass the budget.

    Return the ε left for the person on whom most has been spent, among those in the releases.
    """
    key, path = Secret.open(secret).key.encode(), secret.with_name(f"{secret.name}.ledger")
    with FileLock(f"{path}.lock", mode=PRIVATE_FILE):
        ledger = Ledger.load(path) if path.exists() else Ledger()
        named = [_people(key, release.ids) for release in releases]
        people, involved = np.union1d(ledger.people, np.concatenate(named)), np.concatenate(named)
        costs, rows = np.zeros(len(people)), np.searchsorted(people, involved)
        costs[np.searchsorted(people, ledger.people)] = ledger.costs
        before, new = costs[rows].max(), []
        for release, own in zip(releases, named, strict=True):
            if release.name not in ledger.releases:
                costs[np.searchsorted(people, own)] += release.cost
                new.append(release.name)
        if new and (after := costs[rows].max() + reserve) > cost_of(budget) + SLACK:
            raise MIVFLError(
                f"This training would take some people's labels to ε = {epsilon_of(after):.1f} "
                f"over all trainings, and label-budget is {budget:g}. What is left allows one with "
                f"label-epsilon up to {_left(budget, before):g}. The ledger is {path}."
            )
        Ledger(people=people, costs=costs, releases=ledger.releases + new).save(path)
    return _left(budget, costs[rows].max())


def _people(key: bytes, ids: Sequence[str]) -> NDArray[np.uint64]:
    """An ID counts as the same person however it is respelt."""
    digests = (hmac.digest(key, b"person " + loosened(id_).encode(), "sha256")[:8] for id_ in ids)
    return np.frombuffer(b"".join(digests), "<u8")


def _left(budget: float, spent: float) -> float:
    return float(np.floor(100 * epsilon_of(cost_of(budget) - spent)) / 100)
