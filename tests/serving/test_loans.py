"""Live scoring of several rows for a person, and of a database that changes meanwhile."""

import pandas as pd
import pytest
import sqlalchemy as sql

import mivfl
from mivfl_flwr.io.tables.database import DatabaseTable
from mivfl_flwr.party.live import LiveClient
from tests.loans import LOANS, borrowers, with_later_loans
from tests.serving.answers import IDS, ask, assert_as_explained
from tests.serving.conftest import SETTINGS

DAY = "2024-06-01"


@pytest.fixture
def loans(lending, request):
    """The same services, for a model of the bureau's loans."""
    data, settings = with_later_loans(borrowers()), SETTINGS[getattr(request, "param", "scorecard")]
    reading = {"bureau": LOANS}
    model = mivfl.train(data.labels, "y", data.tables, reading=reading, as_of="applied", **settings)
    model.save(lending.folder / "run", overwrite=True)
    data.write(lending.folder)
    lending.federation, lending.model = data, model
    return lending


def assert_as_in_a_batch(loans, client):
    tables, ids = loans.federation.tables, [*IDS, "nobody"]
    for dated in ({"as_of": DAY}, {}):
        expected = loans.model.explain(tables, ids=ids, strict=False, **dated)
        assert_as_explained(ask(client, ids, **dated)["results"], expected)
        for id_ in (*IDS[:3], "nobody"):
            assert_as_explained(ask(client, [id_], **dated)["results"], expected)


@pytest.mark.parametrize("loans", ["scorecard", "fast"], indirect=True)
def test_a_file_and_posted_rows_are_scored_as_in_a_batch(loans):
    assert_as_in_a_batch(loans, client := loans.serve())
    own = loans.federation.tables["bureau"].query("id == @IDS[1]").assign(id=IDS[2])
    rows = {"bureau": own.astype({"opened": str}).to_dict("records")}
    expected = loans.model.explain(
        loans.federation.tables | {"bureau": own}, ids=IDS[2:3], as_of=DAY
    )
    assert_as_explained(ask(client, IDS[2:3], rows=rows, as_of=DAY)["results"], expected)
    assert "as_of" in ask(client, IDS, 422, as_of="soon")["detail"]
    assert client.get("/health").status_code == 200


def test_a_database_is_asked_for_one_persons_rows_and_agrees(loans, database, monkeypatch):
    engine = sql.create_engine(database, poolclass=sql.NullPool)
    loans.federation.tables["bureau"][::-1].to_sql("loans", engine, index=False)
    monkeypatch.delattr(DatabaseTable, "read")
    options = {"table": "loans", "aggregate": ",".join(LOANS.aggregate), "time": "opened"}
    party = loans.serve_party("bureau", data=database, **options)
    assert_as_in_a_batch(loans, loans.reach(bureau=party))


def test_a_model_without_as_of_takes_no_date(lending):
    assert "without `as-of`" in ask(lending.serve(), IDS, 422, as_of=DAY)["detail"]


@pytest.mark.parametrize("lending", ["scorecard", "fast"], indirect=True)
def test_reasons_are_for_the_row_that_was_scored_though_the_database_changes(lending, monkeypatch):
    url, tables = f"sqlite:///{lending.folder / 'bank.db'}", lending.federation.tables
    engine = sql.create_engine(url, poolclass=sql.NullPool)
    tables["bank"].to_sql("people", engine, index=False)
    client, step = lending.serve("--table=bank=people", bank=url), LiveClient.step

    def changing(party, *given):
        answer = step(party, *given)
        if party.name == "bank":
            with engine.begin() as connection:
                connection.execute(sql.text("UPDATE people SET debt = 0.1 - debt / 2"))
        return answer

    monkeypatch.setattr(LiveClient, "step", changing)
    expected = lending.model.explain(tables, ids=IDS)
    assert_as_explained(ask(client, IDS)["results"], expected)
    later = pd.DataFrame(ask(client, IDS)["results"])
    assert later["other"].tolist() != expected.predictions["other"].tolist()


@pytest.mark.parametrize("lending", ["scorecard", "fast"], indirect=True)
def test_an_answer_warns_of_each_cell_that_could_not_be_used(lending):
    rows = {
        "bank": [{"id": IDS[0], "debt": "lots", "income": 0, "b0": 1e6, "b1": 0}],
        "telco": [{"id": IDS[0], "plan": "satellite", "calls": None, "region": "n"}],
    }
    odd, usual = ask(lending.serve(), IDS[:2], rows=rows)["results"]
    assert usual["warnings"] == []
    assert odd["warnings"] == [
        {"party": "bank", "feature": "b0", "kind": "out-of-range"},
        {"party": "bank", "feature": "debt", "kind": "unreadable"},
        {"party": "telco", "feature": "plan", "kind": "unknown"},
    ]
