"""Test score against round trips and bytes."""

import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure
from sklearn.metrics import roc_auc_score

from mivfl_flwr.messages import ALL
from mivfl_flwr.party.dataset import Dataset
from mivfl_flwr.party.model import Shelf
from mivfl_flwr.party.workbench import Workbench
from simulations.benchmarks import split_learning
from simulations.benchmarks.split_learning import Point
from simulations.datasets.vertical import VerticalData
from simulations.engines.local import direct
from simulations.experiments.lab import Figures, Lab
from simulations.experiments.mivfl_paper import baselines, federated
from simulations.experiments.mivfl_paper.trials import VerticalTrial
from simulations.experiments.sheets import Picture, Sheet, means

SETS = ("credit-card", "D3-2", "D3-5")
METHODS = ("split learning", "fast", "paper")
MARGIN = 0.002
STEPS = 400
TRAINING = 2  # the stage after aligning and preparing


@dataclass(frozen=True)
class RoundsTrial(VerticalTrial):
    def run(self, lab: Lab, guidance: Figures) -> Figures:
        data, (plain, *ours) = self.load(lab), METHODS
        split, steps = baselines.split_of(data, self.seed)[0], 20 if lab.quick else STEPS
        curves = {plain: split_learning.tuned(data, split, self.seed, steps)}
        curves |= {name: [*_curve(data, method=name, **self.chosen(lab))] for name in ours}
        bar, figures = max(auroc for *_, auroc in curves[plain]) - MARGIN, {}
        for name, curve in curves.items():
            figures[f"{name}.auroc"] = max(auroc for *_, auroc in curve)
            if reached := next((point for point in curve if point[2] >= bar), None):
                figures |= {f"{name}.trips": reached[0], f"{name}.megabytes": reached[1] / 1e6}
        return figures | {"curves": curves}


def _curve(data: VerticalData, **settings: Any) -> Iterator[Point]:
    """Score each predictor that the server keeps, by looking into the parties' folders."""
    job, tables = federated.training(data, **settings), federated.tables(data)
    datasets, state, looks = {p: Dataset(t, "id") for p, t in tables.items()}, job.state, 0
    with tempfile.TemporaryDirectory(prefix="mivfl-") as folder:
        exchange = direct(federated.clients(tables, Path(folder)))
        while state.stage <= TRAINING:
            job.absorb(exchange(job.instructions()))
            if looks == (looks := len(state.losses.get(ALL, ()))) or state.stale(ALL):
                continue
            outputs, ids = [], state.findings.ids
            for party, own in datasets.items():
                snapshot = Shelf(Path(folder, party), state.model.id, party).before(state.step)
                bench = Workbench(snapshot.best, None)
                rows = bench.rows(own.encode(snapshot.best.columns, ids))
                outputs.append(rows.outputs(bench.network(ALL, snapshot.latest[ALL])))
            with torch.no_grad():
                logits = state.model.head(state.model.heads[ALL])(outputs)
            auroc = roc_auc_score(data.labels[np.array(ids, int)], logits)
            yield state.round_trips, state.bytes, float(auroc)


def exhibits(lab: Lab) -> list[Sheet | Picture]:
    trials = {data: RoundsTrial(data, 0) for data in SETS}
    rows = {
        f"{data}, {name}": means([trial], [f"{name}.{k}" for k in ("auroc", "trips", "megabytes")])
        for data, trial in trials.items()
        for name in METHODS
    }
    title = f"Until within {MARGIN} of split learning's best AUROC"
    return [
        Sheet(title, ["best AUROC", "exchanges", "MB"], rows, (4, 0, 0)),
        Picture("", trials, _draw),
    ]


def _draw(results: dict[str, Figures]) -> Figure:
    figure = Figure(figsize=(10, 5.5), layout="constrained")
    for column, (data, found) in zip(
        figure.subplots(2, len(results)).T, results.items(), strict=True
    ):
        best = max(found[f"{name}.auroc"] for name in METHODS)
        for place, (axes, label) in enumerate(zip(column, ("exchanges", "bytes"), strict=True)):
            for name, curve in found["curves"].items():
                axes.plot(*np.array(curve)[:, [place, 2]].T, label=name)
            axes.set(xscale="log", xlabel=label, ylim=(best - 0.08, best + 0.005))
            axes.spines[["top", "right"]].set_visible(False)
        column[0].set_title(data)
    figure.supylabel("test AUROC")
    figure.axes[0].legend(frameon=False)
    return figure
