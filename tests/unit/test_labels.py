import numpy as np
import pandas as pd
import pytest

from mivfl_flwr import MIVFLError, Reading, Settings
from mivfl_flwr.server.labels.labels import Labels
from mivfl_flwr.server.labels.splits import TEST, TRAIN, VALIDATION


def labels_of(values, **settings):
    frame = pd.DataFrame({"id": range(len(values)), "y": values})
    return Labels(frame, "y", "id", Settings(**settings))


def target_of(values, **settings):
    labels = labels_of(values, **settings)
    return labels.describe(labels.ids, labels.ids)


@pytest.mark.parametrize(
    ("values", "settings", "task", "classes", "positive"),
    [
        (["0", "1", "1.0"], {}, "binary", ["0", "1"], "1"),
        ([-1, 1], {}, "binary", ["-1", "1"], "1"),
        ([0, 1], {"positive": "0.0"}, "binary", ["0", "1"], "0"),
        (["Yes", "Yes", " YES", "No"], {}, "binary", ["No", "Yes"], "Yes"),
        (["bad", "good", "good"], {}, "binary", ["bad", "good"], "bad"),
        (["bad", "good", "good"], {"positive": "Good"}, "binary", ["bad", "good"], "good"),
        ([10, 2, 1], {}, "multiclass", ["1", "2", "10"], None),
        (["1.1", "1.10", "2"], {"task": "multiclass"}, "multiclass", ["1.1", "1.10", "2"], None),
        (["0", "0.0", "1.0", "other"], {}, "multiclass", ["0", "1", "other"], None),
        (["None", "1", "2"], {}, "multiclass", ["1", "2", "None"], None),
        (["None", "0", "1"], {}, "binary", ["0", "1"], "1"),
        (["a", "b", "c"], {}, "multiclass", ["a", "b", "c"], None),
        ([0.5, 1.5, 2.5], {}, "regression", [], None),
        (range(21), {}, "regression", [], None),
        ([1, 2, 3], {"task": "regression"}, "regression", [], None),
        (range(21), {"task": "multiclass"}, "multiclass", [str(i) for i in range(21)], None),
    ],
)
def test_the_target_is_detected_and_can_be_overridden(values, settings, task, classes, positive):
    target = target_of([*values] * 10, **settings)
    assert (target.task, target.classes, target.positive) == (task, classes, positive)


@pytest.mark.parametrize(
    ("values", "settings", "cause"),
    [
        ([1] * 30, {}, "single class"),
        ([""] * 30, {}, "is empty"),
        ([*range(30), "lots"], {}, "line 32 is not a finite number"),
        ([*range(30), "inf"], {}, "line 32 is not a finite number"),
        ([f"name {i}" for i in range(30)], {}, "30 classes in 30 rows"),
        ([1, 2, 3] * 10, {"task": "binary"}, "not binary"),
        ([1, 2, 3] * 10, {"positive": "1"}, "no positive class"),
        ([1, 2] * 10, {"positive": "3"}, "no class '3'"),
    ],
)
def test_an_unusable_target_is_refused(values, settings, cause):
    with pytest.raises(MIVFLError, match=cause):
        labels_of(values, **settings)


def test_rows_without_a_label_are_counted():
    labels = labels_of(["a", "b", "", "N/A", None])
    assert (labels.ids, labels.unlabelled) == (["0", "1"], 3)


def test_a_tiny_class_is_pointed_out():
    labels = labels_of([0, 1] * 10 + ["tbd"])
    (remark,) = labels.notes(labels.ids)
    assert remark.text.startswith("Class 'tbd' has only 1 row")


def test_the_split_follows_the_seed_and_the_ids_and_not_the_labels_or_other_rows():
    values = np.arange(10_000) % 10 == 0
    first, other = labels_of(values), labels_of(values, seed=1)
    split = first.split(first.ids)
    assert np.bincount(split)[[TRAIN, VALIDATION, TEST]] == pytest.approx([6500, 1500, 2000], 0.06)
    assert (split != other.split(first.ids)).mean() > 0.3
    assert (split == labels_of(values[::-1]).split(first.ids)).all()
    assert (split[::3] == first.split(first.ids[::3])).all()


def test_a_series_is_a_table_and_an_option_keeps_a_class_that_looks_missing():
    series = pd.Series(["NA", "EU", "APAC"] * 10, name=0).rename_axis("id")
    assert Labels(series, 0, "id", Settings()).unlabelled == 10
    assert Labels(series, 0, "id", Settings(), Reading(categorical="0")).unlabelled == 0
