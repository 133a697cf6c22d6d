"""Every row of a run, packed for the page's script: inside the page, or in files beside it."""

import math
from bisect import bisect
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
    learnt = split.loc[split["split"] != "test", "id"]
    tables, index = _reasons(results)
    tables = {name: own.assign(id=_places(own["id"], rows["id"])) for name, own in tables.items()}
    index["run"] = _stamp(results)
    beside, size = folder / folders.REPORT_ROWS, len(rows) + len(learnt) + len(tables["reasons"])
    for stale in beside.glob("*.js"):
        stale.unlink()
    if size <= MOST_INSIDE:
        return index | {"starts": [], "part": _json(_part(rows, learnt, tables))}
    starts, files = _dealt([*rows["id"].tolist(), *learnt.tolist()], math.ceil(size / IN_A_FILE))
    places = {name: files[table["id"]] for name, table in tables.items()}
    for number in range(len(starts)):
        own = {name: table[places[name] == number] for name, table in tables.items()}
        scored, others = np.split(files == number, [len(rows)])
        part = _part(rows[scored], learnt[others], own)
        script = f"receive({_json(index['run'])}, {number}, {_json(part)});\n"
        write_atomically(beside / f"{number}.js", script.encode())
    return index | {"starts": starts, "part": "null"}


def _dealt(ids: list[str], files: int) -> tuple[list[str], NDArray[np.int16]]:
    """Return each file's first ID, and each ID's file. Letter case has no part in either."""
    keys = [id_.lower().encode("utf-16-be") for id_ in ids]  # a script compares these code units
    starts = sorted(keys)[:: math.ceil(len(ids) / files)]
    numbers = np.fromiter((bisect(starts, key) - 1 for key in keys), np.int16)
    return [start.decode("utf-16-be") for start in starts], numbers


def _stamp(results: Results) -> str:
    """Tell this run's files from another's."""
    return f"{results.metrics['model']} {results.metrics.get('finished')}"


def _rows(results: Results) -> pd.DataFrame:
    lines = results.predictions
    rows = predictions.shown(results.metrics, lines).join(lines.filter(["id", "base", "other"]))
    if "flagged" in lines:
        rows["flagged"] = lines["flagged"].fillna(False).astype(int)
    if "score" in lines:
        rows["score"] = pd.to_numeric(lines["score"], errors="coerce").astype(float)
    rows["status"] = lines["status"].replace("ok", "")
    return rows.apply(_rounded)


def _reasons(results: Results) -> tuple[dict[str, pd.DataFrame], dict[str, Any]]:
    """Return the reasons and the notices with numbers for columns and texts, and those lists."""
    given, cited = results.explanations, reasons.notices(results)
    both = pd.concat([given, cited], join="inner", ignore_index=True)
    places = both.groupby(reasons.KEY, sort=False).ngroup()
    lines = both[["id"]].assign(column=places, effect=_rounded(both["effect"], DIGITS - 2))
    numbers, texts = pd.factorize(cited["text"])
    tables = {"reasons": lines[: len(given)], "notices": lines[len(given) :].assign(text=numbers)}
    columns = both.loc[~places.duplicated(), reasons.KEY].to_numpy().tolist()
    return tables, {"columns": columns, "texts": texts.tolist()}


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
