"""A file as people really have it is read as its clean twin is."""

import gzip
import io
from datetime import date, timedelta

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mivfl_flwr import MIVFLError, Policy, Reading
from mivfl_flwr.io.tables.limits import LIMITS
from mivfl_flwr.io.tables.spellings import date_meanings, number_meanings
from mivfl_flwr.party.data.tables import TableData

ROWS = 60
_random = np.random.default_rng(0)
CLEAN = pd.DataFrame(
    {
        "id": [f"{i:03}" for i in range(ROWS - 1)] + ["12345678901234567890"],
        "amount": _random.normal(0, 3000, ROWS).round(2),
        "count": _random.integers(0, 5000, ROWS) // 100 * 100,
        "rate": _random.integers(1, 999, ROWS) / 1000,
        "city": _random.choice(["Zürich", "New York", "São Paulo"], ROWS),
        "opened": [date(2020, 1, 1) + timedelta(int(d)) for d in _random.integers(0, 900, ROWS)],
        "gaps": pd.Series(_random.integers(0, 9, ROWS), dtype="Int64").mask(
            np.arange(ROWS) % 7 == 0
        ),
    }
)
EUROPEAN = str.maketrans(".,", ",.")


def understood(source, key="id", **options):
    """Return all that training sees of a table: its IDs, and its features' inputs."""
    data = TableData(source, key, Reading(**options), Policy(drift=True))
    encoders, _ = data.fit_encoders(data.ids(), "y")
    assert data.notes(encoders, data.ids()) == []
    return (
        data.ids(),
        [e.name.casefold() for e in encoders],
        data.encode(encoders, data.ids()).tolist(),
    )


def csv(frame=CLEAN, **options):
    return frame.to_csv(index=options.pop("index", False), **options)


def spelt(column, spelling, **options):
    return csv(CLEAN.assign(**{column: CLEAN[column].map(spelling)}), **options)


def under_header(text, line):
    return text.replace("\n", f"\n{line}\n", 1)


def saved(write):
    write(file := io.BytesIO())
    return file.getvalue()


def workbook(file):
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    page = book.create_sheet("Data")
    for row in (["Customers"], [], [None, *CLEAN]):
        page.append(row)
    for id_, *cells in CLEAN.astype(object).where(CLEAN.notna(), None).to_numpy():
        page.append([None, int(id_) if len(id_) == 3 else id_, *cells])
        page.cell(page.max_row, 2).number_format = "000"
    book.save(file)


