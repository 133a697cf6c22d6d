"""Results as users of pandas, scikit-learn, SHAP and notebooks expect them."""

import shutil
import sys
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn import metrics

import mivfl
from mivfl_flwr import MIVFLError
from mivfl_flwr.party.data import opening
from tests.support import BRIEF, ROOT, coin, read

SAVED = ROOT / "tests/saved/v1"
FAST = BRIEF | {"rounds": 4, "judge": False, "k": 2}


def tables(rows=150):
    """The bank's IDs are whole numbers in no order, and the shop has them as its index."""
    random = np.random.default_rng(0)
    ids, debt = random.permutation(rows) + 5, random.normal(size=rows)
    bank = pd.DataFrame({"id": ids, "debt": debt, "age": random.integers(20, 70, rows)})
    shop = pd.DataFrame({"plan": random.choice(["a", "b"], rows)}, pd.Index(ids, name="id"))
    return {"bank": bank, "shop": shop.sort_index()}


@pytest.fixture(scope="module")
def model():
    bank = tables()["bank"]
    y = coin(np.random.default_rng(1), 3 * bank.debt.to_numpy())
    return mivfl.train(bank.assign(y=y), "y", tables(), **FAST)


@pytest.mark.parametrize(
    "classes",
    [
        pd.Series([False, True]),
        pd.Series([0.0, 1.0]),
        pd.Series(["9", "10", "11"]),
        pd.Series([2, 10, 30], dtype="Int8"),
        pd.Series(pd.Categorical(["low", "high"], ["low", "unused", "high"], ordered=True)),
    ],
    ids=lambda classes: classes.dtype.name,
)
def test_scikit_learn_takes_predictions_as_they_are(tmp_path, classes):
    bank = tables()["bank"]
    y = classes[pd.qcut(bank.debt, len(classes), labels=False)].reset_index(drop=True)
    mivfl.train(bank.assign(y=y), "y", tables(), **FAST).save(tmp_path / "run")
    model = mivfl.load(tmp_path / "run")
    predicted, chances = model.predict(tables()), model.predict_proba(tables())
    assert predicted.dtype == y.dtype
    pd.testing.assert_index_equal(predicted.index, pd.Index(bank.id))
    assert metrics.accuracy_score(y, predicted) > 0.8
    assert metrics.log_loss(y, chances) < 0.6
    assert chances.idxmax(axis=1).tolist() == predicted.tolist()


def test_rows_come_in_the_order_asked_for(model, caplog):
    every = model.predict_proba(tables())
    pd.testing.assert_frame_equal(
        model.predict_proba(tables(), [90, 7, 90]), every.loc[[90, 7, 90]]
    )
    assert model.predict(tables(), [7, 999]).isna().to_dict() == {7: False, 999: True}
    assert "1 of the IDs could not be scored" in caplog.text


def test_labels_from_a_file_and_amounts_and_rows_by_position():
    parties = {name: SAVED / f"{name}.csv" for name in ("bank", "telco")}
    saved = read(SAVED / "fast/predictions.csv")
    assert mivfl.load(SAVED / "fast").predict(parties, saved.id).tolist() == [*saved.prediction]
    bank = tables()["bank"].set_index("id").rename_axis(None)
    model = mivfl.train(bank.assign(y=9 * bank.debt), "y", {"bank": bank}, id_column=None, **FAST)
    predicted = model.predict({"bank": bank[:20]})
    assert predicted.index.equals(bank.index[:20])
    assert metrics.r2_score(9 * bank.debt[:20], predicted) > 0.9
    assert model.predict({"bank": bank.iloc[3]}).item() == pytest.approx(predicted.iloc[3])
    with pytest.raises(MIVFLError, match="holds amounts"):
        model.predict_proba({"bank": bank})


