"""What crosses between the sides, read off the wire."""

import numpy as np
import pandas as pd
import pytest

from mivfl_flwr import MIVFLError, PartyError, Policy, Reading, Settings
from mivfl_flwr.config.run import RunConfig
from mivfl_flwr.protocol import messages as m
from mivfl_flwr.server.jobs.dispatch import job_for
from mivfl_flwr.server.jobs.explaining import Explaining
from strategies import MIVFLStrategy
from tests.grid import Grid
from tests.support import ANY_METHOD, BRIEF, Tap, as_bytes, ask, assert_same, lenders

pytestmark = [pytest.mark.usefixtures("inside_a_run"), pytest.mark.new_keys]

NUMBER = 7_654_321
DEFAULT = {
    party: {"policy": Policy(methods=None, max_k=None)} for party in ("bank", "telco", "bureau")
}


def marked():
    """Every ID is a marker, and so is each cell of two columns. Each side has IDs of its own."""
    federation = lenders(200)
    federation.labels = federation.labels[:190].assign(id=lambda t: "ID#" + t["id"])
    for party, table in federation.tables.items():
        own = table[:3].assign(id=[f"{party}{i}" for i in range(3)])
        federation.tables[party] = pd.concat([table, own]).assign(id=lambda t: "ID#" + t["id"])
    federation.tables["bank"]["debt"] = NUMBER + (federation.tables["bank"]["debt"] > 0)
    federation.tables["telco"]["plan"] = "CELL#" + federation.tables["telco"]["plan"]
    return federation


def assert_nothing_crossed(federation, tap):
    everyone = set(federation.labels["id"]).union(*(t["id"] for t in federation.tables.values()))
    for party, table in federation.tables.items():
        sent, answered = as_bytes(tap.sent[party]), as_bytes(tap.answered[party])
        assert answered
        # Five bytes each, since three turn up by chance among the blinded ones.
        for marker in {*(id_[:5] for id_ in everyone), "CELL#", str(NUMBER)}:
            assert marker.encode() not in answered
            assert marker.lower().encode() not in answered
        arrays = [array for packet in tap.answered[party] for array in packet[1:]]
        assert not any(np.isin(array, [NUMBER, NUMBER + 1]).any() for array in arrays)
        assert {id_ for id_ in everyone if id_.encode() in sent} <= set(table["id"])


@pytest.mark.parametrize(
    "settings", [BRIEF, {"method": "paper", "steps": 2}, {"method": "scorecard", "rounds": 2}]
)
def test_no_cell_leaves_and_no_id_reaches_a_side_that_lacks_it(tmp_path, settings):
    federation = marked()
    tap, job = (
        Tap(federation.clients(tmp_path, **DEFAULT)),
        federation.job(alignment="psi", **settings),
    )
    job.run(tap)
    asked = [*federation.labels["id"], "ID#bank0", "ID#nobody"]
    Explaining(job.state.model, asked, None, alignment="psi").run(tap)
    assert b"ID#c00100" in as_bytes(tap.sent["bank"])
    assert_nothing_crossed(federation, tap)
    plain = federation.train(tmp_path, **settings).results()
    assert_same(job.results(), plain)
    assert job.state.round_trips == plain.metrics["round_trips"]


def test_the_search_for_markers_finds_plain_ids(tmp_path):
    federation = marked()
    federation.job().step(tap := Tap(federation.clients(tmp_path)))
    with pytest.raises(AssertionError):
        assert_nothing_crossed(federation, tap)


def explode(*given):
    raise ValueError(repr(given))


