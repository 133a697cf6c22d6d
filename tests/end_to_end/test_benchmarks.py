"""The benchmarks and assurance experiments measure what they say. No time is asserted."""

import pytest

from simulations.audit.attacks import Organisations
from simulations.benchmarks import deployed, explain, rounds, scale
from simulations.datasets.synthetic import synthetic
from simulations.experiments.assurance import decisions, faithfulness, leakage
from simulations.experiments.lab import Lab


@pytest.fixture
def lab(tmp_path):
    return Lab(tmp_path, tmp_path, quick=True)


@pytest.mark.parametrize("benchmark", [rounds, scale, deployed, explain])
def test_every_row_fills_its_columns(benchmark, lab):
    if benchmark is explain:
        pytest.importorskip("shap")
    table = benchmark.outputs(lab)[0]
    assert {len(cells) for cells in table.rows.values()} == {len(table.columns)}


def test_rounds_counts_two_exchanges_a_step_and_ends_on_the_runs_own_score(lab):
    plain = rounds.PlainTrial("D2-2", 0).run(lab, {})
    assert [trips for trips, _, _ in plain["curve"][:3]] == [3, 5, 7]
    assert plain["curve"][0][1] == 2 * 2 * 1138 * 64 * 4
    assert plain["auroc"] > 0.8
    found = rounds.RoundsTrial("D2-2", 0).run(lab, {"auroc": 0.5})
    assert found["trips"] == 4
    data = synthetic("D2-2", 0, 1500)
    run = rounds.federated.train(data, rounds=4, masked_rounds=1, head="additive", judge=False)
    curve = list(rounds._curve(data, rounds=4, head="additive", judge=False))
    assert curve[-1][2] == pytest.approx(run.metrics["test"]["all_features"]["auroc"], abs=1e-4)


def first_columns(organisations, every=Organisations._secrets.func):
    return {party: own[:1] for party, own in every(organisations).items()}


def test_the_audit_counts_the_labels_that_randomised_response_keeps(lab, monkeypatch):
    monkeypatch.setattr(Organisations, "_secrets", property(first_columns))  # all take long
    found = leakage.AuditTrial("D2-2", 0, settings=(("label_epsilon", 2),)).run(lab, {})
    assert 0.95 < found["findings"]["labels"]["recovered"] < 0.995  # an AUROC; it keeps 88%


def test_making_the_adverse_reasons_typical_lowers_the_risk(lab):
    found = decisions.LendingTrial("D2-2", 0).run(lab, {})
    assert found["toward.adverse"] == found["patchy.scored"] == 1
    assert found["toward.risk"] < found["risk"] - 0.1


def test_the_judge_prefers_shaps_columns_to_random_ones(lab):
    pytest.importorskip("shap")
    found = faithfulness.JudgeTrial("D2-2", 0).run(lab, {})
    assert found["shap"] < found["random"]
