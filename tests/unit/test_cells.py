"""Training on one form of a column and scoring another, and cells as other systems export them."""

import logging
import subprocess
import sys
from datetime import UTC, datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet

from mivfl_flwr import MIVFLError, Policy, Reading
from mivfl_flwr.io.tables import arrays
from mivfl_flwr.io.tables.spellings import date_meanings
from mivfl_flwr.io.tables.table import Table
from mivfl_flwr.io.tables.writing import write_csv
from mivfl_flwr.party.data.tables import TableData
from mivfl_flwr.party.data.texts import TextData
from mivfl_flwr.party.encoders.columns import Binning
from tests.unit.test_twins import CLEAN

RANDOM = np.random.default_rng(0)
DAYS = pd.Series(pd.Timestamp("2016-01-01") + pd.to_timedelta(RANDOM.integers(0, 900, 200), "D"))


def frame(cells):
    return pd.DataFrame({"id": [f"P{i:04}" for i in range(len(cells))], "x": cells})


def trained(source, **options):
    data = TableData(source, "id", Reading(**options))
    encoders = data.fit_encoders(data.ids(), "y")[0]
    return data.binned(encoders, data.ids(), Binning())


def values(encoders, source):
    data = TableData(source, "id")
    return data.values(encoders[0], data.ids())


def inputs(encoders, source):
    data = TableData(source, "id")
    assert data.flaws(encoders, data.ids()) == []
    return data.encode(encoders, data.ids())


def test_a_pile_is_a_code_whichever_side_was_single_precision(tmp_path):
    ratio = np.where(RANDOM.random(900) < 0.2, 0.35, RANDOM.uniform(0, 1, 900).round(3))
    frame(single := ratio.astype("float32")).to_csv(tmp_path / "t", index=False)
    twins = [frame(single), tmp_path / "t", frame(single.astype(float))]
    for source, options in ((twins[0], {}), (twins[1], {}), (twins[0], {"special": "x: 0.35"})):
        encoders = trained(source, **options)
        assert encoders[0].bins.codes == pytest.approx([0.35])
        for twin in twins:
            np.testing.assert_allclose(inputs(encoders, twin), inputs(encoders, source), atol=1e-4)
    levels = trained(frame(np.float32([0.1, 0.7] * 9)), categorical="x")[0].levels
    assert levels == ["0.1", "0.7"]


@pytest.mark.parametrize("beside", ["", None, "abc", "2,5", 7, Decimal("1.5")])
def test_a_number_is_never_parsed_whatever_stands_beside_it(beside):
    encoders = trained(frame(["1,5", "2,125", "3,5"]))
    assert values(encoders, frame(pd.Series([1.125, beside], dtype=object)))[0] == 1.125


@pytest.mark.parametrize("training", [[1, 20, 300], [1.5, 2.5], ["1,5", "2,5"]])
@given(cells=st.lists(st.sampled_from(["1,234", "1.234", "2,5", "2.5", "1.234,5", "7", ""])))
def test_a_cell_means_the_same_in_any_batch_or_the_batch_is_refused(training, cells):
    encoders = trained(frame(training * 2))
    alone = [values(encoders, frame([cell]))[0] for cell in ["1,234", *cells]]
    try:
        np.testing.assert_array_equal(values(encoders, frame(["1,234", *cells])), alone)
    except MIVFLError as error:
        assert "decimal mark" in str(error)  # noqa: PT017


def test_a_date_is_read_in_trainings_order_whatever_its_batch():
    encoders = trained(frame(["13/01/1970", "02/01/1970"]))
    assert values(encoders, frame(["01/02/1970"])).tolist() == [31]
    with pytest.raises(MIVFLError, match="does not keep to 'dmy'"):
        values(encoders, frame(["01/02/1970", "01/13/1970"]))


def test_a_code_is_the_same_without_its_zeros_unless_they_tell_two_apart():
    padded, bare = ["03", "07", "12"] * 9, [3, 7, 12] * 9
    for then, now in ((padded, bare), (bare, padded)):
        encoders = trained(frame(then), categorical="x")
        assert inputs(encoders, frame(now)).tolist() == inputs(encoders, frame(then)).tolist()
    encoders = trained(frame(["03", "003"] * 9), categorical="x")
    np.testing.assert_array_equal(values(encoders, frame(["003", "3"])), [1, np.nan])


ANSWERS = [("", "Y"), (None, 1), (False, True), ("no", "yes"), (b"\0", b"\1"), ("\0", "\1")]


