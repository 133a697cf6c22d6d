"""Every row of a run, packed for the page's script: inside the page, or in files beside it."""

import math
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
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


class Lookup:
    """A file holds a stretch of rows. The script loads those whose range has the typed ID."""

    def __init__(self, folder: Path) -> None:
        self._beside = folder / folders.REPORT_ROWS
        self.inside = ""  # the JSON of the rows in the page itself
        self.files: list[dict[str, Any]] = []
        for stale in self._beside.glob("*.js"):
            stale.unlink()

    def add(self, results: Results) -> None:
        rows, model = _rows(results).reset_index(drop=True), results.metrics["model"]
        split = (
            results.split if results.split is not None else pd.DataFrame(columns=["id", "split"])
        )
        learnt = split.loc[split["split"] != "test", "id"].tolist()
        tables, names = _reasons(results, rows["id"])
        size = len(rows) + len(tables["reasons"])
        if size + len(learnt) <= MOST_INSIDE and not (self.inside or self.files):
            self.inside = _json(names | _part(rows, learnt, tables))
            return
        step = max(1, IN_A_FILE * len(rows) // max(1, size))
        for start in range(0, len(rows), step):
            self._write(model, names | _part(rows[start : start + step], [], tables))
        for start in range(0, len(learnt), IN_A_FILE):
            self._write(model, names | _part(rows[:0], learnt[start : start + IN_A_FILE], tables))

    def _write(self, model: str, part: dict[str, Any]) -> None:
        """By its stamp, a file is told from another run's. A script compares text as UTF-16."""
        keys = [id_.lower().encode("utf-16-be") for id_ in part["rows"]["id"] + part["learnt"]]
        low, high = (key.decode("utf-16-be") for key in (min(keys), max(keys)))
        stamp = f"{model} {zlib.crc32(content := _json(part).encode())}"
        script = b"receive(%b, %b);\n" % (_json(stamp).encode(), content)
        write_atomically(self._beside / f"{len(self.files)}.js", script)
        self.files.append({"low": low, "high": high, "stamp": stamp})


def _rows(results: Results) -> pd.DataFrame:
    lines = results.predictions
    rows = predictions.shown(results.metrics, lines).join(lines.filter(["id", "base", "other"]))
    if "flagged" in lines:
        rows["flagged"] = lines["flagged"].fillna(False).astype(int)
    if "score" in lines:
        rows["score"] = pd.to_numeric(lines["score"], errors="coerce").astype(float)
    rows["status"] = lines["status"].replace("ok", "")
    return rows.apply(_rounded)


def _reasons(results: Results, ids: pd.Series) -> tuple[dict[str, pd.DataFrame], dict[str, Any]]:
    """Return the reasons and the notices with numbers for IDs, columns and texts, and the names."""
    given, cited = results.explanations, reasons.notices(results)
    both = pd.concat([given, cited], join="inner", ignore_index=True)
    places = both.groupby(reasons.KEY, sort=False).ngroup()
    owners = compute.index_in(*(pa.array(own, pa.large_string()) for own in (both["id"], ids)))
    effects = _rounded(both["effect"], DIGITS - 2)
    lines = pd.DataFrame({"id": np.asarray(owners), "column": places, "effect": effects})
    numbers, texts = pd.factorize(cited["text"])
    tables = {"reasons": lines[: len(given)], "notices": lines[len(given) :].assign(text=numbers)}
    columns = both.loc[~places.duplicated(), reasons.KEY].to_numpy().tolist()
    tables = {name: own.sort_values("id", kind="stable") for name, own in tables.items()}
    return tables, {"columns": columns, "texts": texts.tolist()}


def _rounded(column: pd.Series, digits: int = DIGITS) -> pd.Series:
    if column.dtype.kind != "f" or not (largest := column.abs().max()) > 0:
        return column
    # In two steps, so that a number rounds alike before and after it is written to a file.
    return pd.Series(as_written(column.to_numpy()), column.index).round(
        max(0, digits - math.ceil(math.log10(largest)))
    )


def _part(rows: pd.DataFrame, learnt: list[str], tables: dict[str, pd.DataFrame]) -> dict[str, Any]:
    """A row's reasons and notices follow each other, so only their count is kept with it."""
    part = {"rows": _lists(rows), "learnt": learnt}
    for name, table in tables.items():
        edges = table["id"].searchsorted(np.append(rows.index, rows.index[-1:] + 1))
        lines = table[edges[0] : edges[-1]] if len(rows) else table[:0]
        part[name] = {"counts": np.diff(edges).tolist(), "lines": _lists(lines.drop(columns="id"))}
    return part


def _lists(table: pd.DataFrame) -> dict[str, list[Any]]:
    return {name: table[name].tolist() for name in table.columns}


def _json(value: object) -> str:
    """Write a literal for a script, in which NaN is allowed and no text can end the element."""
    return to_json(value, ensure_ascii=True).decode().replace("<", "\\u003c")
