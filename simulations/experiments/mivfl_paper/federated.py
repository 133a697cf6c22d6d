"""Run the product on an experiment's data, and measure what it selects."""

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mivfl_flwr import Settings
from mivfl_flwr.config.files import FileOptions
from mivfl_flwr.io.results import Results
from mivfl_flwr.local import direct, side_by_side
from mivfl_flwr.party.responder import Responder, simulated_party
from mivfl_flwr.progress import OnProgress
from mivfl_flwr.server.jobs.job import Job
from mivfl_flwr.server.jobs.training import Training
from mivfl_flwr.server.labels.labels import Labels
from simulations.datasets.vertical import VerticalData


def measure(data: VerticalData, **settings: Any) -> dict[str, Any]:
    """Train, and return every figure that a table may show."""
    settings["judge"] = False  # it changes no other result
    results = train(data, **settings)
    counts, metrics = picks(results, data), results.metrics
    importance = results.explanations.groupby("feature")["importance"].sum()
    ranking = importance.reindex(data.features.columns, fill_value=0)
    return {
        **identification(counts, data),
        **repetition(counts, data),
        **{f"{part}.{n}": v for part, scores in metrics["test"].items() for n, v in scores.items()},
        "round_trips": metrics["round_trips"],
        "seconds": metrics["seconds"],
        "ranking": list(ranking.sort_values(ascending=False, kind="stable").index),
    }


def train(data: VerticalData, report: OnProgress | None = None, **settings: Any) -> Results:
    """Train on the local engine."""
    job = training(data, **settings)
    with (
        tempfile.TemporaryDirectory(prefix="mivfl-") as folder,
        side_by_side(clients(tables(data), folder)) as exchange,
    ):
        job.run(exchange, report)
    return job.results()


def finish(
    job: Job, held: Mapping[str, pd.DataFrame], folder: str, increasing: Sequence[str] = ()
) -> Results:
    """Run a job whose parties keep their models in `folder`, for later jobs to use."""
    job.run(direct(clients(held, folder, increasing)))
    return job.results()


def tables(data: VerticalData) -> dict[str, pd.DataFrame]:
    """Return each party's table. A row's ID is its position."""
    ids = np.arange(len(data.labels))
    return {
        f"party-{i}": data.features[hand].assign(id=ids)
        for i, hand in enumerate(data.party_columns, 1)
    }


def clients(
    held: Mapping[str, pd.DataFrame], folder: str, increasing: Sequence[str] = ()
) -> dict[str, Responder]:
    made = {}
    for name, table in held.items():
        options = FileOptions.of({"increasing": [c for c in increasing if c in table]})
        made[name] = simulated_party(name, table, Path(folder), options)
    return made


def training(data: VerticalData, **settings: Any) -> Training:
    chosen = Settings(**{"method": "fast", "k": data.k, **data.settings, **settings})
    return Training(label_table(data), "label", tables(data), "id", chosen)


def labels_of(data: VerticalData, seed: int) -> Labels:
    """Return the labels as `train` sees them, for baselines to share its split."""
    return Labels(label_table(data), "label", "id", Settings(seed=seed, **data.settings))


def label_table(data: VerticalData) -> pd.DataFrame:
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
    return {"rr": 100 * surplus.mean() / (len(data.party_columns) - 1)}
