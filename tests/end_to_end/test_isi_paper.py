import io

import numpy as np
import pytest

from isi import ISIClassifier
from simulations.datasets.pooled import mixture
from simulations.experiments.isi_paper import catalogue, pictures, trials
from simulations.experiments.isi_paper.cnn import CNNClassifier
from simulations.experiments.lab import Lab


@pytest.mark.parametrize("seed", range(3))
def test_importance_ranks_the_informative_columns_in_their_true_order(seed):
    importance = ISIClassifier(random_state=seed).fit(*mixture(1, seed)).importance()
    assert list(importance.index[:6]) == ["F1", "F2", "F3", "F4", "F5", "F6"]
    assert importance["F6"] > importance.iloc[6]


@pytest.mark.parametrize("method", [*catalogue.TABLE_4["wide-mixture"], "LASSO"])
def test_each_method_beats_chance(tmp_path, method):
    lab, trial = Lab(tmp_path, tmp_path, quick=True), trials.Scoring("wide-mixture", 1, method)
    assert trial.run(lab, trial.guide.run(lab, {}))["auroc"] > 0.65


def test_tuning_finds_a_penalty_that_drops_noise_and_never_reads_test_rows(tmp_path, monkeypatch):
    lab, trial = Lab(tmp_path, tmp_path), trials.Scoring("wide-mixture", 0, "LASSO")
    data = trial.load(lab)
    blind = trials.PooledData(data.features, data.labels, None, None)
    with monkeypatch.context() as patch:
        patch.setattr(trials, "pooled", lambda *_: blind)
        tuned = trial.guide.run(lab, {})
    assert trial.run(lab, tuned)["noise"] < 10
    assert trial.run(lab, {"parameters": {"alpha": 1e-4}})["noise"] > 100


def test_the_cnn_tells_rows_from_columns():
    random = np.random.default_rng(0)
    images, y = random.random((600, 28, 28)) / 2, np.arange(600) % 2
    images[np.arange(600), random.integers(4, 20, 600)] = 1
    x = np.where(y[:, None, None], images, images.transpose(0, 2, 1)).reshape(600, -1)
    model = CNNClassifier(epochs=10).fit(x[:500], y[:500])
    assert (model.predict_proba(x[500:]).argmax(1) == y[500:]).mean() > 0.9


def test_pictures_show_the_weights_that_were_recorded(tmp_path):
    lab = Lab(tmp_path, tmp_path, quick=True)
    result = trials.ReadingTrial("mixture", 0, "ISI + LASSO", (("max_iter", 5),)).run(lab, {})
    figure = pictures.adaptability({"ISI": result})
    assert figure.axes[0].lines[-6].get_ydata()[-1] == np.max(result["weights"][0][-1])
    weights = np.random.default_rng(0).normal(size=(10, 3, 784))
    figure = pictures.digits({"one": {"weights": weights}})
    assert (figure.axes[7].images[0].get_array().ravel() == weights[7, -1]).all()
    figure.savefig(io.BytesIO())
