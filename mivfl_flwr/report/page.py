"""report.html: one page that needs no network."""

import base64
from pathlib import Path
from typing import Any

import pandas as pd

from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.io.results import Results, read_json
from mivfl_flwr.io.storage import write_atomically
from mivfl_flwr.io.tables.writing import read_csv
from mivfl_flwr.notes import CHANGES
from mivfl_flwr.report import disclosure, predictions, reasons, record, verdict, wording
from mivfl_flwr.report.charts import Chart
from mivfl_flwr.report.lookup import Lookup
from mivfl_flwr.report.overlays import Overlays
from mivfl_flwr.report.rendering import render

MOST_COLUMNS = 500
HEAT_ROWS, HEAT_COLUMNS = 50, 30
ISI_READINGS = ("importance", "impact", "adaptability")


def write_report(results: Results, folder: Path, overlays: Overlays | None = None) -> None:
    """Write the page, with whatever `mivfl audit` or `mivfl compare` left in the folder."""
    (page := Page(folder)).add(results)
    page.write(results, overlays)


class Page:
    """Of each part of a batch it keeps only totals and a few rows."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._lookup, self._scored = folder, Lookup(folder), 0
        self._columns: list[pd.DataFrame] = []
        self._parties: list[pd.DataFrame] = []
        self._samples: list[tuple[pd.DataFrame, pd.DataFrame]] = []

    def add(self, part: Results) -> None:
        self._scored += part.predictions["prediction"].count()
        self._columns.append(reasons.by_column(part.explanations))
        self._parties.append(reasons.by_party(part.explanations))
        self._samples.append(reasons.sample(part.predictions, part.explanations, HEAT_ROWS))
        self._lookup.add(part)

    def write(self, results: Results, overlays: Overlays | None = None) -> None:
        metrics, lines, folder = results.metrics, results.predictions, self._folder
        ranking = reasons.ranked(self._columns, self._scored)
        audit = disclosure.read_audit(folder, metrics)
        stand_ins = reasons.stand_ins(results.overlaps)
        predicted, explained = (
            pd.concat(own, ignore_index=True) for own in zip(*self._samples, strict=True)
        )
        heat = None
        if len(explained):
            heat = reasons.heat(predicted, explained, HEAT_ROWS, HEAT_COLUMNS)
        page = render(
            "page",
            metrics=metrics,
            evidence=metrics.get("evidence") or {},
            warnings=verdict.warnings(metrics, audit),
            measure="share" if ranking["effect"].hasnans else "effect",
            parties=reasons.ranked(self._parties, self._scored).to_dict("records"),
            colours=reasons.colours([*metrics["parties"], *metrics["away"]]),
            ranking=ranking.head(MOST_COLUMNS).to_dict("records"),
            unranked=max(0, len(ranking) - MOST_COLUMNS),
            unnamed=_unnamed(results.columns, ranking, stand_ins),
            stand_ins=stand_ins,
            heat=heat,
            overlays=overlays,
            said=predictions.in_words(metrics, lines[lines["id"].isin(overlays)])
            if overlays
            else {},
            grids=reasons.grids(ranking, results.columns),
            charts=_charts(metrics),
            drift=_drift(results),
            audit=audit,
            disclosure=disclosure,
            record=record,
            comparison=_comparison(folder),
            lookup=self._lookup,
        )
        write_atomically(folder / "report.html", page.encode())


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
    if roc := evidence.get("roc"):
        rates = zip(roc["false_positive_rate"], roc["true_positive_rate"], strict=True)
        charts["roc"] = Chart.of({"the model": [(0, 0), *rates], "chance": [(0, 0), (1, 1)]})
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


def _drift(results: Results) -> list[dict[Any, Any]]:
    """List the columns that drew a warning, and then the least stable."""
    if (table := results.drift) is None or table.empty:
        return []
    notes = results.metrics["note_details"]
    warned = [(note["party"], note["column"]) for note in notes if note["kind"] in CHANGES]
    table = table.assign(warned=pd.MultiIndex.from_frame(table[reasons.KEY]).isin(warned))
    table = table.sort_values(["warned", "stability"], ascending=False).head(MOST_COLUMNS)
    return table.astype(object).where(table.notna(), None).to_dict("records")


def _comparison(folder: Path) -> dict[str, Any] | None:
    if not (found := read_json(folder / "comparison.json")):
        return None
    try:
        pictures = {name: (folder / f"isi-{name}.png").read_bytes() for name in ISI_READINGS}
    except OSError:
        raise MIVFLError(f"The comparison in {folder} lacks a picture.") from None
    rankings = read_csv(folder / "rankings.csv", {"mivfl": float, "isi": float})
    return found | {
        "pictures": {name: base64.b64encode(png).decode() for name, png in pictures.items()},
        "rankings": rankings.head(HEAT_COLUMNS).to_dict("records"),
    }