TWINS = {
    "gzip": gzip.compress(csv().encode()),
    "parquet": saved(CLEAN.to_parquet),
    "parquet with an index": saved(CLEAN.set_index("id").to_parquet),
    "xlsx": saved(lambda file: CLEAN.to_excel(file, index=False)),
    "xlsx with a cover, a title and a margin": saved(workbook),
    **{f"separator {s!r}": csv(sep=s) for s in ";\t| "},
    "declared separator": "sep=;\n" + csv(sep=";"),
    "lined up": csv(sep=" ", na_rep="NA").replace(" ", "   ").replace("\n", "\n  "),
    "quoted and padded": csv(quoting=1).replace('","', '" , "'),
    "a filtered Parquet index": saved(CLEAN.set_axis(np.arange(ROWS) ** 2).to_parquet),
    "an account number": csv(CLEAN.assign(AccountNumber=np.arange(ROWS) ** 3)),
    "dates from PostgreSQL": spelt("opened", "{} 01:00:00+01".format),
    "dates from SAS": spelt("opened", "{:%d%b%Y}:00:00:00".format),
    "all quoted": csv(quoting=1),
    "padded": csv().replace(",", " , "),
    **{e: csv().encode(e) for e in ("utf-8-sig", "utf-16", "utf-16-le", "utf-32", "cp1252")},
    **{f"ending {e!r}": csv(lineterminator=e) for e in ("\r\n", "\r", "\r\r\n")},
    "decimal commas": csv(sep=";", decimal=","),
    "quoted decimal commas": csv(decimal=","),
    "thousands": spelt("count", "{:,}".format),
    "European thousands": spelt(
        "count", lambda v: f"{v:,}".replace(",", "."), sep=";", decimal=","
    ),
    "spaced thousands": spelt("amount", lambda v: f"{v:,}".replace(",", "\u202f")),
    "Swiss thousands": spelt("amount", lambda v: f"CHF {v:,}".replace(",", "'")),
    "dollars": spelt("amount", lambda v: f"${v:,.2f}" if v > 0 else f"-${-v:,.2f}"),
    "accounting": spelt("amount", lambda v: f" £{v:,.2f} " if v > 0 else f"(£{-v:,.2f})"),
    "euros": spelt("amount", lambda v: f"{v:,.2f} €".translate(EUROPEAN), sep=";"),
    "trailing minus": spelt("amount", lambda v: f"{abs(v)}{'-' * (v < 0)}"),
    "full-width digits": spelt("amount", lambda v: "".join(chr(ord(c) + 0xFEE0) for c in str(v))),
    "a row of totals": csv() + "Total,1,2,3,,,4\n",
    "per cent": spelt("rate", "{:.1%}".format),
    "title rows": "Customers of the bank\nExported by id, 1 May\n\n" + csv(),
    "padded title": "Customers,,,,,,\n,,,,,,\n" + csv(),
    "codes above the names": ",X1,X2,X3,X4,X5,X6\n" + csv(),
    "groups above the names": "id,money,,,other,,\n" + csv().removeprefix("id"),
    "units under the names": under_header(csv(), ",EUR,pieces,share,,day,n"),
    "descriptions under the names": under_header(csv(), "Key,Sum,Count,Rate,Town,Day,Gaps"),
    "a repeated header": csv(CLEAN[:30]) + csv(CLEAN[30:]),
    "empty rows": csv().replace("\n", "\n\n,,,,,,\n"),
    "empty columns": csv().replace("\n", ",,\n"),
    "a row index": csv(index=True),
    "row numbers and a constant": csv(CLEAN.assign(n=range(1, ROWS + 1), country="CH")),
    "identifiers": csv(CLEAN.assign(mail=[f"p{i}@example.org" for i in range(ROWS)])),
    "names in capitals": csv(CLEAN.rename(columns=lambda name: f" {name.upper()}\xa0")),
    "ragged categories": csv(
        CLEAN.assign(
            city=CLEAN["city"].mask(
                CLEAN.index < 9, CLEAN["city"].str.upper().str.replace(" ", "  ") + " "
            )
        )
    ),
    "decomposed accents": csv().replace("ü", "u\u0308", 5),
    "IDs as floats": spelt("id", "{}.0".format),
    "IDs as formulas": spelt("id", '="{}"'.format),
    **{
        f"missing {m}": csv(na_rep=m)
        for m in ("NA", "n/a", "NULL", "None", "-", "#N/A", ".", "\\N")
    },
    **{
        f"dates {form}": spelt("opened", lambda day, form=form: day.strftime(form))
        for form in (
            *("%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%m/%d/%y", "%Y/%m/%d", "%d-%b-%y", "%B %d, %Y"),
            *("%a, %d %b %Y", "%Y-%m-%dT00:00:00Z", "%m/%d/%Y 12:00 AM", "%Y-%m-%d 02:00+02:00"),
        )
    },
}
WITH_OPTIONS = [
    (csv().encode("cp850"), {"encoding": "cp850"}),
    (csv(sep="~"), {"separator": "~"}),
    (csv(na_rep="-999"), {"missing": "-999"}),
    (csv(CLEAN.astype({"gaps": float}).fillna(-9)), {"missing": "-9"}),
    (spelt("opened", "{:%y-%m-%d}".format), {"date_order": "ymd"}),
    (csv() + "End of report\n", {"skip_footer": 1}),
    ("id,a,b,c,d,e,f\n" + csv(), {"skip_rows": 1}),
    (csv(CLEAN.assign(age=CLEAN["rate"])), {"drop": "AGE"}),
    (spelt("opened", lambda day: day.strftime("%Y%m%d")), {"dates": "opened"}),
    (saved(workbook), {"sheet": "data"}),
]


@pytest.fixture
def file(tmp_path):
    def write(content):
        (tmp_path / "t").write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / "t"

    return write


def test_the_clean_file_has_the_expected_features(file):
    ids, names, _ = understood(file(csv()))
    assert (ids, names) == (list(CLEAN["id"]), list(CLEAN)[1:])
    assert understood(CLEAN) == understood(file(csv()))


@pytest.mark.parametrize("form", TWINS)
def test_a_twin_is_read_as_the_clean_file(file, form):
    assert understood(file(TWINS[form])) == understood(CLEAN)


@pytest.mark.parametrize(
    ("content", "options"), WITH_OPTIONS, ids=[next(iter(o)) for _, o in WITH_OPTIONS]
)
def test_an_option_settles_what_the_file_does_not_show(file, content, options):
    assert understood(file(content), **options) == understood(CLEAN)


def test_a_file_without_a_header_and_a_key_of_two_columns(file):
    ids, _, inputs = understood(CLEAN)
    assert understood(file(csv(header=False)), "column 1", header_rows=0)[::2] == (ids, inputs)
    two = CLEAN.assign(branch=CLEAN["id"].str[:2], id=CLEAN["id"].str[2:])
    joined, *rest = understood(file(csv(two)), "Branch, id")
    assert joined == [f"{id_[:2]}|{id_[2:]}" for id_ in ids]
    assert tuple(rest) == understood(CLEAN)[1:]


def column(*cells, separator=";"):
    return f"id{separator}x\n" + "".join(f"{i}{separator}{c}\n" for i, c in enumerate(cells))


