"""A service stops deciding, and says so, while a party's file is broken."""

import pytest

from tests.serving.answers import IDS, ask


@pytest.mark.parametrize("lending", ["scorecard"], indirect=True)
def test_an_amount_in_cents_fails_requests_and_health_until_it_is_mended(lending):
    client, bank = lending.serve(), lending.federation.tables["bank"]
    before = ask(client, IDS[:1])["results"]
    bank.assign(debt=100 * bank["debt"]).to_csv(lending.file("bank"), index=False)
    assert "column 'debt'" in ask(client, IDS[:1], 502)["detail"]
    assert client.get("/health").status_code == 503
    bank.to_csv(lending.file("bank"), index=False)
    assert ask(client, IDS[:1])["results"] == before
