"""Run the product on an experiment's data, and measure what it selects."""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mivfl_flwr import PartyClient, Settings
from mivfl_flwr.party.policy import SIMULATED
from mivfl_flwr.results import Results
from simulations.datasets.vertical import VerticalData
from simulations.engines.local import direct
from strategies.job import Progress
from strategies.labels import Labels
from strategies.pipelines import Training


def measure(data: VerticalData, **settings: Any) -> dict[str, Any]:
    """Train, and return every figure that a table may show."""
    finished: dict[str, float] = {}
    settings["judge"] = False  # it changes no other result, and would count as explaining
    results = train(data, lambda p: finished.update({p.stage: time.perf_counter()}), **settings)
    *_, trained, _, _, explained = finished.values()  # the last three stages explain
    counts, metrics = picks(results, data), results.metrics
    importance = results.explanations.groupby("feature")["importance"].sum()
    ranking = importance.reindex(data.features.columns, fill_value=0)
    return {
        **identification(counts, data),
        **repetition(counts, data),
        **{f"{part}.{n}": v for part, scores in metrics["test"].items() for n, v in scores.items()},
        "round_trips": metrics["round_trips"],
        "seconds": metrics["seconds"],
        "ms_per_row": 1000 * (explained - trained) / len(counts),
        "ranking": list(ranking.sort_values(ascending=False, kind="stable").index),
    }


def train(
    data: VerticalData, report: Callable[[Progress], None] | None = None, **settings: Any
) -> Results:
    """Train on the local engine. A row's ID is its position."""
    ids = np.arange(len(data.labels))
    with tempfile.TemporaryDirectory(prefix="mivfl-") as folder:
        clients = {
            name: PartyClient(
                name, data.features[hand].assign(id=ids), Path(folder, name), policy=SIMULATED
            )
            for name, hand in ((f"party-{i}", hand) for i, hand in enumerate(data.hands, 1))
        }
        chosen = Settings(**{"k": data.k, **data.settings, **settings})
        job = Training(_label_table(data), "label", clients, "id", chosen)
        job.run(direct(clients), report)
    return job.results()


def labels_of(data: VerticalData, seed: int) -> Labels:
    """Return the labels as `train` sees them, for baselines to share its split."""
    return Labels(_label_table(data), "label", "id", Settings(seed=seed, **data.settings))


def _label_table(data: VerticalData) -> pd.DataFrame:
    return pd.DataFrame({"id": np.arange(len(data.labels)), "label": data.labels})


def picks(results: Results, data: VerticalData) -> pd.DataFrame:
    """Count how often each column is named for each test row, which is the index."""
    explanations = results.explanations
    rows, places = np.unique(explanations["id"].astype(int), return_inverse=True)
    counts = np.zeros((len(rows), data.features.shape[1]), int)
    np.add.at(
        counts, (places, data.features.columns.get_indexer(pd.Index(explanations["feature"]))), 1
    )
    return pd.DataFrame(counts, rows, data.features.columns)


def identification(counts: pd.DataFrame, data: VerticalData) -> dict[str, float]:
    """Return FIA: the per cent of a row's relevant columns that were named, each once.

    The paper counts D3's switch as a miss, although it decides the outcome, so
    `fia_with_switch` gives the per cent of the picks that are relevant or the switch.
    """
    if data.relevant is None:
        return {}
    named = counts > 0
    hits = (named & data.relevant.loc[counts.index]).sum(axis=1).mean()
    figures = {"fia": 100 * hits / data.k}
    if data.switch:
        figures["fia_with_switch"] = 100 * (hits + named[data.switch].mean()) / data.k
    return figures


def repetition(counts: pd.DataFrame, data: VerticalData) -> dict[str, float]:
    """Return RR: the per cent of the shared columns' surplus copies that were named."""
    if not data.shared:
        return {}
    surplus = (counts[data.shared] - 1).clip(lower=0).to_numpy()
    return {"rr": 100 * surplus.mean() / (len(data.hands) - 1)}
