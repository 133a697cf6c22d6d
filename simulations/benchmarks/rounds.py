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

from mivfl_flwr.io.folders import party_folder
from mivfl_flwr.local import direct
from mivfl_flwr.methods.networks.server import joining
from mivfl_flwr.party.data.tables import TableData
from mivfl_flwr.party.state import PartyState
from mivfl_flwr.protocol.messages import ALL
from mivfl_flwr.registry import learner_class
from simulations.benchmarks import split_learning
from simulations.benchmarks.split_learning import Point
from simulations.datasets.vertical import VerticalData
from simulations.experiments.lab import Figures, Lab
from simulations.experiments.mivfl_paper import baselines, federated
from simulations.experiments.mivfl_paper.trials import VerticalTrial
from simulations.experiments.tables import Picture, ResultTable, means

SETS = ("credit-card", "D3-2", "D3-5")
PLAIN = "split learning"
METHODS = {"fast": (), "paper": (("method", "paper"),), "fast, 60 rounds": (("rounds", 60),)}
MARGIN = 0.002
STEPS = 400
TRAINING = 2  # the stage after aligning and preparing


@dataclass(frozen=True)
class PlainTrial(VerticalTrial):
    def run(self, lab: Lab, guidance: Figures) -> Figures:
        data, steps = self.load(lab), 20 if lab.quick else STEPS
        split = baselines.split_of(data, self.seed)[0]
        return _summary(split_learning.tuned(data, split, self.seed, steps))


@dataclass(frozen=True)
class RoundsTrial(VerticalTrial):
    @property
    def guide(self) -> PlainTrial:
        return PlainTrial(self.data, self.seed)

    def run(self, lab: Lab, guidance: Figures) -> Figures:
        return _summary([*_curve(self.load(lab), **self.chosen(lab))], guidance["auroc"])


def _summary(curve: list[Point], target: float | None = None) -> Figures:
    """Find where a curve first comes near a target, or near its own best."""
    best = max(auroc for *_, auroc in curve)
    near = [point for point in curve if point[2] >= (target or best) - MARGIN]
    cost = {"trips": near[0][0], "megabytes": near[0][1] / 1e6} if near else {}
    return {"auroc": best, "curve": curve, **cost}


def _curve(data: VerticalData, **settings: Any) -> Iterator[Point]:
    """Score each predictor that the server keeps, by looking into the parties' folders."""
    job, tables = federated.training(data, **settings), federated.tables(data)
    datasets, state, looks = {p: TableData(t, "id") for p, t in tables.items()}, job.state, 0
    with tempfile.TemporaryDirectory(prefix="mivfl-") as folder:
        exchange = direct(federated.clients(tables, folder))
        while state.stage <= TRAINING:
            job.step(exchange)
            earlier, looks = looks, len(state.training.losses.get(ALL, ()))
            if looks == earlier or state.training.stale(ALL):
                continue
            outputs, ids = [], state.explained.ids
            for party, own in datasets.items():
                stored = PartyState(party_folder(Path(folder), party), state.model.id, party)
                snapshot = stored.before(state.step)
                learner = learner_class(state.model.settings.method)()
                learner.finish(state.notices[party], snapshot)  # which keeps this round
                builder = learner.builder(snapshot.best)
                rows = builder.rows(own.encode(snapshot.best.columns, ids))
                outputs.append(rows.outputs(builder.kept(ALL)))
            with torch.no_grad():
                logits = joining.head(state.model, state.model.heads[ALL])(outputs)
            auroc = roc_auc_score(data.labels[np.array(ids, int)], logits)
            yield state.round_trips, state.bytes, float(auroc)


def outputs(lab: Lab) -> list[ResultTable | Picture]:
    trials: dict[str, VerticalTrial] = {}
    for data in SETS:
        trials[f"{data}: {PLAIN}"] = PlainTrial(data, 0)
        for name, settings in METHODS.items():
            if data == SETS[-1] or "rounds" not in dict(settings):
                trials[f"{data}: {name}"] = RoundsTrial(data, 0, settings=settings)
    rows = {name: means([trial], ["auroc", "trips", "megabytes"]) for name, trial in trials.items()}
    title = f"Until within {MARGIN} of split learning's best AUROC"
    table = ResultTable(title, ["best AUROC", "exchanges", "MB"], rows, (4, 0, 0))
    return [table, Picture("", trials, _draw)]


def _draw(results: dict[str, Figures]) -> Figure:
    figure = Figure(figsize=(10, 5.5), layout="constrained")
    for column, data in zip(figure.subplots(2, len(SETS)).T, SETS, strict=True):
        own = {n: results[key] for n in (PLAIN, *METHODS) if (key := f"{data}: {n}") in results}
        best = max(found["auroc"] for found in own.values())
        for place, (axes, label) in enumerate(zip(column, ("exchanges", "bytes"), strict=True)):
            for name, found in own.items():
                style = "--" if "rounds" in name else "-"
                axes.plot(*np.array(found["curve"])[:, [place, 2]].T, style, label=name)
            axes.set(xscale="log", xlabel=label, ylim=(best - 0.09, best + 0.005))
            axes.spines[["top", "right"]].set_visible(False)
        column[0].set_title(data)
    figure.supylabel("test AUROC")
    figure.legend(*figure.axes[-1].get_legend_handles_labels(), loc="outside upper center", ncols=4)
    return figure
