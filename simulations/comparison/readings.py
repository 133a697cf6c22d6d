"""ISI's three readings for users' columns, each of which may be several of its inputs."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from isi import plots
from isi.base import Adaptability
from mivfl_flwr.io.tables.writing import write_csv
from mivfl_flwr.party.encoders.columns import Numeric
from mivfl_flwr.server.labels.splits import TRAIN
from simulations.comparison.pool import Pool

MOST_ROWS = 2000  # over which a reading is averaged
MOST_LEVELS = 5  # of a category, whose impacts are given


@dataclass(frozen=True)
class Readings:
    """Tables indexed by party and feature."""

    adaptability: pd.DataFrame  # how far each column moves the score, in each iteration
    impact: pd.DataFrame  # also indexed by the change that was made

    @property
    def importance(self) -> pd.Series:
        final = self.adaptability.iloc[:, -1]
        return (final / (final.sum() or 1)).rename("importance").sort_values(ascending=False)

    def write(self, folder: Path) -> None:
        """Write each reading as a CSV file and as a plot."""
        by_iteration = self.adaptability.melt(ignore_index=False, value_name="weight")
        weights = _labelled(self.adaptability).T
        for name, table, figure in (
            ("importance", self.importance, plots.plot_importance(_labelled(self.importance))),
            ("impact", self.impact, plots.plot_impact(_labelled(self.impact))),
            (
                "adaptability",
                by_iteration,
                plots.plot_adaptability(Adaptability(weights, weights.diff().iloc[1:])),
            ),
        ):
            write_csv(table.reset_index(), folder / f"isi-{name}.csv")
            figure.savefig(folder / f"isi-{name}.png", dpi=120)


def read(model: Any, pool: Pool) -> Readings:
    """Read a fitted ISI model whose shallow model is linear and predicts."""
    rows = pool.values[pool.split == TRAIN]
    rows = rows.sample(min(len(rows), MOST_ROWS), random_state=0)
    return Readings(_adaptability(model, pool, rows), _impact(model, pool, rows))


def _adaptability(model: Any, pool: Pool, rows: pd.DataFrame) -> pd.DataFrame:
    """Return the standard deviation of each column's part of the score, summed over classes."""
    x, keepers = model.scaler_.transform(pool.inputs(rows)), pool.keepers()
    spreads = []
    for keeper in np.unique(keepers):
        weights = model.weights_[:, :, keepers == keeper]
        covariance = np.atleast_2d(np.cov(x[:, keepers == keeper].T))
        spreads.append(np.sqrt((weights @ covariance * weights).sum(2).clip(0)).sum(1))
    return pd.DataFrame(spreads, pool.names(np.unique(keepers))).rename_axis(columns="iteration")


def _impact(model: Any, pool: Pool, rows: pd.DataFrame) -> pd.DataFrame:
    """Add a standard deviation to each numeric column, and set each category to its levels."""
    target = pool.model.target

    def prediction(values: pd.DataFrame) -> NDArray[Any]:
        x = pool.inputs(values)
        if target.task == "regression":
            return np.array([model.predict(x).mean()])
        return np.asarray(model.predict_proba(x).mean(0)[-target.logits :])

    before, impacts = prediction(rows), {}
    for position, encoder in pool.encoders.items():
        changes: dict[str, Any]
        if isinstance(encoder, Numeric):
            step = float(f"{encoder.deviation:.2g}")
            changes = {f"plus {step:g}" + " days" * encoder.dates: rows[position] + step}
        else:
            levels = encoder.levels[:MOST_LEVELS]
            changes = {f"set to {name or 'missing'}": float(i) for i, name in enumerate(levels)}
        for change, values in changes.items():
            changed = rows.copy()
            changed[position] = values
            column = pool.model.columns[position]
            impacts[column.party, column.name, change] = prediction(changed) - before
    classes = [target.positive] if target.task == "binary" else target.classes
    columns = [f"p_{name}" for name in classes] or ["prediction"]
    index = pd.MultiIndex.from_tuples(impacts, names=["party", "feature", "change"])
    return pd.DataFrame([*impacts.values()], index, columns)


def _labelled(table: Any) -> Any:
    labels = [" ".join([feature, f"({party})", *rest]) for party, feature, *rest in table.index]
    return table.set_axis(labels)
