"""Accuracy on ten ordinary tables, beside pooled boosting and a pooled linear model."""

from dataclasses import dataclass
from typing import Any

from mivfl_flwr.errors import MIVFLError
from simulations.datasets.ordinary import TABLES
from simulations.datasets.vertical import VerticalData
from simulations.experiments.lab import Figures, Lab
from simulations.experiments.mivfl_paper import baselines, federated
from simulations.experiments.mivfl_paper.trials import VerticalTrial
from simulations.experiments.tables import ResultTable, means

SEEDS = 3
SCORECARDS = {"default": None, "ε = 8": 8, "ε = 4": 4, "ε = 1": 1}
COLUMNS = [*SCORECARDS, "fast", "pooled boosting", "pooled linear", "default less boosting"]
FIDELITY = {"selected": "fast", "best_fixed": "the best fixed list"}


@dataclass(frozen=True)
class TableTrial(VerticalTrial):
    def run(self, lab: Lab, guidance: Figures) -> Figures:
        data, chosen = self.load(lab), self.chosen(lab)
        metrics = federated.train(data, judge=False, **chosen).metrics
        score = metrics["evidence"]["score"]
        found = {
            "fast": metrics["test"]["all_features"][score],
            "pooled boosting": baselines.boosting(data, self.seed)[score],
            "pooled linear": baselines.linear(data, self.seed)[score],
            **{name: metrics["evidence"]["fidelity"][name] for name in FIDELITY},
        }
        for name, epsilon in SCORECARDS.items():
            own = chosen | {"method": "scorecard", "label_epsilon": epsilon}
            found[name] = _score(data, own, score)
        return found | {COLUMNS[-1]: found["default"] - found["pooled boosting"]}


def _score(data: VerticalData, settings: dict[str, Any], score: str) -> float:
    """At a low ε, the amounts of a short table may be lost in the noise. Then R² is 0."""
    try:
        return float(federated.train(data, **settings).metrics["test"]["all_features"][score])
    except MIVFLError as error:
        if "label-bounds" not in str(error):
            raise
        return 0.0


def outputs(lab: Lab) -> list[ResultTable]:
    seeds = range(1 if lab.quick else SEEDS)
    trials = {name: [TableTrial(name, seed) for seed in seeds] for name in TABLES}
    trials["all"] = [trial for own in trials.values() for trial in own]
    scores, fidelity = (
        {name: means(own, figures) for name, own in trials.items()}
        for figures in (COLUMNS, FIDELITY)
    )
    return [
        ResultTable("Ordinary tables: test AUROC or R²", COLUMNS, scores, 3),
        ResultTable("Ordinary tables: fidelity of the reasons", [*FIDELITY.values()], fidelity, 3),
    ]
