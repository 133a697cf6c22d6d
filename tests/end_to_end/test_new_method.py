import numpy as np
import pytest

import mivfl
from mivfl_flwr.registry import METHODS
from tests.support import Federation, noise, same_output

HERE = "tests.end_to_end.linear"


def test_a_method_is_a_file_for_each_side_and_one_registration(tmp_path, command, monkeypatch):
    monkeypatch.setitem(METHODS, "linear", (f"{HERE}.server:Linear", f"{HERE}.party:LinearLearner"))
    random = np.random.default_rng(0)
    a, b = noise(random, 1000, "a", 3), noise(random, 1000, "b", 3)
    federation = Federation.of(3 * a["a0"] - 2 * b["b1"], a=a, b=b)
    model = mivfl.train(federation.labels, "y", federation.tables, method="linear", k=2)
    assert model.metrics["test"]["all_features"]["r2"] > 0.97
    effects = model.explanations.pivot_table("effect", "id", "feature")["b1"].dropna()
    values = federation.tables["b"].set_index("id")["b1"][effects.index]
    assert np.polyfit(values, effects, 1)[0] == pytest.approx(-2, abs=0.3)

    model.save(run := tmp_path / "run")
    flags = [*federation.write(tmp_path)[1], "--ids", run / "predictions.csv"]
    assert command("explain", run, *flags, "--out", tmp_path / "again")[0] == 0
    same_output(run, tmp_path / "again")
