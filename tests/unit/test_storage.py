import errno
import os
import shutil
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest

from mivfl_flwr import MIVFLError, Reading
from mivfl_flwr.io import folders
from mivfl_flwr.io.results import Results, read_metrics
from mivfl_flwr.io.storage import Stored
from mivfl_flwr.party.data.base import opted_out
from mivfl_flwr.party.policy import Policy
from mivfl_flwr.records import Array


class Note(Stored):
    FORMAT, VERSION = "note", 1
    text: str
    arrays: dict[str, Array]


class NewerNote(Note):
    VERSION = 2


class Other(Note):
    FORMAT = "other"


def test_a_record_comes_back_whole(tmp_path):
    arrays = {
        "strided": np.eye(3, dtype=np.float32)[:, ::2],
        "scalar": np.array(2),
        "no": np.ones(0),
    }
    Note(text="é\n", arrays=arrays).save(tmp_path / "n")
    found = Note.load(tmp_path / "n")
    assert found.text == "é\n"
    for name, array in arrays.items():
        np.testing.assert_array_equal(found.arrays[name], array, strict=True)


@pytest.mark.parametrize("array", [np.array([np.nan]), np.array([{}], object)])
def test_an_array_that_is_not_finite_numbers_is_refused(array):
    packet = Note(text="", arrays={"a": np.ones(1)}).pack()
    with pytest.raises(ValueError, match=r"arrays\.a"):
        Note.unpack([packet[0], array])


@pytest.mark.parametrize(("kind", "cause"), [(NewerNote, "Upgrade"), (Other, "not a note file")])
def test_another_format_is_refused(tmp_path, kind, cause):
    kind(text="", arrays={}).save(tmp_path / "n")
    with pytest.raises(MIVFLError, match=cause):
        Note.load(tmp_path / "n")


def test_a_cut_file_is_reported(tmp_path):
    Note(text="", arrays={}).save(tmp_path / "n")
    (tmp_path / "n").write_bytes((tmp_path / "n").read_bytes()[:-5])
    with pytest.raises(MIVFLError, match="damaged"):
        Note.load(tmp_path / "n")


def write_labels(out, text, fail=False, **options):
    with folders.drafted(out, folders.SPLIT, **options) as draft:
        (draft / "labels.csv").write_text(text)
        if fail:
            raise KeyboardInterrupt


def test_finished_output_is_replaced_only_on_request_and_on_success(tmp_path):
    out = tmp_path / "out"
    write_labels(out, "first")
    with pytest.raises(MIVFLError, match="--overwrite"):
        write_labels(out, "second")
    with pytest.raises(KeyboardInterrupt):
        write_labels(out, "second", fail=True, overwrite=True)
    assert (out / "labels.csv").read_text() == "first"
    write_labels(out, "second", overwrite=True)
    assert (out / "labels.csv").read_text() == "second"
    assert list(tmp_path.iterdir()) == [out]


@pytest.mark.parametrize("name", ["thesis.tex", "model/mine.py", "demo-data/labels.csv"])
def test_overwriting_never_removes_someone_elses_file(tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).touch()
    with pytest.raises(MIVFLError, match=name):
        folders.check_free(tmp_path, folders.RUN, overwrite=True)


def test_a_whole_run_may_be_overwritten(trained):
    with pytest.raises(MIVFLError, match="--overwrite"):
        folders.check_free(trained.run, folders.RUN, overwrite=False)
    folders.check_free(trained.run, folders.RUN, overwrite=True)


