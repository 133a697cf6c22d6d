"""The evidence, the page in a browser, and results in Python."""

import json
import re
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import mivfl
from mivfl.cli import main as cli
from mivfl_flwr import MIVFLError
from mivfl_flwr.io import folders
from mivfl_flwr.io.results import Results
from mivfl_flwr.report import lookup, predictions, wording
from mivfl_flwr.report import page as report
from mivfl_flwr.report.summary import summarise
from mivfl_flwr.server.evaluation import evidence, scoring
from mivfl_flwr.server.labels.target import Target
from tests.conftest import Trained
from tests.support import BRIEF, BRIEF_FLAGS, ROOT, Federation, coin, lenders, noise, read

SCRIPT = "</script><script>document.title='run'</script><img src=x onerror=alert(1)>"
UNFIT = "unfit between organisations that may not share labels"
COLUMN = {"party": "telco", "feature": "plan", "measure": "auroc"}
NEAR = {"inferred": 0.61, "floor": 0.6}
ATTACK = COLUMN | NEAR | {"attacker": "bank"}
AUDIT = {
    "method": "fast",
    "own": None,
    "labels": {"measure": "accuracy", "recovered": 1, "floor": 0.8, "party": "bank"}
    | {"rare_class": None},
    "columns": [COLUMN | {"training": NEAR, "explaining": NEAR}],
    "between_parties": [ATTACK],
    "known_share": 0.2,
}


@pytest.fixture(scope="module")
def lender(tmp_path_factory):
    """A scorecard with a cut-off, fairness and k = 2, whose bureau lacks many who default."""
    folder, federation = tmp_path_factory.mktemp("lender"), lenders(1500)
    labels, bureau = (
        federation.labels.assign(sex=["female", "male"] * 750),
        federation.tables["bureau"],
    )
    unknown = labels.id[labels.y == "default"][::3]
    federation.labels, federation.tables["bureau"] = labels, bureau[~bureau.id.isin(unknown)]
    labels, parties = federation.write(folder)
    (folder / "words.csv").write_text("column,code,high,low,missing\ndebt,B1,Debts are high,,\n")
    flags = [
        "--cutoff=0.4",
        "--protected=sex",
        "--exclude=b1",
        "--seed=7",
        "--absent=score",
        "--k=2",
    ]
    flags += [f"--reasons=bank={folder / 'words.csv'}", f"--out={folder / 'run'}"]
    cli.app(["train", *labels, *parties, *flags], standalone_mode=False)
    return Trained(federation, labels, parties, folder / "run")


@pytest.fixture(scope="module")
def tab():
    if not (path := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("There is no chromium on the PATH.")
    from playwright.sync_api import sync_playwright

    quiet = [
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-quic",
        "--disable-gpu",
    ]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=quiet).new_page()


@pytest.fixture
def visit(tab):
    """Open a run's report, and afterwards require that it neither complained nor fetched."""
    complaints, requests, size = [], [], tab.viewport_size
    listeners = {
        "console": lambda message: complaints.append(message.text),
        "pageerror": lambda error: complaints.append(error),
        "dialog": lambda dialog: (complaints.append(dialog.message), dialog.dismiss()),
        "request": lambda request: requests.append(request.url),
    }
    for listener in listeners.items():
        tab.on(*listener)

    def open_(run, name="report.html"):
        tab.goto((run / name).as_uri())
        return tab

    yield open_
    tab.goto("about:blank")
    for listener in listeners.items():
        tab.remove_listener(*listener)
    tab.set_viewport_size(size)
    tab.emulate_media(media="null")
    assert not complaints
    assert requests
    assert all(re.fullmatch(r"data:.*|file:.*(\.html|/report-rows/\d+\.js)", u) for u in requests)


def look_up(page, id_):
    page.evaluate("document.getElementById('answer').replaceChildren()")
    page.fill("#lookup input", id_)
    page.press("#lookup input", "Enter")
    page.wait_for_selector("#answer p")
    return page.inner_text("#answer")


