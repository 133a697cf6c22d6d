import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from mivfl_flwr.local import direct
from mivfl_flwr.models.sketches import Sketcher, bands, correlation
from tests.support import QUICK, Federation, noise

ROWS = 1500


def groups_of(columns, seed):
    """Deal the columns to two parties. Return each one's keeper, and the names of those muted."""
    frame = pd.DataFrame(columns)
    half, y = (frame.shape[1] + 1) // 2, np.arange(len(frame)) % 2
    federation = Federation.of(y, a=frame.iloc[:, :half], b=frame.iloc[:, half:])
    job = federation.job(seed=seed, method="paper", test_share=0.01, validation_share=0.01)
    with tempfile.TemporaryDirectory() as folder:
        exchange = direct(federation.clients(Path(folder)))
        while not (found := job.state.model.columns):
            job.step(exchange)
    return {c.name: found[c.keeper].name for c in found}, {c.name for c in found if c.muted}


def holed(random, values):
    return pd.Series(values).mask(random.permutation(ROWS) < 0.02 * ROWS)


@pytest.mark.parametrize("seed", range(20))
def test_a_disguised_column_is_found_and_distinct_ones_stay_apart(seed):
    random = np.random.default_rng(seed)
    amount, flag, level = random.lognormal(size=ROWS), *random.integers([[2], [4]], size=(2, ROWS))
    copies = {
        "amount in cents": 100 * amount + 5,
        "amount negated": -amount,
        "amount logged": np.log(amount),
        "flag as words": np.array(["Y", "N"])[flag],
        "flag as a tick": np.array(["", "x"])[flag],
        "level as words": np.array(["west", "east", "north", "south"])[level],
        "level as other codes": np.array([3, 0, 2, 1])[level],
    }
    close = {
        "amount with holes": holed(random, amount),
        "amount with noise": amount * np.exp(0.05 * random.normal(size=ROWS)),
        "flag with holes": holed(random, np.array(["no", "yes"])[flag]),
        "level with holes": holed(random, np.array(list("dcab"))[level]),
    }
    distinct = {
        "amount": amount,
        "flag": flag,
        "level": level,
        "next month": amount * np.exp(0.33 * random.normal(size=ROWS)),  # correlates at 0.95
        "another flag": np.where(random.random(ROWS) < 0.05, 1 - flag, flag),
        "another level": np.where(random.random(ROWS) < 0.1, 0, level),
        "rare": random.random(ROWS) < 0.01,
        "also rare": random.random(ROWS) < 0.01,
    }
    keepers, muted = groups_of(distinct | copies | close, seed)
    assert keepers == {n: n for n in distinct} | {n: n.split()[0] for n in copies | close}
    assert muted == set(copies)


@pytest.mark.parametrize("zeros", [0.8, 0.9, 0.98])
def test_columns_that_share_only_their_zeros_or_gaps_stay_apart(zeros):
    random = np.random.default_rng(0)
    claimed, columns = random.random(ROWS) > zeros, {}
    for party in "ab":
        columns[f"amount {party}"] = claimed * random.uniform(1, 100, ROWS)
        columns[f"days {party}"] = claimed * random.integers(1, 30, ROWS)
        columns[f"ward {party}"] = np.where(claimed, random.choice(list("abcdef"), ROWS), "none")
        columns[f"bill {party}"] = np.where(claimed, random.normal(size=ROWS), np.nan)
    keepers, muted = groups_of({**columns, "copy": 2 * columns["amount a"]}, 0)
    assert keepers == {name: name for name in columns} | {"copy": "amount a"}
    assert muted == {"copy"}


def test_the_columns_of_a_tiny_table_stay_apart():
    keepers, _ = groups_of(noise(np.random.default_rng(0), 22, "x", 6), 0)
    assert len(set(keepers.values())) == 6


def test_the_fullest_column_keeps_a_group():
    random = np.random.default_rng(0)
    values = random.normal(size=ROWS)
    keepers, _ = groups_of({"holed": holed(random, values), "whole": values}, 0)
    assert keepers == {"holed": "whole", "whole": "whole"}


def test_a_chain_of_neighbours_does_not_join_its_ends():
    a, b = np.random.default_rng(0).normal(size=(2, ROWS))
    keepers, _ = groups_of({str(i): np.cos(i / 8) * a + np.sin(i / 8) * b for i in range(4)}, 0)
    assert keepers == {"0": "0", "1": "0", "2": "2", "3": "2"}


def test_sketches_of_a_long_table_estimate_its_rank_correlation():
    random = np.random.default_rng(0)
    frame = pd.DataFrame((random.normal(size=(50_000, 3)) * [1, 0.1, 0.25]).cumsum(1))
    sketcher = Sketcher(len(frame), random)
    own = [set(bands("order", sketcher.order(frame[column].to_numpy()))) for column in frame]
    estimates = correlation("order", np.array([[len(a & b) for a in own] for b in own]))
    assert estimates == pytest.approx(frame.corr("spearman").to_numpy(), abs=0.015)


def test_two_different_columns_of_one_name_stay_apart(tmp_path):
    a, b = np.random.default_rng(0).normal(size=(2, 200))
    results = Federation.of(a + b, a={"x0": a}, b={"x0": b}).train(tmp_path, k=2, **QUICK).results()
    assert results.overlaps.empty
    assert set(results.explanations["party"]) == {"a", "b"}