def test_the_working_folder_can_take_the_output(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_labels(Path(), "here")
    assert Path("labels.csv").read_text() == "here"


def test_a_change_to_any_byte_is_refused(tmp_path):
    Note(text="words", arrays={"a": np.ones(3, np.float32)}).save(path := tmp_path / "n")
    whole = path.read_bytes()
    for place, byte in enumerate(whole):
        for bit in (0x01, 0x40):
            path.write_bytes(whole[:place] + bytes([byte ^ bit]) + whole[place + 1 :])
            with pytest.raises(MIVFLError, match="damaged"):
                Note.load(path)


def test_what_is_saved_is_synced_and_private_and_a_cache_is_not_synced(tmp_path, monkeypatch):
    class Cache(Note):
        DURABLE = False

    synced = set()
    monkeypatch.setattr(os, "fsync", lambda handle: synced.add(os.fstat(handle).st_ino))
    Cache(text="", arrays={}).save(tmp_path / "cache")
    assert not synced
    Note(text="", arrays={}).save(tmp_path / "state/n")
    (tmp_path / "old").mkdir()
    for out in ("new", "old"):
        write_labels(tmp_path / out, "text")
    for name in ("state", "state/n", "new", "new/labels.csv", "old/labels.csv"):
        assert (tmp_path / name).stat().st_ino in synced
        assert not (tmp_path / name).stat().st_mode & 0o077


@pytest.mark.parametrize("kept", ["half a line", "whole lines", "nothing"])
def test_a_cut_table_of_reasons_is_reported(trained, tmp_path, kept):
    path = shutil.copytree(trained.run, tmp_path / "run") / "explanations.csv"
    whole = path.read_bytes()
    end = {"half a line": -4, "whole lines": whole.rindex(b"\n", 0, -1) + 1, "nothing": 0}[kept]
    path.write_bytes(whole[:end])
    with pytest.raises(MIVFLError, match=r"explanations\.csv is missing or damaged"):
        Results.read(tmp_path / "run")


def failing(monkeypatch, owner, name, fails):
    """Make a function raise the error number that `fails` gives for its arguments, if any."""
    real = getattr(owner, name)

    def call(*arguments, **options):
        if number := fails(*arguments):
            raise OSError(number, os.strerror(number))
        return real(*arguments, **options)

    monkeypatch.setattr(owner, name, call)


@pytest.fixture
def no_swap(monkeypatch):
    """As for a mount point, or a system that cannot exchange two folders."""
    monkeypatch.setattr(folders, "_swap", lambda *_: False)


@pytest.mark.parametrize(
    ("name", "nth"), [("fsync", 1), ("mkdir", 3), ("rename", 1), ("rename", 2)]
)
def test_a_full_disk_leaves_the_old_output(tmp_path, monkeypatch, no_swap, name, nth):
    write_labels(out := tmp_path / "out", "first")
    calls = iter(range(1, 99))
    owner = os if name == "fsync" else Path
    failing(monkeypatch, owner, name, lambda *_: next(calls) == nth and errno.ENOSPC)
    with pytest.raises(MIVFLError, match="No space left"):
        write_labels(out, "second", overwrite=True)
    assert (out / "labels.csv").read_text() == "first"
    assert sorted(tmp_path.rglob("*")) == [out, out / "labels.csv"]


@pytest.mark.parametrize("full", [False, True])
def test_output_on_another_disk_is_replaced_whole_or_not_at_all(
    tmp_path, monkeypatch, no_swap, full
):
    write_labels(out := tmp_path / "out", "first")

    def crosses(source, target):
        return source.is_relative_to(out) != target.is_relative_to(out) and errno.EXDEV

    failing(monkeypatch, os, "rename", crosses)
    failing(monkeypatch, shutil, "copyfile", lambda *_: full and errno.ENOSPC)
    with pytest.raises(MIVFLError, match="No space left") if full else nullcontext():
        write_labels(out, "second", overwrite=True)
    assert (out / "labels.csv").read_text() == ("first" if full else "second")
    assert sorted(tmp_path.rglob("*")) == [out, out / "labels.csv"]


def write_run(out, text):
    with folders.drafted(out, folders.RUN, overwrite=True) as draft:
        for name in ("model/server.safetensors", "split.csv", RUN_FILES[text]):
            (draft / name).parent.mkdir(exist_ok=True)
            (draft / name).write_text(text)


RUN_FILES = {"old": "drift.csv", "new": "notices.csv"}


def files_in(folder):
    return {p.relative_to(folder): p.read_text() for p in folder.rglob("*") if p.is_file()}


@pytest.mark.parametrize("swaps", [True, False])
def test_a_kill_at_any_moment_of_overwriting_leaves_a_whole_run(tmp_path, monkeypatch, swaps):
    """A copy is made before each change to the disk, since a kill would leave just that."""
    write_run(out := tmp_path / "out", "old")
    old, inode, left = files_in(out), out.stat().st_ino, []

    def copy_aside(*_):
        left.append(tmp_path / f"killed-{len(left)}")
        subprocess.run(["cp", "-r", out, left[-1]], check=True)

    with monkeypatch.context() as patch:
        for name in ("rename", "replace", "link", "unlink", "rmdir", "mkdir"):
            failing(patch, os, name, copy_aside)
        if not swaps:
            patch.setattr(folders, "_swap", lambda *_: False)
        write_run(out, "new")
    for folder in () if swaps else left:
        with pytest.raises(MIVFLError, match=r"holds no metrics\.json"):
            read_metrics(folder)  # whatever opens a run mends it first
    found, new = [files_in(folder) for folder in left], files_in(out)
    assert (found[0], found[-1], set(new.values())) == (old, new, {"new"})
    assert all(files in (old, new) for files in found)
    assert out.stat().st_ino == inode


@pytest.mark.parametrize("name", ["policy.toml", "out.csv"])
def test_a_policy_or_list_of_opt_outs_is_refused_while_it_is_written(tmp_path, monkeypatch, name):
    (tmp_path / "policy.toml").write_text("opted-out = 'out.csv'\n")
    (tmp_path / "out.csv").write_text("17\n")
    monkeypatch.setattr("mivfl_flwr.io.sources.QUIET", 60)
    waits = []

    def write_on(seconds):
        waits.append(seconds)
        (tmp_path / name).write_text((tmp_path / name).read_text() + "\n")

    monkeypatch.setattr("time.sleep", write_on)
    with pytest.raises(MIVFLError, match=rf"{name} .*changed"):
        opted_out(Policy.read(tmp_path / "policy.toml"), "id", Reading())
    assert min(waits) > 0


KILLED = """
import os, pathlib, sys
from mivfl_flwr.io import folders
with folders.drafted(pathlib.Path(sys.argv[1]), folders.RUN) as draft:
    (draft / "split.csv").touch()
    os._exit(0)
"""


@pytest.mark.parametrize("named", ["killed", "."])
def test_purge_removes_a_killed_runs_folder_and_not_a_live_ones(tmp_path, command, named):
    subprocess.run([sys.executable, "-c", KILLED, tmp_path / "killed"], check=True)
    with folders.drafted(tmp_path / "live", folders.RUN) as live:
        assert len(list(tmp_path.iterdir())) == 2
        assert command("purge", tmp_path / named)[0] == 0
        assert list(tmp_path.iterdir()) == [live]
