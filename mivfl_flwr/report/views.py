"""What every result can do in Python."""

from typing import TYPE_CHECKING, Any

import pandas as pd

from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.io.tables.ids import canonical
from mivfl_flwr.report import reasons, verdict

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Views:
    """Ways to look at `predictions` and `explanations`."""

    predictions: pd.DataFrame
    explanations: pd.DataFrame
    metrics: dict[str, Any]

    def ranking(self) -> pd.DataFrame:
        """Rank the columns by mean absolute `effect`, with their `share` of importance."""
        return reasons.ranking(self.predictions, self.explanations)

    def plot(self, id: object = None) -> "Figure":
        """Draw the leading columns, or the reasons of one ID."""
        from mivfl_flwr.report import plots

        if id is None:
            return plots.columns(self.metrics, self.ranking())
        wanted = canonical(str(id), loose=self.metrics["loose_ids"])
        lines = self.predictions[self.predictions["id"] == wanted]
        if lines["prediction"].isna().all():
            raise MIVFLError(f"ID {id!r} is not among the rows that were scored.")
        own = self.explanations[self.explanations["id"] == lines["id"].iloc[0]]
        return plots.row(self.metrics, lines[:1], own)

    def to_shap(self) -> Any:
        """Return the effects as a `shap.Explanation`, with zero where a column is no reason.

        A row's base value holds all that its reasons leave, so the two add up to its log-odds or
        amount. The cells are there if the tables were passed to `train` or `explain`.
        """
        from mivfl_flwr.report import shap_values

        return shap_values.explanation(
            self.metrics, self.predictions, self.explanations, self._cells
        )

    def _cells(self, party: str, ids: pd.Index, names: list[str]) -> pd.DataFrame:
        """Return those of a party's cells that are at hand. A server has none."""
        return pd.DataFrame(index=ids)

    def _findings(self) -> dict[str, str]:
        return verdict.findings(self.metrics, self.ranking(), {})

    def _repr_html_(self) -> str:
        from mivfl_flwr.report.rendering import render

        warnings = verdict.warnings(self.metrics, {})
        return render(
            "notebook", metrics=self.metrics, warnings=warnings, findings=self._findings()
        )
