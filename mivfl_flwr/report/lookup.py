"""Every row of a run, packed for the page's script: inside the page, or in files beside it."""

import json
import math
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mivfl_flwr.io import folders
from mivfl_flwr.io.results import Results
from mivfl_flwr.io.storage import write_atomically
from mivfl_flwr.report import predictions, reasons

MOST_INSIDE = 1_000_000  # IDs and reasons together, which take about 15 MB
IN_A_FILE = 100_000
DIGITS = 7  # of the largest number in a column

Part = dict[str, Any]
"""Tables as lists by column: `rows`, `reasons` and `notices`; and the IDs that were `learnt`."""


def write(results: Results, folder: Path) -> dict[str, Any]:
    """Return what the page holds. If that is not every row, write the files that hold them."""
    rows = _rows(results)
    split = results.split if results.split is not None else pd.DataFrame(columns=["id", "split"])
    learnt = split.loc[split["split"] != "test", ["id"]]
    lines, columns = _reasons(results.explanations)
    notices = (
        results.notices if results.notices is not None else pd.DataFrame(columns=["id", "text"])
    )
    numbers, texts = pd.factorize(notices["text"])
    tables = {
        "rows": rows,
        "learnt": learnt,
        "reasons": lines,
        "notices": notices[["id"]].assign(text=numbers),
    }
    index = {"run": _stamp(results), "columns": columns, "texts": texts.tolist()}
    beside, size = folder / folders.REPORT_ROWS, len(rows) + len(learnt) + len(lines)
    for stale in beside.glob("*.js"):
        stale.unlink()
    if size <= MOST_INSIDE:
        return index | {"starts": [], "part": _json(_part(tables))}
    # A script compares text by its UTF-16 code units.
    ids = sorted([*rows["id"], *learnt["id"]], key=lambda id_: id_.encode("utf-16-be"))
    step = math.ceil(len(ids) * IN_A_FILE / size)
    files = pd.Series(np.arange(len(ids)) // step, pd.Index(ids)).groupby(level=0).first()
    places = {name: table["id"].map(files).to_numpy() for name, table in tables.items()}
    for number in range(files.max() + 1):
        part = _part({name: table[places[name] == number] for name, table in tables.items()})
        script = f"receive({_json(index['run'])}, {number}, {_json(part)});\n"
        write_atomically(beside / f"{number}.js", script.encode())
    return index | {"starts": ids[::step], "part": "null"}


def _stamp(results: Results) -> str:
    """Tell this run's files from another's."""
    return f"{results.metrics['model']} {results.metrics.get('finished')}"


def _rows(results: Results) -> pd.DataFrame:
    lines = results.predictions
    rows = predictions.shown(results.metrics, lines).join(lines.filter(["id", "base", "other"]))
    if "flagged" in lines:
        rows["flagged"] = lines["flagged"].fillna(False).astype(int)
    rows["status"] = lines["status"].replace("ok", "")
    return rows.apply(_rounded)


def _reasons(explanations: pd.DataFrame) -> tuple[pd.DataFrame, list[list[str]]]:
    """Return the reasons with a number for each column, and the columns."""
    lines = explanations[["id"]].assign(
        column=explanations.groupby(reasons.KEY, sort=False).ngroup(),
        importance=(1000 * explanations["importance"]).round().astype(int),
        effect=_rounded(explanations["effect"], DIGITS - 2),
    )
    return lines, explanations[reasons.KEY].drop_duplicates().to_numpy().tolist()


def _rounded(column: pd.Series, digits: int = DIGITS) -> pd.Series:
    if column.dtype.kind != "f" or not (largest := column.abs().max()) > 0:
        return column
    return column.round(max(0, digits - math.ceil(math.log10(largest))))


def _part(tables: dict[str, pd.DataFrame]) -> Part:
    """A row's reasons and notices follow each other, so only their count is kept with it."""
    ids = pd.Index(tables["rows"]["id"])
    part = {"rows": _lists(tables["rows"]), "learnt": tables["learnt"]["id"].tolist()}
    for name in ("reasons", "notices"):
        owners = ids.get_indexer(pd.Index(tables[name]["id"]))
        counts = np.bincount(owners, minlength=len(ids)).tolist()
        lines = tables[name].drop(columns="id").iloc[np.argsort(owners, kind="stable")]
        part[name] = {"counts": counts, "lines": _lists(lines)}
    return part


def _lists(table: pd.DataFrame) -> dict[str, list[Any]]:
    return {name: table[name].tolist() for name in table.columns}


def _json(value: object) -> str:
    """Write a literal for a script, in which NaN is allowed and no text can end the element."""
    return json.dumps(value, separators=(",", ":")).replace("<", "\\u003c")