def overflow(page, boxes="html, .scroll"):
    """Return how far the unfolded page, or a table in it, is wider than a small phone."""
    page.set_viewport_size({"width": 320, "height": 700})
    page.evaluate("document.querySelectorAll('details').forEach((d) => (d.open = true))")
    return max(
        page.eval_on_selector_all(boxes, "(all) => all.map((b) => b.scrollWidth - b.clientWidth)")
    )


BROKEN_WORDS = """() => {
  const texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
  const [range, broken] = [new Range(), []];
  while (texts.nextNode()) {
    for (const word of texts.currentNode.data.matchAll(/\\w+/g)) {
      range.setStart(texts.currentNode, word.index);
      range.setEnd(texts.currentNode, word.index + word[0].length);
      if (new Set([...range.getClientRects()].map((box) => box.top)).size > 1) broken.push(word[0]);
    }
  }
  return broken;
}"""


def rebuilt(results, folder, **metrics):
    """Write the page of results, with some of their metrics replaced."""
    report.write_report(replace(results, metrics=results.metrics | metrics), folder)
    return folder


def bars(page, section):
    """Return each line's first word and figure, once sure that its bar draws that figure."""
    lines = page.locator(f"{section} tbody tr").all()
    names = [line.inner_text().split()[0] for line in lines]
    sizes = np.array([float(line.locator("td").nth(-2).inner_text().split()[0]) for line in lines])
    widths = np.array([line.locator(".bar i").bounding_box()["width"] for line in lines])
    assert widths / widths[0] == pytest.approx(sizes.clip(0) / sizes[0], abs=0.02)
    assert sizes.tolist() == sorted(sizes, reverse=True)
    return dict(zip(names, sizes, strict=True))


def test_the_page_looks_up_an_id_and_draws_signed_bars(trained, visit):
    page, reasons = visit(trained.run), read(trained.run / "explanations.csv")
    mixed = reasons.groupby("id").filter(
        lambda own: own.effect.min() < -0.3 < 0.3 < own.effect.max()
    )
    own = mixed[mixed.id == mixed.id.iloc[-1]].sort_values("effect", key=abs, ascending=False)
    assert page.input_value("#lookup input") == page.inner_text("#answer") == ""
    chance = read(trained.run / "predictions.csv").set_index("id").p_default[own.id.iloc[0]]
    assert f"a probability of {chance:.1%} that y is default" in look_up(page, own.id.iloc[0])
    total = float(page.inner_text("#answer .total").split()[-1])
    assert total == pytest.approx(np.log(chance / (1 - chance)), rel=0.01, abs=0.002)
    lines = page.locator("#answer .reason").all()
    for line, reason in zip(lines, own.itertuples(), strict=True):
        assert line.inner_text().split()[:2] == [reason.feature, reason.party]
        assert ("raises" if reason.effect > 0 else "lowers") in line.inner_text()
        axis, bar = (line.locator(part).bounding_box() for part in (".signed", ".signed i"))
        middles = [box["x"] + box["width"] / 2 for box in (axis, bar)]
        assert np.sign(middles[1] - middles[0]) == np.sign(reason.effect)
    assert "is not among the rows" in look_up(page, "constructor")
    page.keyboard.type("next")
    assert page.input_value("#lookup input") == "next"
    learnt = read(trained.run / "split.csv").query("split != 'test'").id.iloc[0]
    assert "The model learnt from" in look_up(page, learnt)
    assert "moves closely with income at party bank" in page.inner_text("#shared")


def test_a_print_opens_what_is_folded_and_holds_no_applicant(trained, visit):
    page = visit(trained.run)
    assert "masked-rounds" not in page.inner_text("body")
    page.evaluate(
        "addEventListener('beforeprint', () => "
        "(window.folded = document.querySelectorAll('details:not([open])').length))"
    )
    page.pdf()
    assert page.evaluate("[window.folded, document.querySelectorAll('[open]').length]") == [0, 0]
    page.emulate_media(media="print")
    assert "masked-rounds" in (printed := page.inner_text("body"))
    assert not re.search(r"\bc\d{5}\b", printed)
    assert not page.is_visible("nav")
    styles = [
        line.get_attribute("stroke-dasharray") for line in page.locator("#training polyline").all()
    ]
    assert len(set(styles)) == len(styles) > 2