@pytest.mark.parametrize("options", [{}, {"increasing": "x"}])
@pytest.mark.parametrize("then", ANSWERS)
def test_yes_and_no_or_a_blank_read_alike_in_every_spelling(then, options):
    def spelt(pair):
        return frame(pd.Series([pair[i % 3 == 0] for i in range(60)], dtype=object))

    encoders = trained(spelt(then), **options)
    assert len(np.unique(expected := inputs(encoders, spelt(then)))) == 2
    assert encoders[0].bins.direction == len(options)
    assert expected[0] > expected[1] or not options
    for now in ANSWERS if then[0] in ("", None, "\0") else ANSWERS[2:5]:
        assert inputs(encoders, spelt(now)).tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("years", "cell", "meant"),
    [
        (range(1941, 2005), "15-Mar-38", "1938-03-15"),
        (range(1941, 2005), "15-Mar-06", "2006-03-15"),
        (range(2020, 2039), "15-Mar-45", "2045-03-15"),
    ],
)
@pytest.mark.parametrize("form", ["%d-%b-%y", "%Y-%m-%d"])
def test_a_two_digit_year_is_in_the_century_of_training(years, cell, meant, form):
    then = frame([datetime(year, 6, 1, tzinfo=UTC).strftime(form) for year in years])
    encoders, day = trained(then), np.datetime64(meant).astype(int)
    assert values(encoders, frame([cell, *then["x"]]))[0] == day
    assert values(encoders, frame([cell])).tolist() == [day]


@pytest.mark.parametrize(
    ("clean", "codes"),
    [
        (pd.Series(RANDOM.integers(0, 9, 200)), [".a", ".B", ".z", "._", "."]),
        (pd.Series(RANDOM.integers(18, 80, 200)), [*"ABCDRZ_"]),
        (DAYS.dt.date, ["0000-00-00", "0000-00-00 00:00:00", "00/00/0000", ".a"]),
    ],
)
def test_another_systems_missing_cells_are_missing(clean, codes):
    gaps = np.arange(200) % 3 == 0
    coded = frame(clean.astype(str).mask(gaps, pd.Series(np.resize(codes, 200))))
    blank = frame(clean.astype(str).mask(gaps, ""))
    np.testing.assert_array_equal(values(trained(coded), coded), values(trained(blank), blank))


@pytest.mark.parametrize(
    "cell",
    [
        "1970-01-02 13:00:00 CET",
        "1970-01-02 07:00 AM EST",
        "1970-01-02 13:00:00 Europe/Berlin",
        "1970-01-02 09:00:00 America/Sao_Paulo",
        "1970-01-02T13:00+01:00[Europe/Paris]",
        "1970-01-02 14:00:00 UTC+2",
        "1970-01-02 13:00:00 +0100 CET",
        "Fri Jan 02 1970 13:00:00 GMT+0100 (Central European Time)",
        "Fri Jan 02 13:00:00 CET 1970",
        "1970-01-02 12:00:00 XYZT",
    ],
)
def test_a_time_may_name_its_zone(cell):
    assert date_meanings(cell.casefold())["dmy"] == "1.5"


def test_typed_times_are_the_days_that_their_text_is():
    times = DAYS + pd.to_timedelta(RANDOM.integers(0, 86400, 200), "s")
    for typed in (times, times.dt.tz_localize("Asia/Tokyo"), times.astype("datetime64[ns]")):
        encoders = trained(frame(typed))
        assert encoders[0].dates
        assert (values(encoders, frame(typed)) == values(encoders, frame(typed.astype(str)))).all()


def test_a_column_of_mostly_numbers_or_dates_is_used_or_refused_but_never_left_out():
    for clean in (pd.Series(RANDOM.normal(size=200)), DAYS.dt.date):
        words = [f"see {chr(97 + i % 26)}{chr(97 + i // 26)}" for i in range(200)]
        cells = clean.astype(str).mask(np.arange(200) % 4 == 0, pd.Series(words))
        assert trained(frame(cells))[0].type == "numeric"
        data = TableData(frame(cells.str.replace("see", "under 5")), "id")
        with pytest.raises(MIVFLError, match=r"'x' is read as .* holds digits"):
            data.notes(data.fit_encoders(data.ids(), "y")[0], data.ids())


@pytest.mark.parametrize(
    "ids",
    [
        np.float32([5, 20_000_001]),
        np.float64([5, 2**53 + 1]),
        ["2999", "3e3", "3001"],
        ["99999", "1e+05"],
        ["5", "1.2e7"],
    ],
)
def test_ids_that_were_taken_for_numbers_are_refused(ids):
    with pytest.raises(MIVFLError, match=r"rounded IDs .* 1 line\(s\): 3\."):
        Table.read(pd.DataFrame({"id": ids})).ids("id")


def test_ids_that_lost_nothing_are_kept_and_only_an_exact_one_is_found():
    assert Table.read(pd.DataFrame({"id": np.float32([2**24 - 1])})).ids("id") == ["16777215"]
    data = TableData(pd.DataFrame({"id": ["3e3", "é1", "a7f", "123"], "x": 1}), "id")
    assert data.ids() == ["123", "3e3", "a7f", "é1"]
    assert data.held(["3e3\0", "3e", "3e33", "3e3333", "", "\ud800", "é1", "zz"]) == ["é1"]


