"""Explanations as matplotlib figures."""

from textwrap import fill

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from mivfl_flwr.report import predictions, reasons, wording

MOST_BARS = 20
TITLE_WIDTH = 70


def columns(metrics: wording.Metrics, ranking: pd.DataFrame) -> Figure:
    """Draw the leading columns, coloured by party."""
    toward = f", among reasons toward {metrics['toward']}" if metrics.get("toward") else ""
    if ranking["effect"].hasnans:
        return _bars(metrics, ranking, "share", f"share of importance{toward}")
    label = f"average effect on {wording.effect_unit(metrics)}{toward}"
    return _bars(metrics, ranking, "effect", label)


def row(metrics: wording.Metrics, line: pd.DataFrame, own: pd.DataFrame) -> Figure:
    """Draw one row's signed effects, or its importances where an effect is withheld."""
    if own["effect"].isna().any():
        figure = _bars(metrics, own, "importance", "importance")
    else:
        figure = _bars(metrics, own, "effect", f"effect on {wording.effect_unit(metrics)}")
    ((id_, said),) = predictions.in_words(metrics, line).items()
    figure.suptitle(fill(f"ID {id_} has {said}", TITLE_WIDTH), parse_math=False)
    return figure


def _bars(metrics: wording.Metrics, table: pd.DataFrame, values: str, label: str) -> Figure:
    table, colours = table.head(MOST_BARS), reasons.colours([*metrics["parties"]])
    figure = Figure(figsize=(7, 1.3 + 0.28 * len(table)), layout="constrained")
    axes = figure.add_subplot()
    axes.barh(range(len(table)), table[values], color=[colours[p] for p in table["party"]])
    axes.set_yticks(range(len(table)), table["feature"], parse_math=False)
    axes.set_xlabel(label, parse_math=False)
    if values == "effect" and wording.multiplies(metrics):
        axes.xaxis.set_major_formatter(lambda size, _: wording.effect(metrics, size))
    axes.invert_yaxis()
    axes.axvline(0, color="0.3", linewidth=0.8)
    axes.spines[["top", "right", "left"]].set_visible(False)
    keys = [Patch(color=colour) for colour in colours.values()]
    figure.legend(keys, [*colours], loc="outside right center", frameon=False)
    return figure