@pytest.mark.parametrize("run", ["fast", "paper", "amount", "classes", "absent", "images", "text"])
def test_each_task_is_worded_as_in_the_terminal_and_fits_a_phone(tmp_path, command, visit, run):
    results = Results.read(ROOT / "tests/saved/v1" / run)
    report.write_report(results, tmp_path)
    page = visit(tmp_path)
    for id_, said in [*predictions.in_words(results.metrics, results.predictions).items()][:3]:
        assert said in look_up(page, id_)
        assert said in command("show", ROOT / "tests/saved/v1" / run, id_)[1]
    assert ("the runner-up is" in said) == (run == "classes")
    assert overflow(page) == 0


def test_the_first_screen_has_the_figures_and_its_bars_draw_them(lender, visit):
    page, results = visit(lender.run), Results.read(lender.run)
    cards = [card.bounding_box() for card in page.locator(".cards > div").all()]
    assert len(cards) == 4
    assert max(card["y"] + card["height"] for card in cards) < 800
    auroc = results.metrics["test"]["all_features"]["auroc"]
    assert f"{auroc:.3f}\nAUROC\n{2 * auroc - 1:.3f}\nGini" in page.inner_text("#quality")
    worths = {party: own["worth"] for party, own in results.metrics["evidence"]["parties"].items()}
    assert bars(page, "#adds") == bars(page, "#parties") == pytest.approx(worths, abs=1e-3)
    assert "mivfl worth" in page.inner_text("#parties")
    sizes = results.explanations.effect.abs().groupby(results.explanations.feature).sum()
    debt = pytest.approx(sizes["debt"] / len(results.predictions), abs=1e-3)
    assert bars(page, "#leaders")["debt"] == bars(page, "#columns")["debt"] == debt


def test_a_look_up_opens_with_the_decision_and_lists_every_reason_of_the_notice(
    lender, visit, command
):
    page, notices = visit(lender.run), read(lender.run / "notices.csv")
    joined = notices.merge(read(lender.run / "explanations.csv"), "left", ["id", "feature"])
    id_ = joined[joined.importance.isna()].id.iloc[0]  # it cites a column beyond its k
    own = notices[notices.id == id_]
    assert look_up(page, id_).startswith("Flagged\n")
    items, table = page.locator("#answer li").all_inner_texts(), page.inner_text("#answer table")
    printed = command("show", lender.run, id_.upper())[1]
    for item, reason in zip(items, own.itertuples(), strict=True):
        assert item.startswith(reason.text)
        assert f"{reason.effect:+.3g}" in item
        assert f"{reason.feature}\n{reason.party}" in table
        assert re.search(rf"{reason.feature} +{reason.party} +\+{reason.effect:.3g}", printed)
    figures = [
        float(cell.split()[0]) for cell in page.locator("#answer td:nth-child(2)").all_inner_texts()
    ]
    assert sum(figures[:-1]) == pytest.approx(figures[-1], abs=0.03)
    assert "Debts are high (B1)" in look_up(page, notices.query("code == 'B1'").id.iloc[0])
    answer = look_up(page, notices.query("feature == 'no record'").id.iloc[0])
    assert all(
        part in answer for part in ("without bureau", "No record at bureau", "no record\nbureau")
    )
    passed = read(lender.run / "predictions.csv").query("not flagged").id.iloc[0]
    assert look_up(page, passed).startswith("Not flagged\n")
    assert not page.locator("#answer li").count()


