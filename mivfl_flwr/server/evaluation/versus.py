"""Two finished runs, side by side on the rows that both scored."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mivfl_flwr.config.files import LABELS, FileOptions
from mivfl_flwr.config.settings import Settings
from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.io.results import FILES, Results
from mivfl_flwr.io.sources import Source
from mivfl_flwr.io.tables.writing import read_csv
from mivfl_flwr.report.wording import with_gini
from mivfl_flwr.server.evaluation.evidence import Metrics
from mivfl_flwr.server.evaluation.scoring import Bootstrap
from mivfl_flwr.server.labels.labels import outcomes
from mivfl_flwr.server.labels.target import Target

SIDES = ("first", "second")
LEAST = 1e-30  # a probability that was written as zero


@dataclass(frozen=True)
class FinishedRun:
    folder: Path
    results: Results
    scored: pd.DataFrame  # its predictions, by ID

    @classmethod
    def read(cls, folder: Path) -> Self:
        results = Results.read(folder)
        if results.predictions.empty:
            raise MIVFLError(f"{folder} has no predictions to compare.")
        return cls(folder, results, results.predictions.dropna(subset="prediction").set_index("id"))

    @property
    def name(self) -> str:
        """What a page may call it, which is not by its path."""
        return self.folder.resolve().name

    @property
    def target(self) -> Target:
        found = self.results.metrics
        return Target(
            name=found["target"],
            task=found["task"],
            classes=found["classes"],
            positive=found["positive_class"],
        )

    def logits(self, ids: pd.Index) -> NDArray[Any]:
        """Return what `scoring` takes, from the probabilities or amounts: (n, C)."""
        target, rows = self.target, self.scored.loc[ids]
        if target.task == "regression":
            return rows[["prediction"]].to_numpy(float)
        logs = np.log(rows[[f"p_{name}" for name in target.classes]].to_numpy(float).clip(LEAST))
        if target.task == "binary":
            return np.asarray(logs @ [[1 if c == target.positive else -1] for c in target.classes])
        return np.asarray(logs)

    def outcomes(self) -> pd.DataFrame | None:
        if not (path := self.folder / FILES["outcomes"]).exists():
            return None
        amounts = {"outcome": float} if self.target.task == "regression" else {}
        return read_csv(path, {"weight": float} | amounts).set_index("id")


def compare(
    first: FinishedRun, second: FinishedRun, labels: Source | None = None
) -> tuple[Metrics, pd.DataFrame]:
    """Return the figures, as second less first, and the rows whose decision changes."""
    runs, target = (first, second), first.target
    if second.target.model_copy(update={"name": target.name}) != target:
        raise MIVFLError(
            f"{first.folder} and {second.folder} differ in their task, classes or positive class, "
            "so their predictions cannot be compared."
        )
    ids, warnings = first.scored.index.intersection(second.scored.index, sort=False), []
    for run, other in (runs, runs[::-1]):
        learnt = _learnt_by(other, run)
        ids = ids if learnt is None else ids.difference(learnt, sort=False)
        warnings += _overlap(run, other, learnt)
    if ids.empty:
        raise MIVFLError(
            f"{first.folder} and {second.folder} share no row that is new to both. Train them with "
            f"the same split, or let `mivfl explain` score the same new rows. {' '.join(warnings)}"
        )
    known = _saved_outcomes(runs, ids) if labels is None else _given_outcomes(first, labels, ids)
    if known.empty:
        raise MIVFLError(f"None of the {len(ids):,} rows that both runs scored has a label.")
    if len({run.results.metrics.get("toward") for run in runs}) > 1:
        warnings.append("The runs' reasons were not asked for toward the same outcome.")
    decisions, changes = _decisions(runs, ids, known["outcome"])
    found = {
        side: {"folder": str(run.folder), "name": run.name, "model": run.results.metrics["model"]}
        for side, run in zip(SIDES, runs, strict=True)
    }
    return found | {
        "rows": {"shared": len(ids), "labelled": len(known)},
        "scores": _scores(runs, known),
        "decisions": decisions,
        "reasons": _agreement(runs, ids),
        "warnings": warnings,
    }, changes


def _learnt_by(run: FinishedRun, other: FinishedRun) -> pd.Index | None:
    """Return the IDs that a run's model learnt from. Only the folder of its training has them."""
    for results in (run.results, other.results):
        if results.split is not None and results.metrics["model"] == run.results.metrics["model"]:
            return results.split.query("split != 'test'").set_index("id").index
    return None


