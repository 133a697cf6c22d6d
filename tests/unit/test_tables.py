import gzip

import pandas as pd
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from mivfl_flwr import MIVFLError, Reading
from mivfl_flwr.io.tables.limits import LIMITS
from mivfl_flwr.io.tables.table import Table, read_ids
from mivfl_flwr.io.tables.writing import write_csv


def as_lists(table):
    return {name: list(table.cells(name)) for name in table.readers}


@pytest.fixture
def file(tmp_path):
    def write(content, name="t.csv"):
        (tmp_path / name).write_bytes(content)
        return tmp_path / name

    return write


@pytest.mark.parametrize(
    ("content", "name"),
    [
        (b'id,"a, b"\n007,1\n12345678901234567890,2\n', "t.csv"),
        (b'\xef\xbb\xbfid,"a, b"\r\n007,1\r\n\r\n12345678901234567890,2\r\n,\r\n', "t.csv"),
        (b', id ,"a, b",\n0,007 ,1,\n1,12345678901234567890,2,', "t.csv"),
        (gzip.compress(b'id,"a, b"\n007,1\n12345678901234567890,2\n', mtime=0), "t.csv.gz"),
    ],
)
def test_ids_and_names_are_read_as_text(file, content, name):
    table = Table.read(file(content, name))
    assert table.columns == ["id", "a, b"]
    assert table.ids("id") == ["007", "12345678901234567890"]
    assert list(table.cells("a, b")) == ["1", "2"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"id,a\n", "has no rows"),
        (b"id,a\nSECRET,1\n2\n", "1 cells on line 3"),
        (b"id,a\nSECRET,1,2\n", "3 cells on line 2"),
        (b'id,a\n1,"SECRET\n', "not valid CSV"),
        (b"id,a\nSECRET,\x81\n", "not a table in .* cp1252.*--encoding"),
        (b"id,a,a\n1,2,3\n", "in columns 2, 3"),
        (b"SECRET,SECRET\n1,2\n", "repeats a column name"),
        (b"SECRET,5\n1,2\n", "no column 'id'"),
        (b"id~a\nSECRET~2\n", "--separator"),
        (b"1001,5.5,SECRET\n1002,6.5,b\n", "no header.*--header-rows"),
        (b"id,a\n1.23457E+19,SECRET\n", "rounded IDs"),
        (b"id,a\n7,1\n7.0,SECRET\n", "repeated IDs"),
        (b"id,a\nnull,SECRET\n", "blank IDs"),
        (b"\x89PNG\r\n\x1a\n\x00\x00\x00\x81\xd8\xd8SECRET\x00", "not a table"),
        (b"\xd0\xcf\x11\xe0SECRET", "Save it as xlsx"),
        (b"PAR1SECRET", "not a sound Parquet"),
        (b"PK\x03\x04SECRET", "not a sound xlsx"),
        (gzip.compress(b"id,a\nSECRET,1\n", mtime=0)[:-5], "not a complete gzip"),
        (b"id,a\nSECRET,1\n\nb,1\nSECRET,2\n", r"repeated IDs .* 2, 5\."),
        (b"id,a\n ,SECRET\n", "blank IDs"),
    ],
)
def test_a_bad_file_is_refused_without_quoting_a_cell(file, content, cause):
    with pytest.raises(MIVFLError, match=cause) as caught:
        Table.read(file(content), key="id").ids("id")
    assert "SECRET" not in str(caught.value)


@pytest.mark.parametrize("content", [b"7\n8\n", b"id\n7\n8\n", b"x,id\n1,7\n1,8\n"])
def test_a_list_of_ids_needs_no_header(file, content):
    assert read_ids(file(content), "id") == ["7", "8"]


def test_formulas_are_disarmed_and_numbers_are_not(tmp_path):
    write_csv(pd.DataFrame({"=x": ["=1+1", "@a", "-1", "-a"], "n": -1.5}), tmp_path / "t.csv")
    assert (tmp_path / "t.csv").read_text(
        "utf-8"
    ) == "'=x,n\n'=1+1,-1.5\n'@a,-1.5\n-1,-1.5\n'-a,-1.5\n"


@given(cells=st.lists(st.text("'=+-@\t\r\n\", a1é"), min_size=1, max_size=5))
def test_any_text_survives_writing_and_reading(tmp_path_factory, cells):
    path = tmp_path_factory.getbasetemp() / "round-trip.csv"
    write_csv(pd.DataFrame({"id": range(len(cells)), "text": cells}), path)
    assert [cell.lstrip(" ") for cell in Table.read_output(path).cells("text")] == [
        cell.lstrip(" ") for cell in cells
    ]


@given(
    content=st.binary(max_size=40) | st.text('id,;\t |"\r\n1.é\x00', max_size=40).map(str.encode)
)
def test_any_file_is_read_or_refused_with_our_own_error(tmp_path_factory, content):
    (path := tmp_path_factory.getbasetemp() / "any").write_bytes(content)
    try:
        table = Table.read(path, key="id")
    except MIVFLError as error:
        assert str(path) in str(error)  # noqa: PT017
    else:
        assert {type(cell) for cells in as_lists(table).values() for cell in cells} == {str}


NAMES = st.text("abcé ,;", min_size=1, max_size=6).map(lambda name: f"x{' '.join(name.split())}x")


@given(
    names=st.lists(NAMES, min_size=1, max_size=4, unique=True),
    separator=st.sampled_from(",;\t| "),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"]),
    ending=st.sampled_from(["\n", "\r\n", "\r"]),
    data=st.data(),
)
def test_any_dialect_gives_back_its_cells(
    tmp_path_factory, names, separator, encoding, ending, data
):
    cells = st.text('aé ,;\t"|', max_size=5).map(str.strip)
    rows = data.draw(
        st.lists(st.lists(cells, min_size=len(names), max_size=len(names)), min_size=1)
    )
    frame = pd.DataFrame(rows, columns=names).assign(id=[f"0{i}" for i in range(len(rows))])
    path = tmp_path_factory.getbasetemp() / "dialect"
    frame.to_csv(path, index=False, sep=separator, encoding=encoding, lineterminator=ending)
    assume(separator != " " or all(map(all, rows)))  # a run of spaces is one separator
    # Without a mark, text that is a sixth accents cannot be told from Cyrillic, and must be named.
    text = path.read_text(encoding)
    named = encoding in ("cp1252", "utf-16-be") and 6 * text.count("é") > len(text)
    reading = Reading(encoding=encoding if named else None)
    assert as_lists(Table.read(path, reading, "id")) == frame.to_dict("list")


@pytest.mark.parametrize("form", ["csv", "csv.gz", "parquet", "xlsx"])
@pytest.mark.parametrize("limit", ["rows", "columns", "cells", "bytes once decompressed"])
def test_a_table_past_a_limit_is_refused(tmp_path, monkeypatch, form, limit):
    frame, path = pd.DataFrame({"id": range(30), "a": 1, "b": 2}), tmp_path / f"t.{form}"
    {"parquet": frame.to_parquet, "xlsx": frame.to_excel}.get(form, frame.to_csv)(path, index=False)
    assert len(Table.read(path).lines) == 30
    monkeypatch.setitem(LIMITS, limit, {"rows": 29, "columns": 2}.get(limit, 89))
    with pytest.raises(MIVFLError, match=f"more than .* {limit}, which is the limit"):
        Table.read(path)


def test_an_endless_line_is_refused(file):
    with pytest.raises(MIVFLError, match="bytes in a line"):
        Table.read(file(gzip.compress(b"a" * (2**24 + 2**21), 1)))