@pytest.mark.parametrize("beside", [False, True])
def test_a_look_up_forgives_case_and_survives_a_reload(
    trained, tmp_path, monkeypatch, visit, beside
):
    monkeypatch.setattr(lookup, "MOST_INSIDE", 10 if beside else 10**6)
    monkeypatch.setattr(lookup, "IN_A_FILE", 3)
    ids, results = ["Zoë & #1", "ab", "AB", "B", "a", "c"], repeated(Results.read(trained.run), 6)
    names = dict(zip(results.predictions.id, ids, strict=True))
    tables = {
        name: getattr(results, name).replace({"id": names})
        for name in ("predictions", "explanations")
    }
    page = visit(rebuilt(replace(results, split=None, **tables), tmp_path))
    assert "exactly: ab, AB" in look_up(page, "Ab")
    assert all(f"ID {id_} has" in look_up(page, id_) for id_ in ids)
    assert "ID Zoë & #1 has a probability of under 0.1%" in (answer := look_up(page, "ZOË & #1"))
    page.click("nav a[href='#record']")
    page.wait_for_url("**#id=*")
    page.reload()
    page.wait_for_selector("#answer p")
    assert page.inner_text("#answer") == answer


def test_a_look_up_gives_the_score_and_no_certainty(lender, tmp_path, visit, command):
    results = Results.read(lender.run)
    lines = results.predictions.assign(p_default=0.99999, score=612)
    replace(results, predictions=lines).write(run := shutil.copytree(lender.run, tmp_path / "run"))
    assert command("report", run)[0] == 0
    for text in (look_up(visit(run), lines.id[0]), command("show", run, lines.id[0])[1]):
        assert "a probability of over 99.9%" in text
        assert "score is 612" in text


def test_effects_on_a_logarithm_are_factors(tmp_path, visit, command):
    results = Results.read(run := shutil.copytree(ROOT / "tests/saved/v2/amount", tmp_path / "run"))
    lines = results.predictions.assign(base=np.log(400), other=0.0, prediction=312.5)
    reasons = results.explanations.query("rank <= 2").assign(effect=np.log(1.25))
    metrics = results.metrics | {"scale": {"link": "log"}}
    replace(results, metrics=metrics, predictions=lines, explanations=reasons).write(run)
    assert command("report", run)[0] == 0
    page = visit(run)
    look_up(page, lines.id[0])
    for text in (page.inner_text("#lookup"), command("show", run, lines.id[0])[1]):
        assert re.search(r"(?s)(\xd71\.25.*){2}exposure\s+\xd70\.5\s.*average row\s+400", text)
        assert "multiply" in text
    assert "\xd71.25" in page.inner_text("#leaders")


def test_withheld_effects_leave_bars_of_importance_under_that_name(trained, tmp_path, visit):
    results = Results.read(trained.run)
    lines = results.explanations
    silent = lines.assign(effect=lines.effect.mask(lines.party == "bank"))
    page = visit(rebuilt(replace(results, explanations=silent), tmp_path, evidence={}, test={}))
    assert all("share of importance" in page.inner_text(part) for part in ("#adds", "#leaders"))
    assert "withheld" in look_up(page, silent.query("party == 'bank'").id.iloc[0])


@pytest.mark.parametrize(
    ("run", "epsilon", "said"),
    [
        (None, 2, ["No one's label or score", "sees no cell", "88.1% sure", "Run mivfl audit"]),
        ("v2/scorecard", "off", ["No one's label, but each one's score", "Train again"]),
        ("v2/fast", "off", ["Every training label,", "infer the partner's columns", "No ε"]),
        ("v2/fast", 8, ["Every training label, randomised", "over 99.9% sure", "weak"]),
        (
            "v1/paper",
            "off",
            ["Every training label,", "read the partner's row", "--method scorecard"],
        ),
    ],
)
def test_each_method_has_its_table_of_who_learns_what(lender, tmp_path, visit, run, epsilon, said):
    results = Results.read(ROOT / "tests/saved" / run if run else lender.run)
    privacy = results.metrics["privacy"] | {"label_epsilon": epsilon}
    page = visit(rebuilt(results, tmp_path, privacy=privacy))
    assert page.locator("#privacy .stacked tbody tr").count() == 4
    assert all(part in page.inner_text("#privacy") for part in [*said, "not audited"])
    for section in ("#verdict", "#privacy"):
        assert (UNFIT in page.inner_text(section)) == (said[0].startswith("Every"))
    assert "k = 2" in (record := page.text_content("#record"))
    assert "none" not in record.lower()


