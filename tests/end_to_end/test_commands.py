import json

import pandas as pd
import pytest

from tests.support import QUICK_FLAGS, lenders, mivfl, read, same_output

pytestmark = pytest.mark.side_by_side


def test_train_writes_the_documented_files(trained):
    metrics = json.loads((trained.run / "metrics.json").read_text())
    predictions, explanations, split, overlaps = (
        read(trained.run / f"{name}.csv")
        for name in ("predictions", "explanations", "split", "overlaps")
    )
    assert " ".join(predictions) == "id prediction p_default p_repaid status base other"
    assert list(explanations) == ["id", "rank", "party", "feature", "importance", "effect"]
    assert list(predictions["id"]) == list(split.query("split == 'test'")["id"])
    assert list(explanations["rank"]) == [1, 2, 3] * len(predictions)
    by_row = explanations.groupby("id")["importance"]
    assert by_row.is_monotonic_decreasing.all()
    assert by_row.sum().between(0.5, 1).all()
    assert overlaps.to_numpy().tolist() == [
        [1, "bank", "income", True],
        [1, "bureau", "salary", False],
    ]
    assert (metrics["task"], metrics["positive_class"]) == ("binary", "default")
    counts = split["split"].value_counts().to_dict()
    unused = {"dropped": 15, "partial": 0, "unlabelled": 0}
    assert metrics["rows"] == {"aligned": 1485, **unused, **counts}
    assert metrics["parties"]["bank"] == {"rows": 1495, "lacked": 5, "dropped": 10}
    assert metrics["round_trips"] <= 30
    truth = predictions.merge(trained.federation.labels)
    accuracy = (truth["prediction"] == truth["y"]).mean()
    assert metrics["test"]["all_features"]["accuracy"] == pytest.approx(accuracy)
    saved = sorted(p.relative_to(trained.run / "model") for p in trained.run.rglob("*.safetensors"))
    assert [path.parts[:2] for path in saved] == [
        *(("parties", party) for party in ("bank", "bureau", "telco")),
        ("server.safetensors",),
    ]


def only(trained, ids, folder):
    """Write the parties' files with only these rows, and with their columns reversed."""
    federation = lenders(1500)
    for name, table in trained.federation.tables.items():
        rows = table[table["id"].isin(ids)].sample(frac=1, random_state=7)
        federation.tables[name] = rows.iloc[:, ::-1].assign(extra=1)
    return federation.write(folder)[1]


def test_explain_in_a_new_process_repeats_the_run_without_labels(trained, tmp_path):
    parties = only(trained, read(trained.run / "predictions.csv")["id"], tmp_path)
    (tmp_path / "labels.csv").unlink()
    done = mivfl("explain", trained.run, *parties, "--out", "again", home=tmp_path)
    assert done.returncode == 0, done.stderr
    names = ("predictions", "explanations", "predictions-selected")
    same_output(trained.run, tmp_path / "again", names)
    assert json.loads((tmp_path / "again/summary.json").read_text())["round_trips"] <= 4


def test_a_row_gets_the_same_result_alone_as_in_a_batch(trained, tmp_path, command):
    for id_ in read(trained.run / "predictions.csv")["id"][::60]:
        parties, out = only(trained, [id_], tmp_path), tmp_path / id_
        assert command("explain", trained.run, *parties, "--out", out)[0] == 0
        for name in ("predictions.csv", "explanations.csv"):
            batch = read(trained.run / name).query("id == @id_").reset_index(drop=True)
            pd.testing.assert_frame_equal(read(out / name), batch, rtol=1e-6)


def test_explain_takes_a_list_of_ids_and_another_k(trained, tmp_path, command):
    (tmp_path / "ids.txt").write_text("c00100\nc00050\nnobody\n")
    flags = ["--ids", tmp_path / "ids.txt", "--k", 10, "--out", tmp_path / "out"]
    status, text = command("explain", trained.run, *trained.parties, *flags)
    assert status == 0
    assert "2 rows aligned, 1 dropped" in text
    explanations = read(tmp_path / "out/explanations.csv")
    assert explanations.groupby("id")["importance"].sum().to_dict() == pytest.approx(
        {"c00050": 1, "c00100": 1}
    )
    assert "salary" not in set(explanations["feature"])
    assert not (tmp_path / "out/predictions-selected.csv").exists()


