import numpy as np
import pandas as pd
import pytest

from mivfl_flwr import MIVFLError, Policy
from mivfl_flwr.io.tables.cells import as_numbers
from mivfl_flwr.party.data.tables import TableData
from mivfl_flwr.party.encoders.columns import fit_categories, fit_numbers


def cells(values):
    return np.array([str(value) for value in values], object)


def encode(encoder, values):
    return encoder.encode(getattr(encoder, "values", as_numbers)(cells(values)))


def dataset(**columns):
    frame = pd.DataFrame(columns)
    data = TableData(frame.assign(id=range(len(frame))), "id", None, Policy(drift=True))
    return data, [str(i) for i in range(len(frame))]


def test_numbers_are_standardised_and_a_missing_one_is_flagged():
    encoder = fit_numbers("x", as_numbers(cells([1, 3, "", "NA"])))
    assert encode(encoder, [1, 3, ""]).tolist() == [[-1, -0.5], [1, -0.5], [0, 0.5]]


def test_an_outlier_or_an_infinity_does_not_flatten_a_column():
    values = [*np.linspace(0, 1, 98), 1e12, "inf", *[1.79e308] * 5]
    inputs = encode(fit_numbers("x", as_numbers(cells(values))), values)[:, 0]
    assert np.abs(inputs).max() < 8
    assert np.ptp(inputs[:98]) > 2


def test_a_category_is_folded_and_an_unseen_one_says_nothing():
    encoder = fit_categories("x", cells(["a", "A ", "b", "b"]))
    assert encode(encoder, [" a", "B", "c"]).tolist() == [[0.5, -0.5], [-0.5, 0.5], [0, 0]]


def test_numbers_with_a_word_among_few_codes_are_categories():
    data, ids = dataset(x=[0, 1, 2, "3+"] * 10)
    assert data.fit_encoders(ids, "y")[0][0].type == "categorical"


def test_columns_that_cannot_be_features_are_left_out_and_named():
    squares, names = np.arange(50) ** 2, [f"n{i}" for i in range(50)]
    shuffled = np.random.default_rng(0).permutation(50)
    data, ids = dataset(x=squares, Y=squares, same=1, name=names, n=shuffled, account_no=squares)
    encoders, notes = data.fit_encoders(ids, target="y")
    assert [encoder.name for encoder in encoders] == ["x"]
    assert [note.column for note in notes] == ["Y", "same", "name", "n", "account_no"]


def test_text_in_a_numeric_column_is_reported_or_refused():
    data, ids = dataset(x=[*range(50), "SECRET"])
    encoders, _ = data.fit_encoders(ids, "y")
    assert list(map(str, data.notes(encoders, ids))) == [
        "Column 'x' has 1 cell(s) of text, treated as missing; the first is on line 52."
    ]
    assert len(data.notes(encoders, ids[-1:])) == 1  # the row fares the same alone
    data, ids = dataset(x=[*range(50), "12 to 34"])
    with pytest.raises(MIVFLError, match=r"line 52 .* holds digits"):
        list(map(str, data.notes(encoders, ids)))


def test_the_background_averages_to_a_typical_row():
    random = np.random.default_rng(0)
    data, ids = dataset(x=random.normal(size=500), c=random.choice(list("aaab"), 500))
    inputs, weights = data.background(data.fit_encoders(ids, "y")[0], ids)
    assert weights.sum(0) == pytest.approx([1, 1])
    assert weights[:, 0] @ inputs[:, 0] == pytest.approx(0, abs=0.05)
    assert weights[:, 1] @ inputs[:, 1:] == pytest.approx([0, 0], abs=1e-6)


def test_an_outlier_does_not_hide_a_rare_flag():
    encoder = fit_numbers("x", np.array([0] * 1000 + [1] * 5 + [1e12]))
    assert np.ptp(encode(encoder, [0, 1])) > 5


def test_amounts_stay_amounts_beside_a_common_word():
    data, ids = dataset(x=[*np.linspace(0, 1, 60), *["not measured"] * 30])
    assert data.fit_encoders(ids, "y")[0][0].type == "numeric"
