"""Files as pandas, R, Spark and spreadsheets write them."""

import io
import tarfile
import zipfile
from decimal import Decimal
from uuid import UUID

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import parquet

import mivfl
from mivfl_flwr import MIVFLError, Policy, Reading, Settings
from mivfl_flwr.io.sources import modified
from mivfl_flwr.io.tables import compression, delimited
from mivfl_flwr.io.tables.columns import ColumnReader
from mivfl_flwr.io.tables.frames import require_same_order
from mivfl_flwr.io.tables.limits import LIMITS
from mivfl_flwr.io.tables.table import Table
from mivfl_flwr.party.data.tables import TableData
from mivfl_flwr.report import terminal
from mivfl_flwr.server.labels.labels import Labels
from tests.support import BRIEF, lenders
from tests.unit.test_tables import as_lists
from tests.unit.test_twins import CLEAN, ROWS, csv, saved, understood


@pytest.fixture
def file(tmp_path):
    def write(content, name="t"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return write


def zipped(**members):
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, member in members.items():
            archive.writestr(name, member)
    return content.getvalue()


def zstd(content):
    return pa.compress(content, "zstd", asbytes=True)


def strict(workbook):
    usual, own = b"http://schemas.openxmlformats.org/", b"http://purl.oclc.org/ooxml/"
    with zipfile.ZipFile(io.BytesIO(workbook)) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    for part in (b"spreadsheetml/", b"officeDocument/"):
        members = {n: m.replace(usual + part + b"2006/", own + part) for n, m in members.items()}
    return zipped(**members)


def with_row_names(separator):
    header, *rows = csv(sep=separator, quoting=2).splitlines(keepends=True)
    return header + "".join(f'"{3 * n}"{separator}{row}' for n, row in enumerate(rows))


STACKED = pd.concat([CLEAN[:30], CLEAN[30:].reset_index(drop=True)])
XLSX = saved(lambda file: CLEAN.to_excel(file, index=False))
TWINS = {
    "zstd": zstd(csv().encode()),
    "a zip from macOS": zipped(**{"a/t.csv": csv(), "__MACOSX/a/._t.csv": "", "a/.DS_Store": ""}),
    "a zipped workbook": zipped(t=XLSX),
    "zipped Parquet": zipped(t=saved(CLEAN.to_parquet)),
    "strict OOXML": strict(XLSX),
    "an index that repeats, in Parquet": saved(STACKED.to_parquet),
    "an index saved twice": csv(STACKED.rename_axis("Unnamed: 0"), index=True),
    "an index that was reset": csv(STACKED.reset_index()),
    "R's row names": with_row_names(" "),
    "R's row names, with commas": with_row_names(","),
    "a short total": csv() + "\nTotal of all loans: 2,991,400\n",
    "cells padded with NUL": csv().replace("York", "York\0", 3),
    "IDs as bytes": saved(CLEAN.assign(id=CLEAN["id"].str.encode("ascii")).to_parquet),
}


@pytest.mark.parametrize("form", TWINS)
def test_a_twin_is_read_as_the_clean_file(file, form):
    assert understood(file(TWINS[form])) == understood(CLEAN)


@pytest.mark.parametrize("suffix", ["bz2", "xz", "zip", "tar", "tar.gz", "tar.xz"])
def test_what_pandas_compresses_is_read_and_refused_when_cut(tmp_path, suffix):
    CLEAN.to_csv(path := tmp_path / f"t.csv.{suffix}", index=False)
    assert understood(path) == understood(CLEAN)
    path.write_bytes(path.read_bytes()[:900])
    with pytest.raises(MIVFLError, match=r"not a (complete|sound)"):
        Table.read(path)


def test_an_archive_of_several_files_is_refused(file, tmp_path):
    with tarfile.open(tmp_path / "two", "w") as archive:
        for name in "ab":
            archive.add(file(csv()), name)
    for path in (tmp_path / "two", file(zipped(a=csv(), b=csv()))):
        with pytest.raises(MIVFLError, match="exactly one file"):
            Table.read(path)


def test_a_saved_index_can_still_be_named(file):
    path = file(csv(STACKED.rename_axis("Unnamed: 0"), index=True))
    assert understood(path, drop="Unnamed: 0") == understood(CLEAN)
    assert "Unnamed: 0" in Table.read(path, Reading(numeric="Unnamed: 0")).columns
    assert Table.read(CLEAN.assign(index=CLEAN["count"])).indexes == set()


@pytest.mark.parametrize("form", ["parquet", "csv", "partitioned"])
def test_a_folder_of_parts_is_one_table(tmp_path, form):
    (tmp_path / "_SUCCESS").touch()
    (tmp_path / ".part-0.crc").write_bytes(b"crc")
    if form == "partitioned":
        CLEAN.to_parquet(tmp_path, partition_cols=["city", "gaps"], index=False)
    else:
        for number, part in enumerate((CLEAN[:25], CLEAN[:0], CLEAN.iloc[25:, ::-1])):
            getattr(part, f"to_{form}")(tmp_path / f"part-{number}", index=False)
    order = list(Table.read(tmp_path).columns)
    assert sorted(order) == sorted(CLEAN)
    assert understood(tmp_path) == understood(CLEAN[order])
    assert modified(tmp_path)


@pytest.mark.parametrize(("name", "cause"), [("b", "same columns"), ("_delta_log", "Delta")])
def test_a_folder_that_is_not_one_table_is_refused(tmp_path, file, name, cause):
    file(csv(), "a"), file("id,other\n1,2\n", name)
    with pytest.raises(MIVFLError, match=cause):
        Table.read(tmp_path)


@pytest.mark.parametrize(
    ("stored", "ids"),
    [
        ([Decimal("7.000"), Decimal("0E-3"), Decimal("1200")], ["7", "0", "1200"]),
        ([UUID(int=2**127 + 5).bytes], [str(UUID(int=2**127 + 5))]),
        ([2**63 - 1, 3], [str(2**63 - 1), "3"]),
    ],
)
def test_ids_of_any_type_meet_their_text(file, stored, ids):
    frame = pd.DataFrame({"id": stored})
    assert Table.read(frame).ids("id") == Table.read(file(saved(frame.to_parquet))).ids("id") == ids


def test_an_id_that_parquet_keeps_as_a_range_is_found(file):
    frame = pd.DataFrame({"x": [1, 2, 3]}, pd.RangeIndex(10, 16, 2, name="id"))
    assert Table.read(file(saved(frame.to_parquet))).ids("id") == ["10", "12", "14"]


def numbers(source, name="x"):
    column = ColumnReader(Table.read(source), name)
    return column.parsed(column.kind()).numbers.tolist()


def test_a_far_date_from_spark_keeps_its_year(tmp_path):
    table = pa.table({"x": np.array(["9999-12-31", "1970-01-02"], "datetime64[us]")})
    parquet.write_table(table, tmp_path / "t", use_deprecated_int96_timestamps=True)
    assert numbers(tmp_path / "t") == [2932896, 1]


def test_durations_and_months_are_numbers(file):
    frame = pd.DataFrame({"id": [*"abc"], "x": pd.to_timedelta([72, -6, 36], "h")})
    for content in (csv(frame), saved(frame.to_parquet)):
        assert numbers(file(content)) == numbers(frame) == [3, -0.25, 1.5]
    assert numbers(frame.assign(x=["Jan-70", "feb-70", "Jan-00"])) == [0, 31, 10957]
    assert numbers(file(saved(frame.assign(x=pd.Period("1970-02", "M")).to_parquet))) == [31] * 3


def test_a_declared_category_is_no_amount_unless_an_option_says_so(file):
    frame = CLEAN.assign(gaps=CLEAN["gaps"].astype("category"))
    for source in (frame, file(saved(frame.to_parquet))):
        assert understood(source) == understood(CLEAN, categorical="gaps")
        assert understood(source, numeric="gaps") == understood(CLEAN)
    grades = pd.DataFrame({"id": range(ROWS), "y": pd.Categorical(np.arange(ROWS) % 15)})
    labels = Labels(grades, "y", "id", Settings())
    assert labels.describe(labels.ids, labels.ids).task == "multiclass"


@pytest.mark.parametrize(
    ("content", "lost", "note"),
    [
        (csv() + "Sum,1,2,3,Bern,2020-01-01,4\n", 1, "Warning: Line 62 was skipped as a total"),
        (csv() + "Total Freight Ltd,1,2,3,Bern,2020-01-01,4\n", 0, None),
        (csv().replace("\n", "\nann,low,high,low,Bern,soon,no\n", 1), 1, "Lines 1 and 2 .* header"),
        (csv() + csv()[: csv().index("\n") + 1], 1, r"1 repeat\(s\) of the header"),
        ("Loans\n" + csv(), 1, r"1 row\(s\) above the header"),
        (csv().encode("cp1252"), 0, "read as cp1252.*--encoding"),
    ],
    ids=["total", "firm", "second header", "repeat", "title", "cp1252"],
)
def test_no_row_is_dropped_without_a_note(file, content, lost, note):
    data = TableData(path := file(content), "id")
    assert len(data.ids()) == len(path.read_bytes().splitlines()) - 1 - lost
    said = pd.Series(map(str, data.table_notes), dtype=object)
    assert said.str.contains(note).tolist() == [True] if note else said.empty


def test_the_label_file_has_its_notes_too(file):
    path = file(csv(CLEAN[["id", "rate"]]) + "Total,30\n")
    (note,) = Labels(path, "rate", "id", Settings()).for_parties()[1]
    assert note.text.startswith("In the label file: Line 62")


def test_formulas_without_values_are_named_unless_the_column_is_hidden(file):
    book = openpyxl.Workbook()
    for row in (["id", "x", "twice"], *([i, i % 3, f"=B{i + 1}*2"] for i in range(1, 5))):
        book.active.append(row)
    path = file(saved(book.save))
    (note,) = TableData(path, "id").table_notes
    assert "'twice' has 4 formula(s) with no saved value" in note.text
    assert TableData(path, "id", None, Policy(columns=("x",))).table_notes == []
    with pytest.raises(MIVFLError, match="formula"):
        TableData(path, "twice")
    with pytest.raises(MIVFLError, match="formula"):
        Labels(path, "twice", "id", Settings())


@pytest.mark.parametrize(("encoding", "city"), [("gbk", "上海"), ("cp1251", "Москва")])
def test_another_code_page_is_refused_until_it_is_named(file, encoding, city):
    path = file(csv(CLEAN[["id"]].assign(city=city)).encode(encoding))
    with pytest.raises(MIVFLError, match="--encoding"):
        Table.read(path)
    assert set(Table.read(path, Reading(encoding=encoding)).cells("city")) == {city}


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16", "utf-16-be"])
@pytest.mark.parametrize("chunk", [400, 404, 408])
def test_accents_far_down_a_file_are_read(file, monkeypatch, encoding, chunk):
    for module in (compression, delimited):
        monkeypatch.setattr(module, "CHUNK", chunk)
    cities = ["Bern"] * 60 + ["Zürich"] * 90
    path = file(csv(pd.DataFrame({"id": range(150), "city": cities})).encode(encoding))
    assert list(Table.read(path).cells("city")) == cities


@pytest.mark.parametrize(
    "options",
    [{}, {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY"}],
    ids=["dictionary", "prefixes"],
)
@pytest.mark.parametrize("kind", [pa.string(), pa.binary(1000)], ids=str)
def test_a_small_parquet_file_cannot_evade_the_size_limit(tmp_path, monkeypatch, options, kind):
    table = pa.table({"x": pa.array([b"a" * 1000] * 1000, pa.binary()).cast(kind)})
    parquet.write_table(table, tmp_path / "t", store_schema=False, **options)
    assert len(Table.read(tmp_path / "t").lines) == 1000
    monkeypatch.setitem(LIMITS, "bytes once decompressed", 500_000)
    with pytest.raises(MIVFLError, match="bytes once decompressed"):
        Table.read(tmp_path / "t")


def test_the_limits_hold_for_archives_and_for_all_parts_together(tmp_path, file, monkeypatch):
    monkeypatch.setitem(LIMITS, "rows", ROWS + 1)
    file(csv(), "a"), file(csv(), "b")
    with pytest.raises(MIVFLError, match="more than 61 rows"):
        Table.read(tmp_path)
    monkeypatch.setitem(LIMITS, "bytes once decompressed", 2500)
    for content in (zstd(csv().encode()), zipped(t=csv())):
        with pytest.raises(MIVFLError, match="bytes once decompressed"):
            Table.read(file(content))


def outcome(path):
    try:
        table = Table.read(path, key="id")
    except MIVFLError as error:
        return str(error)
    return as_lists(table), table.lines.tolist(), table.notes


CELLS = st.sampled_from(["", "1", "é", "id", "a", "Total", '"q,"', '"', " 2", "'=", "\t", '"\n"'])
LINES = st.lists(CELLS, min_size=2, max_size=2) | st.lists(CELLS | st.text('",\r a', max_size=3))


@settings(max_examples=300, derandomize=True, deadline=None)
@given(rows=st.lists(LINES, max_size=6), block=st.integers(1, 30), end=st.sampled_from("\n\r"))
def test_arrow_reads_just_what_python_reads(tmp_path_factory, rows, block, end):
    path = tmp_path_factory.getbasetemp() / "both"
    path.write_bytes(end.join(map(",".join, [["id", "a"], ["7", "8"], *rows])).encode())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(delimited, "BLOCK", block)
        quick = outcome(path)
        patch.setattr(delimited, "_parsed", lambda *_: None)
        assert quick == outcome(path)


@given(st.lists(st.floats().map(repr) | st.text("019.e+-_ nNaAifx()", max_size=5), min_size=1))
def test_arrow_finds_the_numbers_that_python_finds(texts):
    def outcome():
        table = Table.read(pd.DataFrame({"x": texts}))
        try:
            parsed = ColumnReader(table, "x").parsed("numeric")
        except MIVFLError as error:
            return str(error)
        return parsed.numbers, parsed.faults

    quick = outcome()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ColumnReader, "_bare", lambda *_: None)
        np.testing.assert_equal(quick, outcome())


@given(st.lists(st.floats(allow_nan=False) | st.integers(-(10**17), 10**17).map(float), min_size=1))
def test_floats_are_written_as_python_writes_them(values):
    assert list(Table.read(pd.DataFrame({"x": values})).cells("x")) == list(map(repr, values))


def test_a_name_loses_the_marks_that_turn_text_round(capsys):
    table = Table.read(pd.DataFrame({"a\u202ege\u2069": [1]}))
    assert table.columns == [table.find("a\u202ege\u2069")] == ["age"]
    terminal.say("a\u202ege")
    assert capsys.readouterr().out == "age\n"


@pytest.mark.parametrize(
    ("first", "second", "agree"),
    [
        ([0, 1, 2], [2, 0, 1], False),
        ([*"abc"], [*"bcd"], False),
        ([0, 1, 2], [0, 2, 5], True),
        ([*"abc"], [*"xyz"], True),
        ([5, 5, 1], [5, 5, 1], True),
    ],
)
def test_indexes_must_agree_to_align_by_position(first, second, agree):
    tables = {"a": pd.Series(0, first), "b": pd.DataFrame({"x": 0}, second)}
    if agree:
        require_same_order(tables)
    else:
        with pytest.raises(MIVFLError, match=r"indexes of 'labels' and 'b'"):
            mivfl.train(tables["a"], "y", {"b": tables["b"]}, id_column=None)


def test_each_table_may_name_its_id_in_python():
    federation = lenders(100)
    labels = federation.labels.rename(columns={"id": "loan"})
    tables = federation.tables | {"bank": federation.tables["bank"].rename(columns={"id": "key"})}
    model = mivfl.train(labels, "y", tables, id_column={"labels": "loan", "bank": "key"}, **BRIEF)
    assert model.explain(tables, labels=labels).metrics["rows"]["test"] == 85
    with pytest.raises(MIVFLError, match=r"\['bnak'\], which are not parties"):
        mivfl.train(labels, "y", tables, id_column={"bnak": "key"})


@pytest.mark.parametrize(
    ("held", "listed", "left"),
    [
        (["007", "008"], "7", ["008"]),
        (["7", "007", "8"], "7", ["8"]),
        (["7", "007"], "007", ["7"]),
        (["AB-1", "AB-2"], "ab1", ["AB-2"]),
        (["Sum", "Ann"], "Sum", ["Ann"]),
        (["12345678901234567", "9"], "12345678901234500", ["9"]),
    ],
)
def test_an_opt_out_holds_however_it_is_respelt(file, held, listed, left):
    for opted_out in ((listed,), file(f"id\nother\n{listed}\n")):
        frame = pd.DataFrame({"id": held, "x": 1})
        assert TableData(frame, "id", None, Policy(opted_out=opted_out)).ids() == left


def test_an_opt_out_list_with_rounded_ids_is_refused(file):
    for opted_out in (("1.23457E+19",), file("id\n1.23457E+19\n")):
        with pytest.raises(MIVFLError, match=r"opted-out.*rounded"):
            TableData(CLEAN, "id", None, Policy(opted_out=opted_out))
