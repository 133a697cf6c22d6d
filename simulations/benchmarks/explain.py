"""Rows explained a second, and FIA, beside SHAP and LIME on a pooled network."""

import time
from dataclasses import dataclass

from simulations.experiments.lab import Figures, Lab
from simulations.experiments.mivfl_paper import baselines, federated
from simulations.experiments.mivfl_paper.trials import VerticalTrial
from simulations.experiments.tables import ResultTable, means

SETS = ("D3-2", "D2-5")
ROWS = 200  # that each library explains, and on which FIA is compared
PEERS = {"kernel": "Kernel SHAP", "lime": "LIME", "shap": "Deep SHAP"}
OURS = {"choosing": "ours, choosing the columns", "effects": "ours, with signed effects"}


@dataclass(frozen=True)
class ExplainTrial(VerticalTrial):
    def run(self, lab: Lab, guidance: Figures) -> Figures:
        data, rows, ends = self.load(lab), 3 if lab.quick else ROWS, dict[str, float]()
        figures = baselines.attributions(data, self.seed, dict.fromkeys(PEERS, rows))
        results = federated.train(
            data,
            lambda progress: ends.update({progress.stage: time.perf_counter()}),
            judge=False,
            **self.chosen(lab),
        )
        *_, trained, _, chosen, explained = ends.values()  # the last three stages explain
        counts = federated.picks(results, data)
        for name, end in zip(OURS, (chosen, explained), strict=True):
            figures[f"{name}.ms_per_row"] = 1000 * (end - trained) / len(counts)
            figures[f"{name}.fia"] = federated.identification(counts[:rows], data)["fia"]
        for name in (*OURS, *PEERS):
            figures[f"{name}.speed"] = 1000 / (own := figures[f"{name}.ms_per_row"])
            if name in PEERS:
                figures |= {f"{name}.{o}": own / figures[f"{o}.ms_per_row"] for o in OURS}
        return figures


def outputs(lab: Lab) -> list[ResultTable]:
    baselines.require_libraries()
    rows = {
        f"{data}, {label}": means(
            [ExplainTrial(data, 0)], [f"{name}.{key}" for key in ("speed", "fia", *OURS)]
        )
        for data in SETS
        for name, label in (OURS | PEERS).items()
    }
    columns = ["rows a second", "FIA (%)", "times our choosing", "times ours with effects"]
    return [ResultTable("Explaining", columns, rows, (1, 1, 0, 0))]
