"""Draw an ISI model's three readings. Each function returns a matplotlib `Figure`."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from isi.base import Adaptability

__all__ = ["plot_adaptability", "plot_impact", "plot_importance"]


def plot_importance(importance: pd.Series, top: int = 15) -> Figure:
    """Draw the leading features of `model.importance()`."""
    figure = _bars(importance.to_frame(), top, "share of the shallow model")
    figure.axes[0].xaxis.set_major_formatter(PercentFormatter(1))
    return figure


def plot_impact(impact: pd.DataFrame, top: int = 15) -> Figure:
    """Draw the largest changes in `model.impact(X)`."""
    return _bars(impact, top, "mean change in the prediction")


def plot_adaptability(adaptability: Adaptability, top: int = 8) -> Figure:
    """Draw `model.adaptability()`, with the leading features in colour and the rest grey."""
    leaders = adaptability.weights.iloc[-1].abs().nlargest(top).index
    figure = Figure(figsize=(11, 4), layout="constrained")
    for place, (table, label) in enumerate(zip(adaptability, ("weight", "change"), strict=True)):
        axes = figure.add_subplot(1, 2, place + 1, xlabel="iteration", ylabel=label)
        if len(rest := table.drop(columns=leaders).columns):
            axes.plot(table[rest], color="0.8", linewidth=0.6)
        lines = axes.plot(table[leaders])
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(lines, _plain(leaders), loc="outside right upper", frameon=False)
    return figure


def _bars(table: pd.DataFrame, top: int, label: str) -> Figure:
    table = table.loc[table.abs().max(axis=1).nlargest(top).index]
    rows, series = table.shape
    figure = Figure(figsize=(7, 1 + rows * (0.2 + 0.08 * series)), layout="constrained")
    axes, height = figure.add_subplot(xlabel=label), 0.8 / series
    bars = [
        axes.barh(np.arange(rows) + (place + 0.5) * height - 0.4, values, height)[0]
        for place, values in enumerate(table.to_numpy().T)
    ]
    axes.set_yticks(range(rows), _plain(table.index))
    axes.invert_yaxis()
    axes.axvline(0, color="0.3", linewidth=0.8)
    axes.spines[["top", "right", "left"]].set_visible(False)
    if series > 1:
        figure.legend(bars, _plain(table.columns), loc="outside right upper", frameon=False)
    return figure


def _plain(names: pd.Index) -> list[str]:
    """Keep matplotlib from reading dollar signs in a name as mathematics."""
    return [str(name).replace("$", r"\$") for name in names]
