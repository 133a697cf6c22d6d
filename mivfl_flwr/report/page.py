"""report.html: one page that needs no other file and no network."""

import base64
import json
import math
from pathlib import Path
from typing import Any

import pandas as pd
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.io.results import Results
from mivfl_flwr.io.storage import write_atomically
from mivfl_flwr.io.tables.writing import read_csv
from mivfl_flwr.report import reasons, wording
from mivfl_flwr.report.charts import Chart
from mivfl_flwr.report.overlays import Overlays

MOST_ROWS, MOST_REASONS = 10_000, 100_000  # that the page can look up
MOST_COLUMNS = 500
HEAT_ROWS, HEAT_COLUMNS = 50, 30
ISI_READINGS = ("importance", "impact", "adaptability")

# The templates end in .md because a Flower app's bundle takes no .html, .css or .js.
_TEMPLATES = Environment(
    loader=FileSystemLoader(Path(__file__).with_name("templates")),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.globals |= {"wording": wording, "palette": reasons.PALETTE}
_TEMPLATES.filters |= {
    "number": wording.number,
    "span": wording.span,
    "percent": "{:.1%}".format,
    "counted": "{:,}".format,
}


def write_report(results: Results, folder: Path, overlays: Overlays | None = None) -> None:
    """Write the page, with ISI's readings if `mivfl compare` left them in the folder."""
    metrics, explanations = results.metrics, results.explanations
    ranking, stand_ins = reasons.ranking(explanations), reasons.stand_ins(results.overlaps)
    lookup, heat = _lookup(results), None
    if len(explanations):
        heat = reasons.heat(results.predictions, explanations, HEAT_ROWS, HEAT_COLUMNS)
    page = _TEMPLATES.get_template("page.html.md").render(
        metrics=metrics,
        evidence=metrics.get("evidence") or {},
        colours=reasons.colours([*metrics["parties"], *metrics["away"]]),
        ranking=ranking.head(MOST_COLUMNS).to_dict("records"),
        unranked=max(0, len(ranking) - MOST_COLUMNS),
        unnamed=_unnamed(results.columns, ranking, stand_ins),
        stand_ins=stand_ins,
        heat=heat,
        overlays=overlays,
        said=_said(results, [*(overlays or ())]),
        grids=reasons.grids(ranking, results.columns),
        charts=_charts(metrics),
        lookup=lookup,
        listed=len(results.predictions),
        comparison=_comparison(folder),
    )
    write_atomically(folder / "report.html", page.encode())


def _lookup(results: Results) -> dict[str, Any]:
    """Return the rows that the page can look up, with each column's name stored once."""
    metrics, predictions = results.metrics, results.predictions
    ids = reasons.spaced(predictions["id"], min(MOST_ROWS, MOST_REASONS // metrics["k"]))
    said, statuses = _said(results, [*ids]), predictions["status"][ids.index]
    rows: dict[str, list[Any]] = {
        id_: [id_, said.get(id_), status, []] for id_, status in zip(ids, statuses, strict=True)
    }
    own = results.explanations[results.explanations["id"].isin(ids)]
    columns: dict[tuple[str, str], int] = {}
    lines = (own[name].tolist() for name in ("id", "party", "feature", "importance", "effect"))
    for id_, party, feature, importance, effect in zip(*lines, strict=True):
        column = columns.setdefault((party, feature), len(columns))
        signed = None if math.isnan(effect) else float(f"{effect:.3g}")
        rows[id_][3].append([column, round(importance, 3), signed])
    return {"rows": [*rows.values()], "columns": [*columns]}


def _said(results: Results, ids: list[str]) -> dict[str, str]:
    """Put the predictions of those IDs that were scored into words."""
    table = results.predictions
    rows = table[table["id"].isin(ids) & table["prediction"].notna()].to_dict("records")
    return {row["id"]: wording.prediction(results.metrics, row) for row in rows}


def _unnamed(
    columns: pd.DataFrame | None, ranking: pd.DataFrame, stand_ins: dict[tuple[str, str], str]
) -> list[tuple[str, str]]:
    """List the table columns that were free to be a reason, and never were."""
    if columns is None:
        return []
    named = set(zip(ranking["party"], ranking["feature"], strict=True))
    offered = (
        (column["party"], column["group"] or column["feature"])
        for column in columns.to_dict("records")
        if column["type"] != "word" and (column["party"], column["feature"]) not in stand_ins
    )
    return [column for column in dict.fromkeys(offered) if column not in named]


def _charts(metrics: dict[str, Any]) -> dict[str, Chart]:
    evidence, charts = metrics.get("evidence") or {}, {}
    if calibration := evidence.get("calibration"):
        bands = [(band["predicted"], band["observed"]) for band in calibration["bands"]]
        ends = [(said, said) for said, _ in (bands[0], bands[-1])]
        charts["calibration"] = Chart.of({"the model": bands, "perfect": ends})
    if curve := evidence.get("k_curve"):
        points = [(point["k"], point["loss"]) for point in curve]
        charts["k"] = Chart.of({"the judge, from the top k": points}, counted=True)
    if losses := metrics.get("validation_loss"):
        names = {key: name.format(**metrics) for key, name in wording.PREDICTORS.items()}
        lines = {names.get(key, key): [*enumerate(line, 1)] for key, line in losses.items()}
        charts["training"] = Chart.of(lines, counted=True)
    return charts


def _comparison(folder: Path) -> dict[str, Any] | None:
    if not (path := folder / "comparison.json").exists():
        return None
    try:
        found = dict(json.loads(path.read_text("utf-8")))
        pictures = {name: (folder / f"isi-{name}.png").read_bytes() for name in ISI_READINGS}
    except (OSError, ValueError):
        raise MIVFLError(f"The comparison in {folder} is damaged, or lacks a picture.") from None
    rankings = read_csv(folder / "rankings.csv", {"mivfl": float, "isi": float})
    return found | {
        "pictures": {name: base64.b64encode(png).decode() for name, png in pictures.items()},
        "rankings": rankings.head(HEAT_COLUMNS).to_dict("records"),
    }