def test_a_lenders_page_has_decisions_fairness_drift_and_a_record(lender, tmp_path, command, visit):
    run = shutil.copytree(lender.run, tmp_path / "run")
    (run / "audit.json").write_text(json.dumps(AUDIT))
    assert command("report", run)[0] == 0
    page, found = visit(run), json.loads((run / "metrics.json").read_text())
    assert "is flagged at the cut-off of 40.0%" in look_up(page, read(run / "notices.csv").id[0])
    assert f"{found['decisions']['bad_rate_flagged']:.1%}" in page.inner_text("#decisions")
    for figure in ("auroc", "approval_ratio"):
        for group in found["fairness"]["sex"].values():
            assert f"{group[figure]:.3f}" in page.inner_text("#fairness")
    assert "Warning: The audit found a side" in page.inner_text("#verdict")
    assert "1.000, against a floor of 0.800" in page.inner_text("#audit")
    facts = (found["finished"][:10], found["version"], "seed = 7", "b1 at bank", "At random")
    assert all(fact in page.inner_text("#record") for fact in (*facts, "reasons = words.csv"))
    assert "sampler" not in page.text_content("#record")
    assert str(lender.run.parent) not in page.content()
    links = [link.get_attribute("href") for link in page.locator("a").all()]
    assert {"#decisions", "#fairness", "#audit"} < set(links)
    assert all(page.locator(anchor).count() == 1 for anchor in (*links, "#roc", "#calibration"))
    assert overflow(page) == 0
    assert page.evaluate(BROKEN_WORDS) == []

    title, terms, federation = page.title(), page.inner_text("#terms .figures"), lenders(300)
    federation.tables["bank"]["debt"] = np.nan
    parties = federation.write(tmp_path)[1]
    assert command("explain", run, *parties, "--no-strict", "--out", tmp_path / "later")[0] == 0
    page = visit(tmp_path / "later")
    assert "'debt' is missing in 100%" in page.locator("#verdict p").first.inner_text()
    assert page.locator("#drift tbody tr").first.inner_text().startswith("debt")
    assert f"{found['test']['all_features']['auroc']:.3f}" in page.inner_text("#quality")
    assert page.inner_text("#terms .figures") == terms
    assert set(bars(page, "#adds")) == set(found["parties"])
    assert page.title() != title
    assert overflow(page) == 0


def test_long_names_stay_whole_on_a_phone(trained, tmp_path, visit):
    results, names = Results.read(trained.run), {"debt": "revolving_utilisation_last_12m"}
    explanations = results.explanations.replace({"feature": names})
    page = visit(rebuilt(replace(results, explanations=explanations), tmp_path))
    assert names["debt"] in look_up(page, results.predictions.id[0])
    assert overflow(page, "html") == 0
    assert page.evaluate(BROKEN_WORDS) == []


def test_versus_has_a_page(lender, tmp_path, command, visit):
    other = shutil.copytree(lender.run, tmp_path / "<i>challenger")
    results = Results.read(other)
    replace(results, predictions=results.predictions.assign(flagged=False)).write(other)
    printed = command("versus", lender.run, other, "--out", tmp_path / "out")[1]
    assert printed.endswith(f"Open {tmp_path / 'out/versus.html'}\n")
    page = visit(tmp_path / "out", "versus.html")
    assert page.inner_text("h1") == "run versus <i>challenger"
    assert "Gini" in page.inner_text("#scores")
    assert read(tmp_path / "out/changes.csv").id[0] in page.inner_text("#changes")
    assert str(tmp_path) not in page.content()
    assert overflow(page) == 0


