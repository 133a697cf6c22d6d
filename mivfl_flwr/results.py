"""The tables and figures that a run ends with."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.tables.table import Table
from mivfl_flwr.tables.writing import write_csv


@dataclass(frozen=True)
class Results:
    """What training or explaining found. Only training has a split, overlaps and columns."""

    metrics: dict[str, Any]
    predictions: pd.DataFrame
    explanations: pd.DataFrame
    selected_predictions: pd.DataFrame | None = None
    split: pd.DataFrame | None = None
    overlaps: pd.DataFrame | None = None
    columns: pd.DataFrame | None = None

    @classmethod
    def read(cls, run: Path) -> "Results":
        """Read back the figures, predictions and explanations that training wrote."""
        try:
            metrics = json.loads((run / "metrics.json").read_text())
        except (OSError, ValueError):
            raise MIVFLError("The run's metrics.json is missing or damaged.") from None
        text = {"id", "party", "feature", *(["prediction"] if metrics["classes"] else [])}
        frames = (
            Table.read_output(run / f"{n}.csv").frame for n in ("predictions", "explanations")
        )
        predictions, explanations = (
            frame.astype(
                {c: str if c in text else int if c == "rank" else float for c in frame}
            ).reset_index(drop=True)
            for frame in frames
        )
        return cls(metrics, predictions, explanations)

    def write(self, folder: Path) -> None:
        """Write one file for each table, and the figures as JSON."""
        tables = {
            "predictions": self.predictions,
            "explanations": self.explanations,
            "predictions-selected": self.selected_predictions,
            "split": self.split,
            "overlaps": self.overlaps,
            "columns": self.columns,
        }
        for name, table in tables.items():
            if table is not None:
                write_csv(table, folder / f"{name}.csv")
        figures = folder / ("metrics.json" if "test" in self.metrics else "summary.json")
        figures.write_text(json.dumps(self.metrics, indent=2, allow_nan=False) + "\n")
