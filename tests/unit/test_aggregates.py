"""Several rows for a person, as the columns that a party makes of them."""

import numpy as np
import pandas as pd
import pytest

from mivfl_flwr import MIVFLError, Policy, Reading
from mivfl_flwr.party.data.live import LiveTable
from mivfl_flwr.party.data.tables import TableData
from tests.loans import LOANS, borrowers, with_later_loans

DATA = with_later_loans(borrowers(120))
TABLE, IDS = DATA.tables["bureau"], DATA.labels["id"].tolist()
DAYS = dict(zip(IDS, (DATA.labels["applied"] - pd.Timestamp(0)).dt.days, strict=True))


def columns(source, policy=None, **options):
    data = TableData(source, "id", Reading(**LOANS.model_dump() | options), policy).before(DAYS)
    found = {}
    for encoder in data.fit_encoders(IDS, "y")[0]:
        values = pd.Series(data.values(encoder, IDS), IDS)
        levels = dict(enumerate(getattr(encoder, "levels", ())))
        found[encoder.name] = values.map(levels) if levels else values
    return pd.DataFrame(found)


def test_each_aggregate_is_what_pandas_makes_of_the_earlier_rows():
    earlier = TABLE.merge(DATA.labels).query("opened < applied")
    people, found = earlier.groupby("id"), columns(TABLE)
    last = earlier[earlier["opened"] == people["opened"].transform("max")].groupby("id")
    expected = {"number of rows": people.size().reindex(IDS, fill_value=0).astype(float)}
    for name in ("arrears", "balance"):
        for word, how in {"sum": "sum", "mean": "mean", "minimum": "min", "maximum": "max"}.items():
            expected[f"{word} of {name}"] = people[name].agg(how)
        expected[f"latest {name}"] = last[name].max()
    expected["latest status"] = last["status"].max().reindex(IDS, fill_value="")
    pd.testing.assert_frame_equal(found, pd.DataFrame(expected, IDS), check_like=True)
    assert (found["number of rows"] == 0).sum() == 12


@pytest.mark.parametrize("form", ["csv", "european", "parquet"])
def test_a_file_gives_the_same_in_any_format_and_order(tmp_path, form):
    path, turned = tmp_path / "loans", TABLE[::-1]
    european = {"sep": ";", "decimal": ",", "date_format": "%d.%m.%Y %H:%M"}
    if form == "parquet":
        turned.to_parquet(path, index=False, row_group_size=100)
    else:
        turned.to_csv(path, index=False, **(european if form == "european" else {}))
    pd.testing.assert_frame_equal(columns(path), columns(TABLE), check_exact=True)


def test_only_aggregates_that_suit_a_column_are_made():
    count = np.arange(len(TABLE))
    table = TABLE[["id", "opened"]].assign(
        loan_no=7 * count, late=count % 3 == 0, due=TABLE["opened"], product=count % 4, y=count % 2
    )
    found = columns(table, aggregate="sum,max,latest", categorical="product")
    assert set(found) == {
        *("sum of late", "maximum of late", "latest late"),
        *("maximum of due", "latest due", "latest product"),
    }


def test_an_option_names_one_aggregate_or_all_of_a_column():
    names = set(columns(TABLE, aggregate="sum,latest", drop="Arrears, sum of balance"))
    assert names == {"latest balance", "latest status"}
    options = {"increasing": "arrears", "group": "debts: balance, number of rows"}
    data = TableData(
        TABLE, "id", Reading(aggregate="count,sum,max", time="opened", **options)
    ).before(DAYS)
    features = data.features(data.fit_encoders(IDS, "y")[0], IDS)
    assert {f.name for f in features if f.directed} == {"sum of arrears", "maximum of arrears"}
    assert sum(feature.group == "debts" for feature in features) == 3
    assert data.named("balance") == {"sum of balance", "maximum of balance"}


def test_a_special_value_is_no_amount_but_may_be_the_latest():
    coded = columns(TABLE.assign(arrears=TABLE["arrears"].replace(1, -9)), special="arrears: -9")
    blank = columns(TABLE.assign(arrears=TABLE["arrears"].replace(1, np.nan)))
    pd.testing.assert_series_equal(coded["sum of arrears"], blank["sum of arrears"])
    assert (coded["latest arrears"] == -9).any()


def test_a_policy_covers_the_aggregates_and_an_opt_out_every_row():
    policy = Policy(columns=("status", "sum of balance"))
    assert set(columns(TABLE, policy)) == {"latest status", "sum of balance"}
    assert not policy.allows("latest status", Reading())
    data = TableData(TABLE, "id", LOANS, policy := Policy(opted_out=(IDS[3],)))
    assert (data.opted_out, len(data)) == (1, len(IDS) - 1)
    with pytest.raises(MIVFLError, match="opted out"):
        data.before(DAYS)
    assert [*LiveTable(TABLE, "id", LOANS, policy).find(IDS[2:4], dates=DAYS).tables] == [IDS[2]]


def test_posted_text_is_read_as_in_training(tmp_path):
    TABLE.to_csv(path := tmp_path / "loans.csv", index=False, sep=";", decimal=",")
    encoders = TableData(path, "id", LOANS).before(DAYS).fit_encoders(IDS, "y")[0]
    (total,) = (encoder for encoder in encoders if encoder.name == "sum of balance")
    cells = ("1,250", "2", "n/k")
    given = [{"id": "new", "opened": "2020-01-01", "balance": cell} for cell in cells]
    rows = LiveTable(path, "id", LOANS, Policy()).find(["new"], given, {"new": 20_000})
    assert rows.tables["new"].values(total, ["new"]) == [3.25]
    assert (0, "sum of balance", "unreadable") in rows.flaws([total], ["new"])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "repeated IDs.*--aggregate"),
        ({"time": "opened"}, "--aggregate"),
        ({"aggregate": "latest"}, "--time"),
        ({"aggregate": "median"}, "'count', 'sum'"),
        ({"aggregate": "sum", "time": "closed"}, "no column 'closed'.*--time"),
        ({"aggregate": "sum", "time": "status"}, "'status'.* no date on line 2"),
        ({"aggregate": "sum"}, "trained with its --time"),
    ],
)
def test_what_cannot_be_aggregated_is_refused_and_no_cell_is_quoted(options, cause):
    with pytest.raises(MIVFLError, match=cause) as refusal:
        TableData(TABLE.assign(status="SECRET"), "id", Reading(**options)).before(DAYS)
    assert "SECRET" not in str(refusal.value)