@pytest.mark.parametrize(
    "spoil",
    [
        lambda t: pd.concat([t, t[:2]]),
        lambda t: t.assign(id=t["id"].mask(t.index == 50, "")),
        lambda t: t.assign(calls=t["calls"].astype(object).mask(t.index == 50, f"{NUMBER}x")),
        lambda t: t.assign(calls=[f"{NUMBER} €", f"{NUMBER} $"] * (len(t) // 2)),
        lambda t: t[1:].set_axis(t.iloc[0], axis=1),
        lambda t: t.assign(id=t["id"].str.lower()),
        explode,
    ],
    ids=["repeated", "blank", "garbled", "units", "headless", "unmatched", "unexpected"],
)
def test_errors_quote_no_cell_and_no_id(tmp_path, monkeypatch, spoil):
    federation = marked()
    if spoil is explode:
        monkeypatch.setattr("mivfl_flwr.party.data.tables.fit_categories", explode)
    else:
        federation.tables["telco"] = spoil(federation.tables["telco"])
    tap = Tap(federation.clients(tmp_path, **DEFAULT))
    with pytest.raises(MIVFLError, match="telco"):
        federation.job(alignment="psi", **BRIEF).run(tap)
    federation.tables["telco"] = marked().tables["telco"]
    assert_nothing_crossed(federation, tap)


def test_a_poor_private_match_is_diagnosed_from_the_shape_of_ids(tmp_path):
    federation = lenders()
    federation.tables["telco"]["id"] = "T-" + federation.tables["telco"]["id"]
    with pytest.raises(MIVFLError, match="like A-A99999, and the rest like A99999"):
        federation.train(tmp_path, alignment="psi")


def test_blinded_ids_that_are_no_points_are_refused_on_both_sides(tmp_path):
    federation, junk = lenders(), np.zeros((3, 32), np.uint8)
    clients, job = federation.clients(tmp_path), federation.job(alignment="psi")
    hello = m.Hello(parties=["bank"], action="train", blinded=junk)
    assert "not points" in ask(clients["bank"], hello).cause
    answers = Tap(clients)(job.instructions())
    answers["bank"][2][:] = 0
    with pytest.raises(PartyError, match=r"'bank': .*not points"):
        job.step(lambda packets: answers)


def deployed(**settings):
    federation = lenders()
    return MIVFLStrategy(
        federation.labels, "y", federation.tables, settings=Settings(**BRIEF | settings)
    )


def test_a_deployment_of_fast_must_choose_an_epsilon(tmp_path):
    with pytest.raises(MIVFLError, match="Set label-epsilon"):
        deployed()
    lenders().write(tmp_path)
    config = {
        "labels": str(tmp_path / "labels.csv"),
        "target": "y",
        "parties": "bank",
        "method": "fast",
    }
    with pytest.raises(MIVFLError, match="Set label-epsilon"):
        job_for(RunConfig.read(config))
    job = job_for(RunConfig.read(config | {"label-epsilon": "off"}))
    assert job.state.model.settings.alignment == "psi"


def test_both_sides_must_choose_plain_ids(nodes, tmp_path):
    with pytest.raises(PartyError, match="plain-ids"):
        deployed(label_epsilon="off", alignment="plain").start(Grid(nodes))
    (tmp_path / "policy.toml").write_text(ANY_METHOD + "plain-ids = true")
    willing = [node | {"policy": str(tmp_path / "policy.toml")} for node in nodes]
    metrics = deployed(label_epsilon="off", alignment="plain").start(Grid(willing)).metrics
    assert metrics["privacy"]["alignment"] == "plain"


def matched(federation, folder, options=None, **settings):
    """Record a job up to where the shared columns are known."""
    tap, job = Tap(federation.clients(folder, **options or {})), federation.job(**settings)
    while not job.state.model.columns:
        job.step(tap)
    return tap, job


@pytest.mark.parametrize("method", ["scorecard", "fast"])
def test_only_blinded_bands_leave_and_no_two_runs_share_one(tmp_path, method):
    runs = [matched(lenders(), tmp_path, method=method) for _ in range(2)]
    for tap, job in runs:
        assert [column.name for column in job.state.model.columns if column.muted] == ["salary"]
        assert len(tap.answered["bank"][1]) == 2  # the record, and its one array
    first, second = ({*map(bytes, tap.replies("bank")[1].bands)} for tap, _ in runs)
    assert len(first) >= 4 * 128
    assert not first & second


def test_a_column_that_its_party_drops_takes_no_part_even_if_the_server_names_it(tmp_path):
    def exclusions(**options):
        tap, job = matched(lenders(), tmp_path, {"bank": options}, exclude=["income"])
        said = str(job.state.notes)
        return [f.name for f in tap.replies("bank")[1].sketched_exclusions], "salary" in said

    assert exclusions() == (["income"], True)
    assert exclusions(reading=Reading(drop="income")) == ([], False)


def test_differing_or_short_sketch_keys_are_refused(tmp_path):
    one, other = "a" * 32, "b" * 32
    for keys, cause in [
        ((one, one, other), "same sketch key"),
        ((one,), "none"),
        (("short",), "fewer than 32"),
    ]:
        options = {}
        for party, key in zip(DEFAULT, keys, strict=False):
            (path := tmp_path / f"{party}.key").write_text(key)
            options[party] = {"sketch_key": path}
        with pytest.raises(MIVFLError, match=cause):
            matched(lenders(), tmp_path, options, method="scorecard")


def test_purge_removes_one_models_files_on_each_side_and_no_others(nodes, tmp_path, command):
    runs, grid = tmp_path / "runs", Grid(nodes)
    finished = deployed(label_epsilon="off").start(grid)
    finished.save(runs / "a")
    (runs / "a/mine.txt").write_text("mine")
    broken = MIVFLStrategy(
        lenders().labels,
        "y",
        DEFAULT,
        settings=Settings(**BRIEF, label_epsilon="off"),
        checkpoints=runs,
    )
    grid.spoil = lambda message, reply: [reply] if broken._job.state.step < 4 else explode()
    with pytest.raises(ValueError, match=r"\(\)"):
        broken.start(grid)
    models = [finished.metrics["model"], broken._job.state.model.id]
    status, text = command("purge", tmp_path / "bank")
    assert status == 1
    assert all(model in text for model in models)
    assert command("purge", runs / "a", "--model", models[1])[0] == 1
    for folder in (tmp_path / "bank", runs):
        assert command("purge", folder, "--model", models[1])[0] == 0
    assert {path.name for path in (tmp_path / "bank").iterdir()} == {
        models[0],
        "secret.safetensors",
    }
    assert command("purge", runs / "a")[0] == 0
    assert [path.name for path in runs.rglob("*")] == ["a", "mine.txt"]
