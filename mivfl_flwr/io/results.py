"""The tables and metrics that a run ends with."""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, cast

import pandas as pd

from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.io import folders
from mivfl_flwr.io.tables.writing import read_csv, write_csv
from mivfl_flwr.notes import Note

FILES = {
    "predictions": "predictions.csv",
    "explanations": "explanations.csv",
    "selected_predictions": "predictions-selected.csv",
    "split": "split.csv",
    "overlaps": "overlaps.csv",
    "columns": "columns.csv",
    "drift": "drift.csv",
    "notices": "notices.csv",
    "outcomes": "outcomes.csv",
    "changes": "changes.csv",
}
BY_ID = ("predictions", "explanations", "selected_predictions", "notices")  # which come in parts
FLAGS = {"true": True, "false": False}


@dataclass(frozen=True)
class Results:
    """What a job found. Only training has a split, and a dry run has only columns and overlaps."""

    metrics: dict[str, Any]
    predictions: pd.DataFrame = field(default_factory=pd.DataFrame)
    explanations: pd.DataFrame = field(default_factory=pd.DataFrame)
    selected_predictions: pd.DataFrame | None = None
    split: pd.DataFrame | None = None
    overlaps: pd.DataFrame | None = None
    columns: pd.DataFrame | None = None
    drift: pd.DataFrame | None = None
    notices: pd.DataFrame | None = None
    outcomes: pd.DataFrame | None = None
    changes: pd.DataFrame | None = None

    @classmethod
    def read(
        cls, run: Path, only: Collection[str] | None = None, lines: int | None = None
    ) -> "Results":
        """Read a folder's main tables. `only` keeps some IDs, and `lines` the first."""
        metrics = read_metrics(run)
        if metrics["action"] == "what-if":
            raise MIVFLError(f"{run} is from `what-if`. Its result is its changes.csv.")
        numbers = {"rank": int, "importance": float, "effect": float, "missing": float}
        numbers |= dict.fromkeys(
            ("base", "other", "score", "missing_in_training", "unseen", "stability"), float
        )
        numbers |= {f"p_{name}": float for name in metrics["classes"]} or {"prediction": float}
        tables, written = {}, metrics.get("lines", {})
        if metrics["action"] != "dry-run":
            for name in ("predictions", "explanations"):
                tables[name] = read_csv(run / FILES[name], numbers, only, lines, written.get(name))
            predicted = tables["predictions"]["prediction"]
            tables["predictions"]["prediction"] = predicted.mask(predicted == "")
            if "flagged" in (table := tables["predictions"]):
                table["flagged"] = table["flagged"].map(FLAGS).astype("boolean")
                tables["notices"] = read_csv(run / FILES["notices"], numbers, only, lines)
        if metrics["action"] == "train":
            tables["split"] = read_csv(run / FILES["split"], {}, only, lines)
        if (run / FILES["drift"]).exists():
            tables["drift"] = read_csv(run / FILES["drift"], numbers)
        if (run / FILES["columns"]).exists():
            tables["columns"] = read_csv(run / FILES["columns"], numbers)
            overlaps = tables["overlaps"] = read_csv(run / FILES["overlaps"], {"group": int})
            overlaps["kept"] = overlaps["kept"] == "True"
        return cls(metrics, **tables)

    @classmethod
    def joined(cls, parts: Sequence["Results"]) -> "Results":
        """Put the lines of a batch's parts end to end. All else is the last part's."""
        last: Any = parts[-1]
        names = [name for name in BY_ID if getattr(last, name) is not None and len(parts) > 1]
        tables = {n: pd.concat([getattr(p, n) for p in parts], ignore_index=True) for n in names}
        return cast(Results, replace(last, **tables))

    def write(self, folder: Path, before: Mapping[str, int] | None = None) -> dict[str, int]:
        """Write one file for each table, and the metrics as JSON. Return the counts of lines.

        Given the counts of the parts `before`, this is a further part, whose lines follow theirs.
        """
        for name, file in FILES.items():
            if (table := getattr(self, name)) is not None and len(table.columns):
                if "flagged" in table:
                    table = table.assign(flagged=table["flagged"].astype("string").str.lower())
                write_csv(table, folder / file, append=bool(before) and name in BY_ID)
        # By these counts, a file that was cut between two lines is told from a whole one.
        lines = {name: len(getattr(self, name)) + (before or {}).get(name, 0) for name in BY_ID[:2]}
        text = json.dumps(self.metrics | {"lines": lines}, indent=2, allow_nan=False) + "\n"
        if self.metrics["action"] != "train":
            (folder / "summary.json").write_text(text)
        if "test" in self.metrics:
            (folder / "metrics.json").write_text(text)
        return lines


def read_metrics(run: Path) -> dict[str, Any]:
    """Read a folder's metrics.json, or else its summary.json."""
    folders.recover(run)
    path = next((p for n in ("metrics", "summary") if (p := run / f"{n}.json").exists()), None)
    if path is None:
        raise MIVFLError(f"{run} holds no metrics.json. Name a folder that a run wrote.")
    try:
        metrics = dict(json.loads(path.read_text("utf-8")))
        _ = metrics["action"], metrics["classes"]
        metrics.setdefault("note_details", [Note.parse(n).model_dump() for n in metrics["notes"]])
    except (OSError, ValueError, TypeError, LookupError):
        raise MIVFLError(f"{path} is damaged, or is not from a run.") from None
    return metrics


def read_json(path: Path) -> dict[str, Any]:
    """Read what `audit` or `compare` adds to a run. It is empty if there is no such file."""
    try:
        return dict(json.loads(path.read_text("utf-8"))) if path.exists() else {}
    except (OSError, ValueError, TypeError):
        raise MIVFLError(f"{path} is damaged. Restore it, or run again.") from None
