"""What every result can do in Python."""

from collections import Counter
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.io.tables.ids import canonical
from mivfl_flwr.report import reasons

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Views:
    """Ways to look at `predictions` and `explanations`."""

    predictions: pd.DataFrame
    explanations: pd.DataFrame
    metrics: dict[str, Any]

    def ranking(self) -> pd.DataFrame:
        """Return each column's `share` of all importance, and of the `rows` that name it."""
        return reasons.ranking(self.explanations)

    def plot(self, id: object = None) -> "Figure":
        """Draw the leading columns, or the reasons of one ID."""
        from mivfl_flwr.report import plots

        if id is None:
            return plots.columns(self.metrics, self.explanations)
        wanted = canonical(str(id), loose=self.metrics["loose_ids"])
        lines = self.predictions[self.predictions["id"] == wanted]
        if lines["prediction"].isna().all():
            raise MIVFLError(f"ID {id!r} is not among the rows that were scored.")
        own = self.explanations[self.explanations["id"] == lines["id"].iloc[0]]
        return plots.row(self.metrics, lines[:1], own)

    def to_shap(self) -> Any:
        """Return the effects as a `shap.Explanation`, with zero where a column is no reason.

        They are not Shapley values and do not add up to the prediction, so the base is zero.
        """
        try:
            import shap
        except ImportError:
            raise MIVFLError("This needs the package shap: pip install shap.") from None
        scored = self.predictions["id"][self.predictions["prediction"].notna()]
        effects = reasons.matrix(self.explanations, "effect").reindex(scored, fill_value=0)
        columns: list[Any] = effects.columns.tolist()
        holders = Counter(feature for _, feature in columns)
        return shap.Explanation(
            effects.to_numpy(),
            base_values=np.zeros(len(effects)),
            feature_names=[f if holders[f] == 1 else f"{f} ({p})" for p, f in columns],
            instance_names=[*effects.index],
        )
