"""The service proposes what `what_if` proposes, and logs no decision for it."""

import pytest


@pytest.mark.parametrize("lending", ["scorecard"], indirect=True)
def test_a_live_what_if_is_the_batchs_and_needs_the_partys_leave(lending):
    tables, log = lending.federation.tables, lending.folder / "decisions.jsonl"
    ids, mine = lending.model.predictions["id"].tolist(), {"changeable": "debt"}
    allowed = lending.serve_party("bank", policy='actions = ["serve", "what-if"]', **mine)
    client = lending.reach(f"--log={log}", bank=allowed)
    results = client.post("/v1/what-if", json={"ids": ids}).raise_for_status().json()["results"]
    assert not (log.exists() and log.read_text())
    assert [bool(own["changes"]) for own in results] == lending.model.predictions[
        "flagged"
    ].tolist()
    expected = lending.model.what_if(tables, ids=ids, changeable={"bank": ["debt"]})
    told = {
        own["id"]: change["value"]
        for own in results
        for change in own["changes"]
        if change["value"]
    }
    assert len(told) > 10
    assert told == dict(expected.dropna()[["id", "value"]].to_numpy())
    refused = lending.reach(bank=lending.serve_party("bank", **mine)).post(
        "/v1/what-if", json={"ids": ids}
    )
    assert (refused.status_code, refused.json()["party"]) == (403, "bank")