def test_the_terminal_ends_with_a_short_verdict_and_the_path(lender, trained, capsys):
    for run in (lender.run, trained.run):
        summarise(run)
        lines = capsys.readouterr().out.splitlines()
        assert lines[-1] == f"Open {run / 'report.html'}"
        assert len([line for line in lines if not line.startswith("Note: ")]) <= 10
        assert any(UNFIT in line for line in lines) == (run == trained.run)


@pytest.mark.parametrize(
    ("change", "warns"),
    [
        ({"labels": None}, False),
        ({"labels": AUDIT["labels"] | {"recovered": 0.805}}, False),
        ({"labels": AUDIT["labels"] | {"recovered": 0.83}}, True),
        ({"labels": None, "between_parties": [ATTACK | {"inferred": 0.64}]}, True),
        (
            {"labels": None, "between_parties": [ATTACK, ATTACK, ATTACK | {"inferred": 0.615}]},
            False,
        ),
        ({"labels": None, "between_parties": [ATTACK, ATTACK, ATTACK | {"inferred": 0.75}]}, True),
    ],
)
def test_an_audit_is_put_into_words(trained, tmp_path, capsys, change, warns):
    run = shutil.copytree(trained.run, tmp_path / "run")
    (run / "audit.json").write_text(json.dumps(AUDIT | change))
    summarise(run)
    printed = capsys.readouterr().out
    assert ("each side could learn little more than" in printed) != warns
    assert ("Warning: The audit found" in printed) == warns


def test_markup_in_a_column_a_class_or_an_id_stays_text(tmp_path, visit):
    x = np.random.default_rng(0).normal(size=100)
    ids = [f"{SCRIPT}{i}" for i in range(100)]
    labels = pd.DataFrame({"id": ids, SCRIPT + "y": np.where(x > 0, SCRIPT, "no")})
    table = pd.DataFrame({"id": ids, SCRIPT: x, SCRIPT + "copy": x})
    model = mivfl.train(labels, SCRIPT + "y", {"bank": table}, positive=SCRIPT, **BRIEF)
    model.save(tmp_path / "run")
    page = visit(tmp_path / "run")
    id_ = model.predictions.id[model.predictions.prediction == SCRIPT].iloc[0]
    assert look_up(page, id_).count(SCRIPT) == 8
    assert SCRIPT in page.inner_text("#columns")
    assert page.title().startswith(SCRIPT)
    assert (page.locator("script").count(), page.locator("img").count()) == (2, 0)
    assert overflow(page, "html") == 0


def repeated(results, rows):
    """Make results with so many IDs, which repeat the first row but for its probability."""
    ids = pd.Series([f"n{i}" for i in range(rows - 2)] + ["\uff21", "\U0001f600"])
    own = results.explanations[: results.metrics["k"]]
    lines = results.predictions.iloc[[0] * rows].reset_index(drop=True)
    reasons = own.iloc[np.tile(range(len(own)), rows)].reset_index(drop=True)
    return replace(
        results,
        predictions=lines.assign(id=ids, p_default=np.arange(rows) % 1000 / 1000),
        explanations=reasons.assign(id=ids.repeat(len(own)).to_numpy(), effect=reasons.index % 997),
    )


@pytest.mark.parametrize("beside", [False, True])
def test_every_one_of_100_000_ids_is_found(trained, tmp_path, monkeypatch, visit, beside):
    if beside:
        monkeypatch.setattr(lookup, "MOST_INSIDE", 200_000)
    results = repeated(Results.read(trained.run), 100_000)
    report.write_report(results, tmp_path)
    assert (tmp_path / "report-rows").exists() == beside
    folders.check_free(tmp_path, folders.EXPLANATION, overwrite=True)
    page = visit(tmp_path)
    for row in (0, 1, 54_321, 99_997, 99_998, 99_999):
        answer = look_up(page, results.predictions.id[row])
        assert f"a probability of {wording.chance(row % 1000 / 1000)}" in answer
        assert f"+{(3 * row + 1) % 997}\n" in answer
    assert "learnt from" in look_up(page, results.split.query("split == 'train'").id.iloc[0])
    assert all("not among the rows" in look_up(page, id_) for id_ in ("!", "n100000", "z"))


