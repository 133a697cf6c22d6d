from pathlib import Path

import numpy as np
import pytest

from mivfl_flwr import MIVFLError
from mivfl_flwr.io import folders
from mivfl_flwr.io.storage import Stored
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