@pytest.mark.parametrize("room", [0, 100, 10**6])
def test_parts_of_a_parquet_file_encode_as_the_whole_does(tmp_path, room):
    table = CLEAN.assign(text=CLEAN["amount"].map("{:,}".format)).sample(frac=1, random_state=0)
    table.to_parquet(tmp_path / "t", row_group_size=7)
    encoders, whole = trained(table), TableData(table, "id")
    data, ids = TableData(tmp_path / "t", "id", room=room), [*whole.ids(), "003", "003"]
    parts = [data.encode(encoders, ids[start : start + 11]) for start in range(0, 77, 11)]
    assert np.vstack(parts).tolist() == whole.encode(encoders, ids).tolist()


def test_only_the_columns_and_row_groups_of_a_batch_are_read(tmp_path, monkeypatch):
    CLEAN.to_parquet(tmp_path / "t", row_group_size=10)
    data, encoders = TableData(tmp_path / "t", "id", room=0), trained(CLEAN[["id", "rate"]])
    read, seen = parquet.ParquetFile.read_row_group, []

    def noting(file, *which, **options):
        seen.append(which)
        return read(file, *which, **options)

    monkeypatch.setattr(parquet.ParquetFile, "read_row_group", noting)
    monkeypatch.setattr(arrays, "distinct", None)  # a typed column never becomes text
    assert data.values(encoders[0], ["041", "012"]).tolist() == CLEAN["rate"][[41, 12]].tolist()
    assert seen == [(1, ["rate"]), (4, ["rate"])]


def test_a_file_that_is_replaced_between_two_columns_is_refused(tmp_path):
    CLEAN.to_parquet(tmp_path / "t")
    data = TableData(tmp_path / "t", "id")
    CLEAN[::-1].to_parquet(tmp_path / "t")
    with pytest.raises(MIVFLError, match="changed while it was read"):
        data.encode(trained(CLEAN), ["001"])


def test_parts_whose_types_differ_are_one_column(tmp_path):
    for name, cells in enumerate(([1.125], ["2,5"], [None], [3])):
        parquet.write_table(pa.table({"id": [name], "x": cells}), tmp_path / f"part-{name}")
    np.testing.assert_array_equal(values(trained(tmp_path), tmp_path), [1.125, 2.5, np.nan, 3])


def test_without_leave_a_note_names_the_column_and_the_log_has_the_rest(caplog):
    caplog.set_level(logging.INFO)
    data = TableData(frame([*range(0, 500, 10), "SECRET", "SECRET", "12 SECRET"]), "id")
    encoders, ids = data.fit_encoders(data.ids(), "y")[0], data.ids()
    (note,) = data.notes(encoders, ids[:-1])
    assert [note] == data.notes(encoders, ids[:-2])
    assert note.text == "Column 'x' has cell(s) of text, treated as missing."
    with pytest.raises(MIVFLError, match="holds digits") as caught:
        data.notes(encoders, ids)
    assert not any(map(str.isdigit, str(caught.value)))
    assert "2 cell(s) of text, treated as missing; the first is on line 52" in caplog.text
    assert "line 54" in caplog.text
    assert "SECRET" not in caplog.text

    texts = TextData(frame(["a b"] * 5 + ["c", "d"]), "id", Reading(text="x"), Policy())
    words, ids = texts.fit_encoders(texts.ids(), "y")[0], texts.ids()
    assert texts.notes(words, ids) == texts.notes(words, ids[:-1]) != []


def test_a_table_is_written_as_pandas_would_write_it(tmp_path, monkeypatch):
    monkeypatch.setattr("mivfl_flwr.io.tables.writing.CHUNK", 3)
    table = pd.DataFrame(
        {
            "id": ["007", "1e5", 'a "b"', None],
            "size": [1 / 3, 250.0, np.nan, -np.inf],
            "single": np.float32([0.35, 0, 123456.789, -1]),
            "rank": pd.array([1, None, 3, 2**62], "Int64"),
            "kept": [True, False, True, True],
            "party": pd.Categorical(["a,b", "c", None, "c\nd"]),
        }
    )
    for part in (table, table[:0], table[["id"]]):
        write_csv(part, tmp_path / "t")
        expected = part.to_csv(index=False, float_format="%.9g", lineterminator="\r\n")
        assert (tmp_path / "t").read_bytes().decode() == expected


def test_the_readers_of_tables_import_neither_pandas_nor_torch():
    code = "import sys, mivfl_flwr.party.data.opening, mivfl_flwr.party.data.live; "
    code += "print(*{'pandas', 'torch', 'sqlalchemy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == []
