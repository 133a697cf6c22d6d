"""The evidence, the page in a browser, and results in Python."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import mivfl
from mivfl_flwr import MIVFLError
from mivfl_flwr.io.results import Results
from mivfl_flwr.report import page as report
from mivfl_flwr.server.evaluation import scoring
from mivfl_flwr.server.labels.target import Target
from tests.support import BRIEF, BRIEF_FLAGS, Federation, coin, lenders, noise, read

SCRIPT = "</script><script>document.title='run'</script><img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def browser():
    if not (path := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("There is no chromium on the PATH.")
    from playwright.sync_api import sync_playwright

    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=quiet)


@pytest.fixture
def visit(browser):
    """Open a run's report, and afterwards require that it neither complained nor fetched."""
    page, complaints, requests = browser.new_page(), [], []
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", lambda error: complaints.append(error))
    page.on("dialog", lambda dialog: (complaints.append(dialog.message), dialog.dismiss()))
    page.on("request", lambda request: requests.append(request.url))

    def open_(run):
        page.goto((run / "report.html").as_uri())
        return page

    yield open_
    page.close()
    assert not complaints
    assert requests
    assert all(url.endswith("/report.html") or url.startswith("data:") for url in requests)


def look_up(page, id_):
    page.fill("#lookup input", id_)
    page.press("#lookup input", "Enter")
    return page.inner_text("#answer")


def test_the_page_looks_up_an_id_and_draws_signed_bars(trained, visit):
    page, reasons = visit(trained.run), read(trained.run / "explanations.csv")
    mixed = reasons.groupby("id").filter(
        lambda own: own.effect.min() < -0.3 < 0.3 < own.effect.max()
    )
    own = mixed[mixed.id == mixed.id.iloc[-1]]
    assert f"ID {own.id.iloc[0]} is predicted as" in look_up(page, own.id.iloc[0])
    lines = page.locator("#answer tr").all()[1:]
    for line, reason in zip(lines, own.itertuples(), strict=True):
        assert line.inner_text().split()[:2] == [reason.feature, reason.party]
        axis, bar = (line.locator(part).bounding_box() for part in (".signed", ".signed i"))
        middles = [box["x"] + box["width"] / 2 for box in (axis, bar)]
        assert np.sign(middles[1] - middles[0]) == np.sign(reason.effect)
    assert "is not among the rows" in look_up(page, "constructor")
    assert "same as income at party bank" in page.inner_text("#shared")
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_markup_in_a_column_a_class_or_an_id_stays_text(tmp_path, visit):
    x = np.random.default_rng(0).normal(size=100)
    ids = [f"{SCRIPT}{i}" for i in range(100)]
    labels = pd.DataFrame({"id": ids, SCRIPT + "y": np.where(x > 0, SCRIPT, "no")})
    table = pd.DataFrame({"id": ids, SCRIPT: x, SCRIPT + "copy": x})
    model = mivfl.train(labels, SCRIPT + "y", {"bank": table}, rounds=4, masked_rounds=1)
    model.save(tmp_path / "run")
    page = visit(tmp_path / "run")
    id_ = model.predictions.id[model.predictions.prediction == SCRIPT].iloc[0]
    assert look_up(page, id_).count(SCRIPT) == 3
    assert SCRIPT in page.inner_text("#columns")
    assert page.title().startswith(SCRIPT)
    assert (page.locator("script").count(), page.locator("img").count()) == (2, 0)


def test_a_large_run_embeds_a_stated_subset(trained, tmp_path, monkeypatch, visit):
    monkeypatch.setattr(report, "MOST_ROWS", 10)
    results = Results.read(trained.run)
    report.write_report(results, tmp_path)
    page = visit(tmp_path)
    assert f"holds 10 of the {len(results.predictions)} rows" in page.inner_text("#lookup")
    assert "not on this page" in look_up(page, results.predictions.id[1])
    assert "predicted as" in look_up(page, results.predictions.id.iloc[-1])


def test_a_run_with_no_reasons_has_a_report(trained, tmp_path):
    results = Results.read(trained.run)
    report.write_report(replace(results, explanations=results.explanations[:0]), tmp_path)
    assert "Verdict" in (tmp_path / "report.html").read_text()


def test_report_rebuilds_the_page_and_show_prints_a_row(trained, tmp_path, command):
    run = shutil.copytree(trained.run, tmp_path / "run")
    (run / "report.html").unlink()
    assert command("report", run)[0] == 0
    assert (run / "report.html").read_text() == (trained.run / "report.html").read_text()
    last = read(run / "explanations.csv").tail(3)
    status, printed = command("show", run, last.id.iloc[0])
    assert status == 0
    assert all(f"{effect:+.3g}" in printed for effect in last.effect)
    assert "no line for ID 'nobody'" in command("show", run, "nobody")[1]
    assert "holds no metrics.json" in command("report", tmp_path)[1]


def test_the_judge_prefers_the_reasons_to_other_columns(trained):
    evidence = json.loads((trained.run / "metrics.json").read_text())["evidence"]
    judged, curve = evidence["faithfulness"], evidence["k_curve"]
    assert judged["random"]["excess_interval"][0] > 0.05
    assert judged["unselected"]["auroc"] < 0.65 < 0.9 < judged["selected"]["auroc"]
    assert {c["feature"] for c in judged["best_fixed"]["columns"]} == {"debt", "plan", "score"}
    assert curve[0]["k"] == 1
    assert curve[0]["loss"] > curve[2]["loss"] + 0.05
    assert evidence["calibration"]["error"] < 0.08


def test_the_report_tells_a_useful_party_from_noise_and_from_a_copy(tmp_path):
    random, rows = np.random.default_rng(0), 3000
    job, debt = random.integers(6, size=rows), random.normal(size=rows)
    useful = {"job": np.array(list("abcdef"))[job], "debt": debt, **noise(random, rows, "u", 1)}
    federation = Federation.of(
        coin(random, 4 * (job % 2) - 2 + debt),
        useful=useful,
        idle={"postcode": [f"p{i}" for i in random.integers(200, size=rows)]}
        | noise(random, rows, "n", 2),
        echo={f"their {name}": column for name, column in useful.items()},
    )
    model = mivfl.train(federation.labels, "y", federation.tables, k=2)
    verdicts = {p: found["verdict"] for p, found in model.metrics["evidence"]["parties"].items()}
    assert verdicts == {"useful": "useful", "idle": "nothing", "echo": "copy"}
    ranking = model.ranking().set_index("feature")
    assert list(ranking.index[:2]) == ["job", "debt"]
    assert ranking.share.get("postcode", 0) < 0.05
    assert ranking.rows["job"] == 1
    model.save(tmp_path / "run")
    text = (tmp_path / "run" / "report.html").read_text()
    assert "a copy of useful" in text
    assert "Party &#39;idle&#39; adds nothing" in text


def test_shuffled_labels_are_no_better_than_chance(trained, tmp_path):
    federation = trained.federation
    labels = federation.labels.assign(y=np.random.default_rng(0).permutation(federation.labels.y))
    mivfl.train(labels, "y", federation.tables, rounds=6, masked_rounds=1).save(tmp_path / "run")
    assert "no better than chance" in (tmp_path / "run" / "report.html").read_text()
    assert "no better than chance" not in (trained.run / "report.html").read_text()


def test_the_judge_changes_no_prediction_and_its_absence_is_stated(trained, tmp_path):
    runs = [trained.federation.train(tmp_path, judge=on, **BRIEF).results() for on in (True, False)]
    pd.testing.assert_frame_equal(runs[0].explanations, runs[1].explanations, check_exact=True)
    assert "unjudged" in [found["kind"] for found in runs[1].metrics["evidence"]["warnings"]]


def test_scores_agree_with_scikit_learn_even_with_ties():
    random = np.random.default_rng(0)
    logits = random.normal(size=(2000, 1)).round(1)
    y = coin(random, logits[:, 0])
    target = Target(name="y", task="binary", classes=["0", "1"], positive="1")
    labels = y.astype(str).astype(object)
    assert scoring.score(target, logits, labels) == pytest.approx(
        {
            "auroc": metrics.roc_auc_score(y, logits),
            "auprc": metrics.average_precision_score(y, logits),
            "accuracy": metrics.accuracy_score(y, logits > 0),
            "log_loss": metrics.log_loss(y, 1 / (1 + np.exp(-logits))),
        }
    )
    accuracy = scoring.resampled(target, logits, labels)["accuracy"]
    binomial = np.sqrt(accuracy.mean() * (1 - accuracy.mean()) / len(y))
    assert np.ptp(scoring.interval(accuracy)) == pytest.approx(2 * 1.96 * binomial, rel=0.15)


def test_a_result_plots_itself_and_converts_to_shap(trained):
    model = mivfl.load(trained.run)
    own = model.explanations.tail(3)
    bars = model.plot(own.id.iloc[0]).axes[0].patches
    assert [bar.get_width() for bar in bars] == pytest.approx(own.effect.tolist())
    leaders = [label.get_text() for label in model.plot().axes[0].get_yticklabels()[:3]]
    assert set(leaders) == {"debt", "plan", "score"}
    with pytest.raises(MIVFLError, match="not among the rows"):
        model.plot("nobody")
    pytest.importorskip("shap")
    converted = model.to_shap()
    last = dict(zip(converted.feature_names, converted.values[-1], strict=True))
    assert {n: v for n, v in last.items() if v} == dict(zip(own.feature, own.effect, strict=True))


def test_an_explain_run_has_loose_lookup_shared_columns_and_warnings(tmp_path, command, visit):
    federation = lenders(200)
    labels, parties = federation.write(tmp_path)
    flags = ["--id-match=loose", *BRIEF_FLAGS, "--out", tmp_path / "run"]
    assert command("train", *labels, *parties, *flags)[0] == 0
    flipped = federation.labels.replace({"default": "repaid", "repaid": "default"})
    flipped.to_csv(tmp_path / "later.csv", index=False)
    flags = ["--labels", tmp_path / "later.csv", "--toward=default", "--out", tmp_path / "new"]
    assert command("explain", tmp_path / "run", *parties, *flags)[0] == 0
    assert "reasons toward default only" in command("show", tmp_path / "new", "C-00050")[1]
    page = visit(tmp_path / "new")
    assert "reasons toward default only" in look_up(page, "C-00050")
    assert "no better than chance" in page.inner_text("#verdict")
    assert "same as income" in page.inner_text("#shared")


def test_a_party_with_no_test_rows_gets_no_verdict(tmp_path):
    federation = lenders(200)
    federation.labels["part"] = ["train"] * 150 + ["test"] * 50
    federation.tables["telco"] = federation.tables["telco"].sort_values("id")[:100]
    job = federation.train(tmp_path, absent="score", split_column="part", **BRIEF)
    parties = job.results().metrics["evidence"]["parties"]
    assert [name for name, found in parties.items() if found["verdict"] is None] == ["telco"]
