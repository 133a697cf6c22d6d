"""The habits of pandas and scikit-learn: one row as a dict, and results in the caller's types."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import pandas as pd
from pandas.api.types import is_scalar

from mivfl_flwr.config.files import LABELS, FileOptions
from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.io.sources import Source
from mivfl_flwr.io.tables.cells import fold
from mivfl_flwr.io.tables.columns import ColumnReader
from mivfl_flwr.io.tables.ids import canonical
from mivfl_flwr.io.tables.table import Table
from mivfl_flwr.party.data.images import ImageData
from mivfl_flwr.party.data.opening import kind_of
from mivfl_flwr.server.labels.target import Target
from mivfl_flwr.server.model import ServerModel

Tables = Mapping[str, Source | pd.Series]

LABEL_TYPES = "(label types)"  # among a model's files, where no party can have this name
UNNAMED = "row"  # the ID of a single row that brings none


def as_tables(model: ServerModel, parties: Tables, ids: Sequence[object] | None) -> dict[str, Any]:
    """Make a table of each single row. One with no ID takes another's, or the one asked for."""
    rows: dict[str, Any] = {p: own for p, own in parties.items() if _is_row(model, str(p), own)}
    keys = {party: model.file(str(party)).id for party in rows}
    named = {party: _named(row, keys[party]) for party, row in rows.items()}
    asked = ids if ids and len(ids) == 1 else ()
    labels = (row.name for row in rows.values() if isinstance(row, pd.Series))
    id_ = next((id_ for id_ in (*named.values(), *asked, *labels) if id_ is not None), UNNAMED)
    tables = {party: pd.DataFrame([dict(row)]) for party, row in rows.items()}
    for party, key in keys.items():
        if key is not None and named[party] is None and "," not in key:
            tables[party][key] = pd.Series([id_])
    return {**parties, **tables}


def _named(row: Any, key: str | None) -> object:
    return next((cell for name, cell in row.items() if key and fold(str(name)) == fold(key)), None)


def _is_row(model: ServerModel, party: str, source: object) -> bool:
    """A mapping of arrays holds images, and a Series may be a party's only column."""
    if isinstance(source, Mapping):
        return all(map(is_scalar, source.values()))
    if not isinstance(source, pd.Series):
        return False
    file = model.file(party)
    if source.index.nlevels > 1 or (file.id and source.index.name == file.id):
        return False
    columns = [file.reading.text or model.columns[i].name for i in model.positions(party)]
    return {str(source.name)} != set(columns)


def own_ids(model: ServerModel, parties: Mapping[str, Any], scored: pd.Index) -> pd.Series:
    """Return the scored IDs, in the order of the first DataFrame and indexed as it spells them."""
    for party, table in parties.items():
        if not isinstance(table, pd.DataFrame | pd.Series):
            continue
        file, own = model.file(str(party)), pd.DataFrame(table)
        ids = Table.read(table, file.reading, file.id).ids(file.id, unique=False)
        if len(ids) == len(own):  # and so no line was skipped
            spelt = pd.Index(own[file.id]) if file.id in own else own.index
            first = pd.Series(ids, spelt if spelt.name == file.id or not file.id else ids)
            first = first[first.isin(scored)].drop_duplicates()
            rest = scored.difference(pd.Index(ids), sort=False)
            return pd.concat([first, rest.to_series()]) if len(rest) else first
    return scored.to_series()


def asked_ids(model: ServerModel, ids: list[Any]) -> pd.Series:
    """Return IDs as the model spells them, indexed as the caller does."""
    spelt = [canonical(str(id_), loose=model.loose_ids) for id_ in ids]
    return pd.Series(spelt, pd.Index(ids, name=model.file(LABELS).id), dtype=str)


def label_types(labels: Source, target: Target) -> dict[str, Any]:
    """Describe how a DataFrame holds its classes, in a form that a model can store."""
    if not isinstance(labels, pd.DataFrame | pd.Series) or not target.classes:
        return {}
    found = [own for name, own in pd.DataFrame(labels).items() if str(name) == target.name]
    if len(found) != 1:
        return {}
    values, dtype = {}, found[0].dtype
    for value in (
        found[0].value_counts(ascending=True).index.tolist()
    ):  # the commonest spelling wins
        with suppress(MIVFLError):  # a blank, or a class of rows that were not in play
            values[target.find(str(value))] = value
    types: dict[str, Any] = {"dtype": dtype.name, "values": [*map(values.get, target.classes)]}
    if isinstance(dtype, pd.CategoricalDtype):
        types |= {"categories": dtype.categories.tolist(), "ordered": dtype.ordered}
    listed = (*types["values"], *types.get("categories", ()))
    return types if all(isinstance(value, str | int | float) for value in listed) else {}


def classes(model: ServerModel) -> pd.Series:
    """Return each class as the labels held it, or as pandas would read it from their file."""
    names, types = pd.Index(model.target.classes), model.files.get(LABEL_TYPES)
    if types and "categories" in types:
        dtype = pd.CategoricalDtype(types["categories"], types["ordered"])
        return pd.Series(types["values"], names, dtype)
    if types:
        return pd.Series(types["values"], names, types["dtype"])
    if set(names.str.casefold()) == {"true", "false"}:
        return pd.Series(names.str.casefold() == "true", names)
    with suppress(ValueError):
        if (numbers := pd.to_numeric(names.to_series())).is_unique:
            return numbers
    return names.to_series()


def cells(source: Source, file: FileOptions, ids: pd.Index, names: list[str]) -> pd.DataFrame:
    """Return some IDs' cells in those of the named columns that a table has, as numbers or text."""
    if kind_of(source, file.reading) is ImageData or file.reading.text or file.reading.aggregate:
        return pd.DataFrame(index=ids)
    table, columns = Table.read(source, file.reading, file.id), {}
    for name in filter(table.has, names):
        column = ColumnReader(table, name)
        numeric = column.kind() == "numeric"
        columns[name] = column.parsed("numeric").numbers if numeric else column.cells
    return pd.DataFrame(columns, pd.Index(table.ids(file.id))).reindex(ids)