def test_one_row_may_be_a_dict_or_a_series(model):
    bank, shop = tables().values()
    expected, row = model.predict_proba(tables(), [7]), bank.set_index("id").loc[7]
    for parties in (
        {"bank": row, "shop": shop.loc[7]},
        {"bank": {"id": 7, **row}, "shop": dict(shop.loc[7])},
        {"bank": row, "shop": shop},
        {"bank": row, "shop": shop.plan},
    ):
        pd.testing.assert_frame_equal(model.predict_proba(parties), expected)
    nameless = {"bank": dict(row), "shop": dict(shop.loc[7])}
    assert model.predict_proba(nameless).to_numpy() == pytest.approx(expected.to_numpy())
    assert set(model.explain(nameless, ids=["new"]).explanations.id) == {"new"}


def test_shap_gets_base_values_and_cells(model):
    shap, pyplot = pytest.importorskip("shap"), pytest.importorskip("matplotlib.pyplot")
    pyplot.switch_backend("agg")
    bank, shop = tables().values()
    for result in (model, model.explain(tables(), k=3)):
        converted, ids = result.to_shap(), result.predictions.id.astype(int)
        total = converted.base_values + converted.values.sum(1)
        np.testing.assert_allclose(expit(total), result.predictions.p_1, atol=1e-6)
        np.testing.assert_allclose(converted[:, "debt"].data, bank.set_index("id").debt[ids])
    assert converted[:, "plan"].display_data.tolist() == shop.plan[ids].tolist()
    shap.plots.waterfall(converted[0], show=False)
    labels = {label.get_text() for label in pyplot.gcf().axes[0].get_yticklabels()}
    assert f"{shop.plan[ids[0]]} = plan" in labels
    for name in ("debt", "plan"):
        shap.plots.scatter(converted[:, name], show=False)
    shap.plots.beeswarm(converted, show=False, ax=pyplot.subplots()[1], plot_size=None)
    pyplot.close("all")


def test_shap_gets_base_values_from_a_model_of_the_first_format():
    pytest.importorskip("shap")
    model = mivfl.load(SAVED / "fast")
    converted = model.to_shap()
    assert converted.data is None
    total = converted.base_values + converted.values.sum(1)
    np.testing.assert_allclose(expit(total), model.predictions.p_default)


def test_a_notebook_gets_progress_and_a_summary(monkeypatch):
    lines = []
    line = SimpleNamespace(update=lambda shown, raw: lines.append(shown["text/plain"]))
    shell = SimpleNamespace(kernel=object())
    monkeypatch.setitem(sys.modules, "IPython", SimpleNamespace(get_ipython=lambda: shell))
    monkeypatch.setitem(
        sys.modules, "IPython.display", SimpleNamespace(display=lambda *_, **__: line)
    )
    bank = tables()["bank"]
    model = mivfl.train(bank.assign(**{"<y>": bank.debt > 0}), "<y>", {"bank": bank}, **FAST)
    assert lines[0] == "Aligning rows [1/1]"
    assert lines[-1] == ""
    summary = model._repr_html_()
    assert all(part in summary for part in ("&lt;y&gt;", "AUROC", "debt at bank"))


def test_a_deployed_run_opens_and_says_where_the_shares_are(model, tmp_path, caplog):
    model.save(tmp_path / "run")
    shutil.rmtree(tmp_path / "run/model/parties")
    deployed = mivfl.load(tmp_path / "run")
    pd.testing.assert_frame_equal(deployed.ranking(), model.ranking())
    assert "shares are elsewhere" in caplog.text
    assert "shares are elsewhere" in deployed._repr_html_()
    assert "shares are elsewhere" not in model._repr_html_()
    with pytest.raises(MIVFLError, match="shares are elsewhere"):
        deployed.predict(tables())


def test_explaining_reads_each_frame_once(model, monkeypatch):
    # On one core the parties stay in this process, where their calls can be counted.
    monkeypatch.setattr("os.sched_getaffinity", lambda _: {0}, raising=False)
    monkeypatch.setattr(opening, "open_data", opened := Mock(wraps=opening.open_data))
    model.explain(tables())
    assert opened.call_count == len(tables())
