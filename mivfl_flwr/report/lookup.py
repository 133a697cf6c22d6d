"""Every row of a run, packed for the page's script: inside the page, or in files beside it."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import compute
from pydantic_core import to_json

from mivfl_flwr.io import folders
from mivfl_flwr.io.results import Results
from mivfl_flwr.io.storage import write_atomically
from mivfl_flwr.io.tables.writing import as_written
from mivfl_flwr.report import predictions, reasons

MOST_INSIDE = 1_000_000  # IDs and reasons together, which take about 15 MB
IN_A_FILE = 100_000
DIGITS = 7  # of the largest number in a column

Part = dict[str, Any]
"""Tables as lists by column: `rows`, `reasons` and `notices`; and the IDs that were `learnt`."""


def write(results: Results, folder: Path) -> dict[str, Any]:
    """Return what the page holds. If that is not every row, write the files that hold them."""
    rows = _rows(results).reset_index(drop=True)
    split = results.split if results.split is not None else pd.DataFrame(columns=["id", "split"])
    learnt = split.loc[split["split"] != "test", ["id"]]
    lines, columns = _reasons(results.explanations)
    notices = (
        results.notices if results.notices is not None else pd.DataFrame(columns=["id", "text"])
    )
    numbers, texts = pd.factorize(notices["text"])
    tables = {"reasons": lines, "notices": notices[["id"]].assign(text=numbers)}
    tables = {name: own.assign(id=_places(own["id"], rows["id"])) for name, own in tables.items()}
    index = {"run": _stamp(results), "columns": columns, "texts": texts.tolist()}
    beside, size = folder / folders.REPORT_ROWS, len(rows) + len(learnt) + len(lines)
    for stale in beside.glob("*.js"):
        stale.unlink()
    if size <= MOST_INSIDE:
        return index | {"starts": [], "part": _json(_part(rows, learnt["id"], tables))}
    ids = [*rows["id"].tolist(), *learnt["id"].tolist()]
    keys = [id_.encode("utf-16-be") for id_ in ids]  # a script compares text by these code units
    order, step = (
        sorted(range(len(ids)), key=keys.__getitem__),
        math.ceil(len(ids) * IN_A_FILE / size),
    )
    files = np.empty(len(ids), np.int16)
    files[order] = np.arange(len(ids)) // step
    starts = [ids[place] for place in order[::step]]
    del ids, keys, order
    places = {name: files[table["id"]] for name, table in tables.items()}
    for number in range(len(starts)):
        own = {name: table[places[name] == number] for name, table in tables.items()}
        scored, others = np.split(files == number, [len(rows)])
        part = _part(rows[scored], learnt["id"][others], own)
        script = f"receive({_json(index['run'])}, {number}, {_json(part)});\n"
        write_atomically(beside / f"{number}.js", script.encode())
    return index | {"starts": starts, "part": "null"}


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
    # In two steps, so that a number rounds alike before and after it is written to a file.
    return pd.Series(as_written(column.to_numpy()), column.index).round(
        max(0, digits - math.ceil(math.log10(largest)))
    )


def _places(ids: pd.Series, among: pd.Series) -> NDArray[Any]:
    found = compute.index_in(pa.array(ids, pa.large_string()), pa.array(among, pa.large_string()))
    return np.asarray(found)


def _part(rows: pd.DataFrame, learnt: pd.Series, tables: dict[str, pd.DataFrame]) -> Part:
    """A row's reasons and notices follow each other, so only their count is kept with it."""
    part = {"rows": _lists(rows), "learnt": learnt.tolist()}
    for name, table in tables.items():
        owners = np.searchsorted(rows.index, table["id"])
        lines = table.drop(columns="id").iloc[np.argsort(owners, kind="stable")]
        counts = np.bincount(owners, minlength=len(rows)).tolist()
        part[name] = {"counts": counts, "lines": _lists(lines)}
    return part


def _lists(table: pd.DataFrame) -> dict[str, list[Any]]:
    return {name: table[name].tolist() for name in table.columns}


def _json(value: object) -> str:
    """Write a literal for a script, in which NaN is allowed and no text can end the element."""
    return to_json(value, ensure_ascii=True).decode().replace("<", "\\u003c")
