"""The label file's other columns: rows' weights and dates, and groups to measure fairness by."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mivfl_flwr.config.settings import Settings
from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.io.tables.cells import as_categories
from mivfl_flwr.io.tables.columns import ColumnReader
from mivfl_flwr.io.tables.table import Table
from mivfl_flwr.server.labels.dates import Dates, read_dates
from mivfl_flwr.server.labels.target import class_names

MOST_GROUPS = 20
MISSING = "(missing)"


class Extras:
    """By ID. With `optional`, as for later outcomes, a column that is not there is left out."""

    def __init__(
        self,
        table: Table,
        ids: Sequence[str],
        labelled: NDArray[np.bool_],
        settings: Settings,
        *,
        optional: bool = False,
    ) -> None:
        self._ids, self._weights = pd.Index(ids), None
        if settings.weights and (table.has(settings.weights) or not optional):
            self._weights = _weights(table, settings.weights, labelled)
        self.exposures: NDArray[np.float64] | float = 1.0
        if settings.exposure:  # an amount over an exposure is a rate that weighs as much
            self.exposures = _weights(table, settings.exposure, labelled, "exposure")
            self._weights = self.exposures * (1 if self._weights is None else self._weights)
        self.dates = Dates()
        if settings.as_of and (table.has(settings.as_of) or not optional):
            self.dates = read_dates(table, settings.as_of, ids, labelled)
        self.lacked = [name for name in settings.protected if optional and not table.has(name)]
        self._groups = {n: _groups(table, n) for n in settings.protected if n not in self.lacked}

    def weights(self, ids: Sequence[str]) -> NDArray[np.float64] | None:
        """Return these rows' weights, with a mean of 1."""
        if self._weights is None or not len(ids):
            return None
        if not (weights := self._weights[self._ids.get_indexer(pd.Index(ids))]).any():
            raise MIVFLError("The weights of the rows in play are all zero.")
        return np.asarray(weights / weights.mean())

    def exposures_of(self, ids: Sequence[str]) -> NDArray[np.float64]:
        return np.asarray(self.exposures)[self._ids.get_indexer(pd.Index(ids))]

    def groups(self, ids: Sequence[str]) -> dict[str, NDArray[Any]]:
        rows = self._ids.get_indexer(pd.Index(ids))
        return {name: groups[rows] for name, groups in self._groups.items()}


def refuse_telling(weights: NDArray[Any], targets: NDArray[Any]) -> None:
    """Refuse weights (n,) that give the targets (n, C) away: the noise covers only labels."""
    from scipy import stats

    values, bands = np.unique(weights, return_inverse=True)
    if len(values) > MOST_GROUPS:
        bands = np.unique(
            stats.rankdata(weights, "min") * 10 // (len(weights) + 1), return_inverse=True
        )[1]
    counts, centred = np.bincount(bands), targets - targets.mean(0)
    shares = [(np.bincount(bands, y) ** 2 / counts).sum() / max(y @ y, 1e-12) for y in centred.T]
    chance = stats.chi2.isf(1e-4 / len(shares), max(1, len(counts) - 1)) / len(weights)
    if max(shares) > max(0.01, min(chance, 0.5)):
        raise MIVFLError(
            f"The weights explain {max(shares):.0%} of the labels' variance, and have no noise, "
            "so they would give the protected labels away. Use weights that do not depend on the "
            "label. To balance classes, move the cut-off instead."
        )


def _weights(
    table: Table, name: str, labelled: NDArray[np.bool_], setting: str = "weights"
) -> NDArray[np.float64]:
    weights = ColumnReader(table, name, f"It is named in `{setting}`.").parsed("numeric").numbers
    fit, what = weights >= 0, "a weight of 0 or more"
    if setting == "exposure":
        fit, what = weights > 0, "an exposure above 0"
    if (bad := labelled & ~(np.isfinite(weights) & fit)).any():
        raise MIVFLError(
            f"Column {name!r} of {table.name} must give each labelled row {what}. "
            f"Line {table.lines[bad][0]} does not."
        )
    return np.where(labelled, weights, 1).astype(float)


def _groups(table: Table, name: str) -> NDArray[Any]:
    """Name each row's group. A column of many numbers, such as ages, is cut into quarters."""
    column = ColumnReader(table, name, "It is named in `protected`.")
    groups = np.where(as_categories(column.cells) == "", MISSING, class_names(column.cells))
    if len(set(groups)) <= MOST_GROUPS:
        return groups
    if column.kind() != "numeric":
        raise MIVFLError(
            f"Column {name!r} of {table.name} has over {MOST_GROUPS} groups. Merge some."
        )
    numbers = pd.Series(column.parsed("numeric").numbers)
    quarters = numbers.groupby(pd.qcut(numbers, 4, labels=False, duplicates="drop"))
    low, high = (quarters.transform(end).map("{:g}".format) for end in ("min", "max"))
    return (low + " to " + high).where(numbers.notna(), MISSING).to_numpy(object)