@pytest.mark.parametrize(
    ("content", "cause", "options", "values"),
    [
        (column("1.234", "987"), "two ways.*line 2.*--decimal", {"decimal": ","}, [1234, 987]),
        (column("1,234", "987"), "two ways.*--decimal", {"decimal": ","}, [1.234, 987]),
        (column("1/2/1970", "3/1/1970"), "two ways.*--date-order", {"date_order": "dmy"}, [31, 2]),
        (
            column("1.5", "1.5", "2,5"),
            "does not keep to '.'.*line 4",
            {"missing": '["2,5"]'},
            [1.5, 1.5, np.nan],
        ),
        (column("13/1/1970", "1/14/1970"), "does not keep to", None, None),
        (column(*range(0, 99, 7), "about 5"), "line 17 .* not one.*--missing", None, None),
        (column("24-01-01", "24-01-02"), "two ways.*--date-order", None, None),
        (column("13/1/38", "13/1/41"), "century is unclear", None, None),
        ('id,x,choices\n1,1.125,"1,2"\n2,3,4\n', "two ways", {"drop": "choices"}, [1.125, 3]),
        (column("$5", "€6"), "changes its currency or unit on line 3", None, None),
        (column("5%", "6"), "changes its currency or unit", None, None),
    ],
)
def test_an_ambiguous_column_is_refused_and_the_option_is_named(
    file, content, cause, options, values
):
    with pytest.raises(MIVFLError, match=cause):
        understood(file(content))
    if options:
        data = TableData(file(content), "id", Reading(**options))
        (encoder,), _ = data.fit_encoders(data.ids(), "y")
        np.testing.assert_array_equal(data.values(encoder, data.ids()), values)


def test_a_lone_row_is_read_by_the_conventions_of_training(file):
    data = TableData(file("id;x;day\n1;1.234;01/02/1970\n2;5,5;13/02/1970\n"), "id")
    encoders, _ = data.fit_encoders(data.ids(), "y")
    assert [e.describe() for e in encoders] == ["numbers with a decimal comma", "dates, day first"]
    alone = TableData(file("id;x;day\n1;1.234;01/02/1970\n"), "id")
    assert [alone.values(encoder, ["1"]).item() for encoder in encoders] == [1234, 31]


def test_types_can_be_forced_and_a_misspelt_column_is_refused(monkeypatch):
    frame = CLEAN.assign(rank=range(ROWS))
    data = TableData(frame, "id", Reading(categorical="gaps", numeric="rank"))
    kinds = {encoder.name: encoder.type for encoder in data.fit_encoders(data.ids(), "y")[0]}
    assert (kinds["gaps"], kinds["rank"]) == ("categorical", "numeric")
    with pytest.raises(MIVFLError, match=r"no column 'citty'.*--drop"):
        understood(CLEAN, drop="citty")
    monkeypatch.setitem(LIMITS, "categories", 2)
    with pytest.raises(MIVFLError, match="'city' has more than 2 categories"):
        understood(CLEAN)


@given(
    value=st.decimals(-(10**9), 10**9, places=2),
    mark=st.sampled_from(".,"),
    form=st.sampled_from(["{:f}", "{:,f}", "${:,f}", "{:,f} eur", "{:e}"]),
)
def test_any_amount_keeps_its_value(value, mark, form):
    text = form.format(value).translate(EUROPEAN if mark == "," else {})
    assert float(number_meanings(text)[mark]) == float(value)


@given(day=st.dates(date(1940, 1, 1), date(2039, 12, 31)), glue=st.sampled_from("/-"))
def test_any_date_keeps_its_day(day, glue):
    for order, parts in {"dmy": "%d %m %y", "mdy": "%m %d %Y", "ymd": "%y %m %d"}.items():
        meanings = date_meanings(day.strftime(parts.replace(" ", glue)))
        assert float(meanings[order]) == (day - date(1970, 1, 1)).days


@pytest.mark.parametrize(
    ("trained", "new", "outcome"),
    [
        (["1.5", "2.5"], ["1,5", "2,125"], [1.5, 2.125]),
        (["13/1/1970", "1/1/1970"], [*(f"{d}/2/1970" for d in range(3, 9)), "4/13/1970"], "line 8"),
        (["12%", "15%"], ["0.5", "0.1"], [0.5, 0.1]),
        (["12%", "15%"], ["12", "15"], "another currency or unit"),
        (["12", "15"], ["12%", "15%"], "another currency or unit"),
        (["$12", "$15"], ["12 USD", "$ -"], [12, 0]),
        (["$12", "$15"], ["¥12"], "another currency or unit"),
    ],
)
def test_a_later_export_may_change_its_habits_but_not_its_meaning(file, trained, new, outcome):
    data = TableData(file(column(*trained)), "id")
    (encoder,), _ = data.fit_encoders(data.ids(), "y")
    data = TableData(file(column(*new)), "id")
    if isinstance(outcome, str):
        with pytest.raises(MIVFLError, match=outcome):
            data.values(encoder, data.ids())
    else:
        assert data.values(encoder, data.ids()).tolist() == outcome


def test_rows_of_data_are_never_taken_for_a_header(file):
    rows = "".join(f"P{i},{i * i},{i / 7}\n" for i in range(1, 9))
    assert len(TableData(file("id,a,b\nP0,pending,pending\n" + rows), "id").ids()) == 9
    with pytest.raises(MIVFLError, match="no column 'id'"):
        TableData(file("person,state,x\nP0,ID,5\n" + rows), "id")
    with pytest.raises(MIVFLError, match="blank IDs"):
        TableData(file("id,a\n,yes\nP1,no\nP2,yes\n"), "id")