def _overlap(run: FinishedRun, other: FinishedRun, learnt: pd.Index | None) -> list[str]:
    """Say so if one run scored rows that the other's model has learnt from."""
    if learnt is None:
        text = f"{other.name} does not list the rows that its model learnt from"
        return [f"{text}. Any among those compared would flatter it."]
    count = int(run.scored.index.isin(learnt).sum())
    text = (
        f"{count:,} of the {len(run.scored):,} rows that {run.name} scored were in the "
        f"training of {other.name}. They are left out."
    )
    return [text] if count else []


def _saved_outcomes(runs: tuple[FinishedRun, ...], ids: pd.Index) -> pd.DataFrame:
    saved = [table.reindex(ids) for run in runs if (table := run.outcomes()) is not None]
    if not saved:
        raise MIVFLError("Neither run has an outcomes.csv. Give the label file with --labels.")
    if differing := int((saved[0]["outcome"] != saved[-1]["outcome"]).sum()):
        raise MIVFLError(
            f"The runs had different labels for {differing:,} of the rows that they share. "
            "Give the right ones with --labels."
        )
    return next((table for table in saved if "weight" in table), saved[0])


def _given_outcomes(run: FinishedRun, labels: Source, ids: pd.Index) -> pd.DataFrame:
    """Read a label file as the run read its own."""
    metrics, target = run.results.metrics, run.target
    file = FileOptions.of(metrics["options"].get(LABELS, {}))
    settings = Settings(weights=metrics.get("settings", {}).get("weights"))
    later = outcomes(labels, target.name, target, file, settings)
    known = pd.DataFrame({"outcome": [later.labels.get(id_) for id_ in ids]}, ids).dropna()
    weights = later.extras.weights([*known.index])
    return known if weights is None else known.assign(weight=weights)


def _scores(runs: tuple[FinishedRun, ...], known: pd.DataFrame) -> Metrics:
    target = runs[0].target
    truth = known["outcome"].to_numpy(float if target.task == "regression" else object)
    weights = known["weight"].to_numpy() if "weight" in known else None
    first, second = (Bootstrap(target, run.logits(known.index), truth, weights) for run in runs)
    for scored in (first, second) if "auroc" in first.scores else ():
        scored.draws["gini"] = 2 * scored.draws["auroc"] - 1
        scored.scores = dict(with_gini(scored.scores))
    return {
        name: {"first": first.scores[name], "second": second.scores[name]}
        | dict(zip(("difference", "interval"), second.less(first, name), strict=True))
        for name in first.scores
    }


def _decisions(
    runs: tuple[FinishedRun, ...], ids: pd.Index, truth: pd.Series
) -> tuple[Metrics | None, pd.DataFrame]:
    """Compare the flags if both runs have a cut-off, and else the predicted classes."""
    if runs[0].target.task == "regression":
        return None, pd.DataFrame()
    by = "flagged" if all("flagged" in run.scored for run in runs) else "prediction"
    sides = {side: run.scored.loc[ids, by] for side, run in zip(SIDES, runs, strict=True)}
    table = pd.DataFrame(sides).assign(outcome=truth)
    if by == "flagged":
        for side in SIDES:
            table[side] = np.where(table[side], "flagged", "passed")
    changes = table[table["first"] != table["second"]].reset_index()
    moves = changes.value_counts([*SIDES]).rename("rows").reset_index().to_dict("records")
    return {"by": by, "changed": len(changes), "moves": moves}, changes


def _agreement(runs: tuple[FinishedRun, ...], ids: pd.Index) -> Metrics | None:
    """Say what share of a row's reasons both give, and how often they give the same one first."""
    k = min(run.results.metrics["k"] for run in runs)
    first, second = (
        table[table["id"].isin(ids) & (table["rank"] <= k)]
        for table in (run.results.explanations for run in runs)
    )
    if first.empty or second.empty:
        return None
    common = first.merge(second, on=["id", "party", "feature"])
    leading = (common["rank_x"] == 1) & (common["rank_y"] == 1)
    return {
        "k": k,
        "in_common": 2 * len(common) / (len(first) + len(second)),
        "same_first": int(leading.sum()) / len({*first["id"], *second["id"]}),
    }
