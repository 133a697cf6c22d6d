"""The demo, and then the README's and the tutorial's commands as they are typed."""

import json
import re
import shutil
import subprocess
import sysconfig
from pathlib import Path

import pytest

from simulations.engines.offline import offline_environment
from simulations.engines.processes import free_port, started, wait_for
from tests.documents import commands
from tests.support import ROOT, read

pytestmark = pytest.mark.flower


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    """A folder in which `make demo` has run, on this environment. What it printed is in `log`."""
    folder = tmp_path_factory.mktemp("clone")
    for name in ("Makefile", "pyproject.toml", "constraints.txt"):
        shutil.copy(ROOT / name, folder)
    (folder / ".venv").mkdir()
    (folder / ".venv/bin").symlink_to(sysconfig.get_path("scripts"))
    (folder / ".venv/.installed").touch()
    environment = offline_environment(folder) | {"COLUMNS": "200"}
    demo = next(commands("README.md"))
    done = subprocess.run(demo, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    (folder / "log").write_text(done.stdout + done.stderr)
    return folder


def follow(lines, command, monkeypatch):
    for program, *arguments in lines:
        if program == "cd":
            monkeypatch.chdir(*arguments)
        else:
            status, text = command(*arguments)
            assert (program, status) == ("mivfl", 0), text


def test_the_demo_warns_of_nothing_and_finds_the_planted_reasons(clone):
    printed = (clone / "log").read_text()
    assert "warning" not in printed.lower()
    assert "Training the scorecard" in printed  # progress gets through Flower's log
    assert "who is declined" in printed
    assert int(re.search(r"planted in the .* \((\d+)%\)", printed)[1]) >= 90
    parties = json.loads((clone / "runs/demo/metrics.json").read_text())["evidence"]["parties"]
    assert [own["verdict"] for own in parties.values()] == ["useful"] * 3
    shared = read(clone / "runs/demo/overlaps.csv")["feature"]
    assert set(shared) == {"annual_income", "maximum of monthly_income"}


@pytest.mark.side_by_side
def test_the_readme_leads_to_a_notice(clone, command, monkeypatch):
    monkeypatch.chdir(clone)
    lines = commands("README.md")
    assert [next(lines), next(lines)] == [["make", "demo"], ["make", "test"]]
    follow([*lines][4:], command, monkeypatch)  # test_flower.py types the four before
    flagged = read(clone / "runs/new-rows/predictions.csv").query("flagged")["id"]
    assert 50 < len(flagged) < 150
    assert set(read(clone / "runs/new-rows/notices.csv")["id"]) == set(flagged)


def test_the_tutorial_leads_to_a_served_model(clone, command, monkeypatch):
    monkeypatch.chdir(clone)
    port = free_port()  # in place of one that may be taken
    *steps, serve, curl = (
        [word.replace("8000", str(port)) for word in line] for line in commands("docs/tutorial.md")
    )
    assert steps[0] == ["source", ".venv/bin/activate"]
    follow(steps[1:], command, monkeypatch)
    worth = json.loads((clone / "runs/worth/worth.json").read_text())["parties"]
    assert all(own["interval"][0] > 0 for own in worth.values())
    assert read(clone / "runs/changes/changes.csv")["value"].notna().mean() > 0.8
    assert (clone / "runs/audit/audit.json").exists()
    environment, log = offline_environment(clone), Path("serve.log")
    with log.open("w") as output, started(serve, environment, output.fileno()) as process:
        wait_for(process, port, log)
        (result,) = json.loads(subprocess.check_output(curl, env=environment))["results"]
    notices = read(clone / "runs/new-applicants/notices.csv").query("id == @result['id']")
    assert result["flagged"]
    assert [notice["text"] for notice in result["notices"]] == notices["text"].tolist()
