"""Whether notices on the credit-card data could go in a letter."""

import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from mivfl_flwr import PartyClient, Reading, Settings
from mivfl_flwr.io.results import Results
from mivfl_flwr.local import direct
from mivfl_flwr.party.policy import SIMULATED
from mivfl_flwr.seeds import generator
from mivfl_flwr.server.job import Job
from mivfl_flwr.server.pipelines import Explaining, Training
from simulations.datasets.vertical import VerticalData, deal
from simulations.experiments.lab import Figures, Lab
from simulations.experiments.mivfl_paper import federated
from simulations.experiments.mivfl_paper.trials import VerticalTrial

ARREARS = ["PAY_0", "PAY_2", "PAY_3", "PAY_4", "PAY_5", "PAY_6"]  # months late, or 0 and less
NOISE = [f"noise {number}" for number in range(1, 7)]
RESAMPLED = 0.8  # of the rows that are not test rows


@dataclass(frozen=True)
class NoticeTrial(VerticalTrial):
    """Six noise columns are added, and the riskiest fifth is flagged."""

    rising: bool = False  # whether arrears are declared as increasing

    def run(self, lab: Lab, guidance: Figures) -> Figures:
        data = _with_noise(self.load(lab), self.seed)
        held, labels = federated.tables(data), federated.label_table(data)
        chosen = self.chosen(lab) | {"k": 4, "cutoff_share": 0.2, "judge": False}
        with tempfile.TemporaryDirectory(prefix="mivfl-") as temporary:
            folder = Path(temporary)
            job = Training(labels, "label", held, "id", Settings(**chosen))
            first = self._finish(job, held, folder)
            tested, later = first.predictions["id"], _with_more_arrears(held)
            shifted = Explaining(job.state.model, tested, None, settings=Settings(strict=False))
            worse = self._finish(shifted, later, folder)
            again = Training(
                _resampled(labels, tested, self.seed),
                *("label", held, "id", Settings(**chosen, split_column="split")),
            )
            second = self._finish(again, held, folder)
        assert first.notices is not None
        assert second.notices is not None
        notices, flagged = first.notices, first.predictions["flagged"].sum()
        cells = data.features.stack()[
            [*zip(notices["id"].astype(int), notices["feature"], strict=True)]
        ]
        unfounded = notices["feature"].isin(ARREARS) & (np.asarray(cells) <= 0)
        same = first.explanations.merge(second.explanations, on=["id", "party", "feature"])
        lowered = worse.predictions["p_1"] < first.predictions["p_1"] - 1e-9
        return {
            "auroc": first.metrics["test"]["all_features"]["auroc"],
            "unfounded": 100 * notices["id"][unfounded].nunique() / int(flagged),
            "noise": 100 * notices["id"][notices["feature"].isin(NOISE)].nunique() / int(flagged),
            "lowered": 100 * float(lowered.mean()),
            "same": 100 * len(same) / len(first.explanations),
            "same_notices": _kept(notices, second.notices),
        }

    def _finish(self, job: Job, held: Mapping[str, pd.DataFrame], folder: Path) -> Results:
        clients = {
            party: PartyClient(
                party,
                table,
                folder / party,
                reading=Reading(increasing=[c for c in ARREARS if self.rising and c in table]),
                policy=SIMULATED,
            )
            for party, table in held.items()
        }
        job.run(direct(clients))
        return job.results()


def _with_noise(data: VerticalData, seed: int) -> VerticalData:
    noise = generator(seed, "noise").normal(size=(len(NOISE), len(data.labels)))
    hands = zip(data.party_columns, deal(NOISE, len(data.party_columns), seed), strict=True)
    return replace(
        data,
        features=data.features.assign(**dict(zip(NOISE, noise, strict=True))),
        party_columns=[own + added for own, added in hands],
    )


def _with_more_arrears(held: Mapping[str, pd.DataFrame]) -> dict[str, pd.DataFrame]:
    return {party: table + table.columns.isin(ARREARS) for party, table in held.items()}


def _resampled(labels: pd.DataFrame, tested: pd.Series, seed: int) -> pd.DataFrame:
    """Keep the test rows, and a random share of the others."""
    is_test = labels["id"].isin(tested.astype(int))
    kept = is_test | (generator(seed, "resampled").random(len(labels)) < RESAMPLED)
    return labels.assign(split=np.where(is_test, "test", "train"))[kept]


def _kept(first: pd.DataFrame, second: pd.DataFrame) -> float:
    """Return the per cent of the notices' reasons that recur, where both models flag the row."""
    both = first[first["id"].isin(second["id"])]
    return 100 * len(both.merge(second, on=["id", "party", "feature"])) / len(both)