def test_a_page_that_is_written_in_parts_ranks_as_the_whole_and_finds_every_part(
    lender, tmp_path, command, monkeypatch, visit
):
    flags = ["explain", lender.run, *lender.parties, "--out"]
    assert command(*flags, tmp_path / "whole")[0] == 0
    monkeypatch.setattr("mivfl_flwr.server.jobs.explaining.Explaining.part", 600)
    assert command(*flags, tmp_path / "parts")[0] == 0
    ids, shown = read(tmp_path / "whole/notices.csv").id.iloc[[0, 400, -1]], []
    for run in ("whole", "parts"):
        page = visit(tmp_path / run)
        shown.append([page.locator("#columns table").first.inner_text()])
        shown[-1] += [look_up(page, id_) for id_ in ids]
    assert shown[0] == shown[1]
    assert len([*(tmp_path / "parts/report-rows").iterdir()]) == 2


def test_files_of_another_run_beside_the_page_are_not_believed(
    trained, tmp_path, monkeypatch, visit
):
    monkeypatch.setattr(lookup, "MOST_INSIDE", 10)
    results = Results.read(trained.run)
    report.write_report(results, tmp_path / "ours")
    report.write_report(replace(results, metrics=results.metrics | {"model": "0" * 16}), tmp_path)
    shutil.copy(tmp_path / "ours/report.html", tmp_path)
    assert "is not beside the page" in look_up(visit(tmp_path), results.predictions.id[0])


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
    learnt = read(run / "split.csv").query("split == 'train'").id.iloc[0]
    assert "learnt from that row" in command("show", run, learnt)[1]
    assert "holds no metrics.json" in command("report", tmp_path)[1]


def test_the_judge_prefers_the_reasons_to_other_columns(trained):
    found = json.loads((trained.run / "metrics.json").read_text())["evidence"]
    judged, curve = found["faithfulness"], found["k_curve"]
    assert judged["random"]["excess_interval"][0] > 0.05
    assert judged["unselected"]["auroc"] < 0.65 < 0.9 < judged["selected"]["auroc"]
    assert {c["feature"] for c in judged["best_fixed"]["columns"]} == {"debt", "plan", "score"}
    assert curve[0]["k"] == 1
    assert curve[0]["loss"] > curve[2]["loss"] + 0.05
    assert found["calibration"]["error"] < 0.08
    assert evidence.against_random(judged, 5) == []
    judged["random"]["excess_interval"][0] = -0.01
    assert "no better than a random" in evidence.against_random(judged, 5)[0]["text"]
    assert evidence.against_random(judged, 0) == []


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
    assert ranking.effect.is_monotonic_decreasing
    assert ranking.share.get("postcode", 0) < 0.05
    assert ranking.rows["job"] == 1
    model.save(tmp_path / "run")
    text = (tmp_path / "run" / "report.html").read_text()
    assert "3 of its 3 columns are also at useful" in text
    assert "Party &#39;idle&#39; adds nothing" not in text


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
    curve = evidence.roc(target, logits, labels)
    expected = np.interp(curve["false_positive_rate"], *metrics.roc_curve(y, logits)[:2])
    assert curve["true_positive_rate"] == pytest.approx(expected, abs=1e-4)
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
    assert "moves closely with income" in page.inner_text("#shared")
    assert "push toward default" in page.inner_text("#columns h2")


def test_a_party_with_no_test_rows_gets_no_verdict(tmp_path):
    federation = lenders(200)
    federation.labels["part"] = ["train"] * 150 + ["test"] * 50
    federation.tables["telco"] = federation.tables["telco"].sort_values("id")[:100]
    job = federation.train(tmp_path, absent="score", split_column="part", **BRIEF)
    parties = job.results().metrics["evidence"]["parties"]
    assert [name for name, found in parties.items() if found["verdict"] is None] == ["telco"]
