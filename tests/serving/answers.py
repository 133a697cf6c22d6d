"""Ask a service, and hold its answers against `explain`'s."""

import pandas as pd
import pytest

IDS = [f"c{i:05}" for i in range(100, 132)]


def ask(client, ids, status=200, **fields):
    response = client.post("/v1/explain", json={"ids": ids, **fields})
    assert response.status_code == status, response.text
    return response.json()


def statuses(client, ids, **fields):
    return [result["status"] for result in ask(client, ids, **fields)["results"]]


def assert_as_explained(results, expected):
    predictions = expected.predictions.set_index("id")
    for result in results:
        line = predictions.loc[result["id"]]
        assert result["status"] == line["status"]
        if pd.isna(line["prediction"]):
            assert (result["prediction"], result["reasons"]) == (None, [])
            continue
        flat = result | {f"p_{name}": p for name, p in (result["probabilities"] or {}).items()}
        assert {key: flat[key] for key in line.index} == pytest.approx(dict(line), abs=1e-6)
        reasons = _lines(expected.explanations, result["id"], "rank")
        assert result["reasons"] == [pytest.approx(reason, abs=1e-6) for reason in reasons]
        assert ("notices" in result) == (expected.notices is not None)
        if "notices" in result:
            assert result["notices"] == _lines(expected.notices, result["id"])


def _lines(table, id_, *dropped):
    return table[table["id"] == id_].drop(columns=["id", *dropped]).to_dict("records")
