"""A prediction as it is shown: one probability, of the outcome that the effects are about."""

from typing import Any

import numpy as np
import pandas as pd

from mivfl_flwr.report.wording import Metrics, amount, chance


def shown(metrics: Metrics, lines: pd.DataFrame) -> pd.DataFrame:
    """Return the `value` to show for each line of predictions.csv, or NaN if it was not scored.

    For classes it is the probability of class number `named`. With several, `rival` is the
    likeliest of the others, and `rival_value` its probability.
    """
    if metrics["task"] == "regression":
        return pd.DataFrame({"value": lines["prediction"].astype(float)})
    classes, rows = metrics["classes"], np.arange(len(lines))
    chances = lines[[f"p_{name}" for name in classes]].to_numpy(float, copy=True)
    fixed = metrics["positive_class"] or metrics.get("toward")
    named = np.full(len(lines), classes.index(fixed)) if fixed else chances.argmax(1)
    table = pd.DataFrame({"value": chances[rows, named], "named": named}, lines.index)
    if metrics["task"] == "binary":
        return table
    chances[rows, named] = -1
    return table.assign(rival=chances.argmax(1), rival_value=chances.max(1))


def in_words(metrics: Metrics, lines: pd.DataFrame) -> dict[str, str]:
    """Complete "ID 7 has ..." for each scored line. The page's script uses the same words."""
    table = shown(metrics, lines).join(lines.filter(["id", "flagged"])).dropna(subset="value")
    return {row["id"]: _words(metrics, row) for row in table.to_dict("records")}


def _words(metrics: Metrics, row: dict[Any, Any]) -> str:
    target, classes, value = metrics["target"], metrics["classes"], row["value"]
    if not classes:
        return f"a predicted {target} of {amount(value, 6)}"
    text = f"a probability of {chance(value)} that {target} is {classes[row['named']]}"
    if "rival" in row:
        place = "likeliest" if row["rival_value"] > value else "runner-up"
        text += f"; the {place} is {classes[row['rival']]}, at {chance(row['rival_value'])}"
    if "flagged" in row:
        flagged = "flagged" if row["flagged"] else "not flagged"
        text += f", and is {flagged} at the cut-off of {chance(metrics['decisions']['cutoff'])}"
    return text
