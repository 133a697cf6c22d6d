"""Results as a `shap.Explanation`, for SHAP's plots."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import logit

from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.report import predictions, reasons
from mivfl_flwr.report.wording import Metrics

CellReader = Callable[[str, pd.Index, list[str]], pd.DataFrame]
"""From a party, IDs and names of columns to whichever of those cells are at hand."""


def explanation(
    metrics: Metrics, lines: pd.DataFrame, explanations: pd.DataFrame, read: CellReader
) -> Any:
    try:
        import shap
    except ImportError:
        raise MIVFLError("This needs the package shap: pip install shap.") from None
    scored = lines[lines["prediction"].notna()]
    effects = reasons.matrix(explanations, "effect").reindex(scored["id"], fill_value=0)
    columns: list[Any] = effects.columns.tolist()
    holders = Counter(feature for _, feature in columns)
    tables = {
        party: read(party, effects.index, [feature for p, feature in columns if p == party])
        for party in dict(columns)
    }
    cells = pd.concat(tables, axis=1).reindex(columns=effects.columns)
    known = {
        "data": cells.apply(_as_numbers).to_numpy(float),
        "display_data": cells.to_numpy(object),
    }
    return shap.Explanation(
        effects.to_numpy(),
        base_values=_bases(metrics, scored, effects),
        **(known if cells.notna().any(axis=None) else {}),
        feature_names=[f if holders[f] == 1 else f"{f} ({p})" for p, f in columns],
        instance_names=[*effects.index],
    )


def _bases(metrics: Metrics, scored: pd.DataFrame, effects: pd.DataFrame) -> Any:
    """Return what each row's effects leave of its log-odds or amount."""
    if "base" in scored:
        return (scored["base"] + scored["other"]).to_numpy()
    values = predictions.shown(metrics, scored)["value"].to_numpy()
    return (logit(values) if metrics["classes"] else values) - np.nansum(effects, 1)


def _as_numbers(cells: pd.Series) -> pd.Series:
    """SHAP places categories by a number, and labels them with `display_data`."""
    if cells.dtype.kind == "f":
        return cells
    return pd.Series(pd.factorize(cells, sort=True)[0], cells.index).replace(-1, np.nan)
