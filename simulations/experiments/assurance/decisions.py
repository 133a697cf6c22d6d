"""Reasons for a decline, and applicants whom a party does not know."""

import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd
from sklearn.metrics import roc_auc_score

from mivfl_flwr import Settings
from mivfl_flwr.io.results import Results
from mivfl_flwr.seeds import generator
from mivfl_flwr.server.jobs.explaining import Explaining
from simulations.experiments.lab import Figures, Lab
from simulations.experiments.mivfl_paper import federated
from simulations.experiments.mivfl_paper.trials import VerticalTrial

K = 4
RISKIEST = 0.2
REMOVED = 0.3


@dataclass(frozen=True)
class LendingTrial(VerticalTrial):
    def run(self, lab: Lab, guidance: Figures) -> Figures:
        data, settings = self.load(lab), self.chosen(lab) | {"judge": False, "masked_rounds": 1}
        held, job = federated.tables(data), federated.training(data, **settings)
        with tempfile.TemporaryDirectory(prefix="mivfl-") as folder:

            def explain(tables: Mapping[str, pd.DataFrame], ids: Any, **how: Any) -> Results:
                later = Explaining(job.state.model, ids, K, settings=Settings(strict=False), **how)
                return federated.finish(later, tables, folder)

            complete = federated.finish(job, held, folder)
            risk = complete.predictions.set_index("id")["p_1"]
            riskiest = risk.nlargest(round(RISKIEST * len(risk)))
            figures = {"risk": riskiest.mean()}
            for name, toward in (("unsigned", None), ("toward", 1)):
                reasons = explain(held, riskiest.index, toward=toward).explanations
                after = explain(_made_typical(held, reasons), riskiest.index).predictions["p_1"]
                figures[f"{name}.adverse"] = (reasons["effect"] > 0).mean()
                figures[f"{name}.risk"] = after.mean()

            # The party with the largest share of the reasons loses rows.
            party = str(complete.explanations.groupby("party")["importance"].sum().idxmax())
            gone = generator(self.seed, "removed").random(len(data.labels)) < REMOVED
            job = federated.training(data, absent="score", **settings)
            patchy = federated.finish(job, held | {party: held[party][~gone]}, folder)
        others = [
            hand for name, hand in zip(held, data.party_columns, strict=True) if name != party
        ]
        without = federated.train(replace(data, party_columns=others, k=K), None, **settings)
        runs = {"complete": complete, "patchy": patchy, "without": without}
        for name, results in runs.items():
            rows, risks = results.predictions["id"].astype(int), results.predictions["p_1"]
            figures[f"{name}.scored"] = risks.count() / len(risk)
            for part, own in (("lacked", gone[rows]), ("held", ~gone[rows])):
                figures[f"{name}.{part}"] = roc_auc_score(data.labels[rows[own]], risks[own])
        return {name: float(value) for name, value in figures.items()}


def _made_typical(held: Mapping[str, pd.DataFrame], reasons: pd.DataFrame) -> dict[str, Any]:
    """Put its column's median in the place of each reason."""
    tables = {party: table.copy() for party, table in held.items()}
    for (party, feature), ids in reasons.groupby(["party", "feature"])["id"]:
        table, column = tables[str(party)], str(feature)
        table.loc[ids.astype(int), column] = table[column].quantile(0.5, interpolation="lower")
    return tables
