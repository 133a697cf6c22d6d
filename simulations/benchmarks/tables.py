"""Accuracy on ten ordinary tables, beside pooled boosting and a pooled linear model."""

from dataclasses import dataclass

from simulations.datasets.ordinary import TABLES
from simulations.experiments.lab import Figures, Lab
from simulations.experiments.mivfl_paper import baselines, federated
from simulations.experiments.mivfl_paper.trials import VerticalTrial
from simulations.experiments.tables import ResultTable, means

SEEDS = 3
COLUMNS = {
    "ours": "fast",
    "boosting": "pooled boosting",
    "linear": "pooled linear",
    "gap": "fast less boosting",
    "selected": "fidelity",
    "best_fixed": "best fixed list's",
}


@dataclass(frozen=True)
class TableTrial(VerticalTrial):
    def run(self, lab: Lab, guidance: Figures) -> Figures:
        data = self.load(lab)
        metrics = federated.train(data, judge=False, **self.chosen(lab)).metrics
        score, fidelity = metrics["evidence"]["score"], metrics["evidence"]["fidelity"]
        found = {
            "ours": metrics["test"]["all_features"][score],
            "boosting": baselines.boosting(data, self.seed)[score],
            "linear": baselines.linear(data, self.seed)[score],
            "selected": fidelity["selected"],
            "best_fixed": fidelity["best_fixed"],
        }
        return found | {"gap": found["ours"] - found["boosting"]}


def outputs(lab: Lab) -> list[ResultTable]:
    seeds = range(1 if lab.quick else SEEDS)
    trials = {name: [TableTrial(name, seed) for seed in seeds] for name in TABLES}
    trials["all"] = [trial for own in trials.values() for trial in own]
    rows = {name: means(own, COLUMNS) for name, own in trials.items()}
    return [ResultTable("Ordinary tables: test AUROC or R²", [*COLUMNS.values()], rows, 3)]
