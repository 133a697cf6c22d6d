"""Deal one table's columns out to parties, to try the product on pooled data."""

from typing import Any

import numpy as np
import pandas as pd

from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.io.tables.cells import Cells
from mivfl_flwr.io.tables.columns import ColumnReader
from mivfl_flwr.io.tables.table import Table
from mivfl_flwr.seeds import generator

DEMO_TARGET = "diagnosis"
DEMO_SETTINGS: dict[str, Any] = {"method": "fast", "k": 5}  # bundled data has nothing to hide


def partition(
    table: Table,
    target: str,
    parties: int,
    *,
    id_column: str | None = None,
    overlap: int = 0,
    seed: int = 0,
) -> tuple[pd.DataFrame, list[pd.DataFrame]]:
    """Return the label table and a table for each party, in its own row order.

    Columns are dealt at random. `overlap` of them go to every party. Without an
    `id_column`, a column called `id` is used, or added if there is none.
    """
    target = table.find(target, "Name the label column with --target.")
    key = table.key(id_column or ("id" if table.has("id") else None))
    if target in key:
        raise MIVFLError(f"{target!r} cannot be both the ID and the target.")
    dropped = [table.find(name, "It is named in --drop.") for name in table.reading.drop]
    features = [column for column in table.columns if column not in (*key, target, *dropped)]
    frame = pd.DataFrame({name: _portable(table, name) for name in (target, *features)})
    if key:
        table.ids(id_column or "id")
        frame[key] = np.column_stack([*map(table.cells, key)])
    else:
        key, frame["id"] = ["id"], np.arange(1, len(frame) + 1)
    if parties < 1 or overlap < 0 or parties + overlap > len(features):
        raise MIVFLError(
            f"Cannot deal {len(features)} feature column(s) to {parties} parties with "
            f"{overlap} shared: each party needs at least one column of its own."
        )
    random = generator(seed, "partition")
    shared, own = np.split(random.permutation(len(features)), [overlap])
    dealt = [sorted([*shared, *part]) for part in np.array_split(own, parties)]
    return frame[[*key, target]], [
        frame[[*key, *(features[i] for i in places)]].iloc[random.permutation(len(frame))]
        for places in dealt
    ]


def _portable(table: Table, name: str) -> Cells:
    """Write numbers plainly, since a column's new neighbours may not show its decimal mark."""
    column = ColumnReader(table, name)
    coded = name in map(table.find, table.reading.categorical)
    return column.plain_cells() if not coded and column.kind() == "numeric" else column.cells


def demo_tables(parties: int) -> tuple[pd.DataFrame, list[pd.DataFrame]]:
    """Partition scikit-learn's copy of Breast Cancer Wisconsin (Diagnostic).

    As in real federations, the parties share a column and each lacks a few rows.
    """
    from sklearn.datasets import load_breast_cancer

    data = load_breast_cancer(as_frame=True)
    table = Table.read(data.data.assign(**{DEMO_TARGET: data.target_names[data.target]}))
    labels, tables = partition(table, DEMO_TARGET, parties, overlap=1)
    return labels, [frame.iloc[4:] for frame in tables]