def test_the_label_holder_can_be_a_party_and_its_target_is_no_feature(tmp_path, command):
    federation = lenders()
    federation.labels = federation.tables["bank"] = federation.labels.merge(
        federation.tables["bank"].rename(columns={"debt": "[red]=debt\x1b"})
    )
    labels, parties = federation.write(tmp_path)
    flags = [*QUICK_FLAGS, "--k", 10, "--out", tmp_path / "run"]
    status, text = command("train", *labels, *parties, *flags)
    assert status == 0
    features = set(read(tmp_path / "run/explanations.csv")["feature"])
    assert "y" not in features
    assert "[red]=debt\x1b" in features
    assert "[red]=debt\ufffd" in text


def spoil(party, change):
    return lambda federation: federation.tables.update({party: change(federation.tables[party])})


@pytest.mark.parametrize(
    ("change", "flags", "cause"),
    [
        (None, ["--party", "extra=nowhere.csv"], "Party 'extra': "),
        (None, ["--party", "nameless.csv"], "NAME=FILE"),
        (None, ["--party", "../up=bank.csv"], "cannot name a party"),
        (None, ["--party", "Bank=bank.csv"], "named twice"),
        (None, ["--labels", "nowhere.csv"], "nowhere.csv does not exist"),
        (None, ["--target", "z"], "no column 'z'"),
        (None, ["--k", 12], "k is 12, but the parties have 10 usable columns"),
        (None, ["--k", 0], "k: Input should be greater than or equal to 1"),
        (spoil("telco", lambda t: t.rename(columns={"id": "key"})), [], "Party 'telco': "),
        (spoil("telco", lambda t: t.assign(id="x" + t["id"])), [], "'telco' holds 0"),
        (spoil("telco", lambda t: pd.concat([t, t[:1]])), [], "has repeated IDs"),
        (spoil("telco", lambda t: t[["id"]]), [], "no column that can be a feature"),
        (spoil("telco", lambda t: t[:10]), [], "training needs 20"),
        (lambda f: setattr(f, "labels", f.labels.assign(y=1)), [], "a single class"),
    ],
)
def test_a_mistake_in_training_is_named_and_leaves_nothing(tmp_path, command, change, flags, cause):
    federation = lenders()
    if change:
        change(federation)
    labels, parties = federation.write(tmp_path / "data")
    status, text = command("train", *labels, *parties, *flags, "--out", tmp_path / "run")
    assert status == 1
    assert cause in text
    assert [path.name for path in tmp_path.iterdir()] == ["data"]


def test_a_mistake_in_explaining_is_named(trained, tmp_path, command):
    federation, out = lenders(), ["--out", tmp_path / "out"]
    del federation.tables["bank"]["debt"]
    for arguments, cause in [
        ([trained.run, *federation.write(tmp_path)[1], *out], "has no column 'debt'"),
        ([trained.run, *trained.parties[:4], *out], "needs the parties"),
        ([trained.run, *trained.parties, "--k", 11, *out], "Choose k from 1 to 10"),
        ([tmp_path, *trained.parties, *out], "holds no trained model"),
        ([trained.run, *trained.parties, "--out", trained.run, "--overwrite"], "did not write"),
    ]:
        status, text = command("explain", *arguments)
        assert status == 1
        assert cause in text
    assert not (tmp_path / "out").exists()


def test_split_deals_every_column_and_keeps_each_cell(tmp_path, command):
    table = pd.DataFrame({name: [f"0{i}{name}" for i in range(30)] for name in "abcdefy"})
    table.to_csv(tmp_path / "all.csv", index=False)
    flags = ["--target", "y", "--overlap", 1, "--out", tmp_path / "parts"]
    assert command("split", tmp_path / "all.csv", "--parties", 6, *flags)[0] == 1
    assert command("split", tmp_path / "all.csv", "--parties", 2, *flags)[0] == 0
    labels, one, two = (
        read(tmp_path / f"parts/{name}.csv") for name in ("labels", "party-1", "party-2")
    )
    assert list(labels) == ["id", "y"]
    assert len(set(one) & set(two) - {"id"}) == 1
    pd.testing.assert_frame_equal(labels.merge(one).merge(two)[table.columns], table)


def test_the_demo_shows_its_verdict_and_never_overwrites(tmp_path, command, monkeypatch):
    monkeypatch.setattr(
        "mivfl_flwr.methods.fast.server.aggregation.VerticalAggregation.rounds", lambda *_: 2
    )
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs/demo").mkdir(parents=True)
    status, text = command("demo", "--engine", "local")
    assert status == 0
    assert "AUROC" in text
    assert text.count("Leading columns") == 1
    assert (tmp_path / "runs/demo-2/demo-data/party-3.csv").exists()
