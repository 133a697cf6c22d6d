"""Whether notices on the credit-card data could go in a letter."""

import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from mivfl_flwr import Settings
from mivfl_flwr.seeds import generator
from mivfl_flwr.server.jobs.explaining import Explaining
from mivfl_flwr.server.jobs.training import Training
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
        rising = ARREARS if self.rising else ()
        with tempfile.TemporaryDirectory(prefix="mivfl-") as folder:
            job = federated.training(data, **chosen)
            first = federated.finish(job, held, folder, rising)
            tested = first.predictions["id"]
            shifted = Explaining(job.state.model, tested, None, settings=Settings(strict=False))
            worse = federated.finish(shifted, _with_more_arrears(held), folder, rising)
            labels = _resampled(labels, tested, self.seed)
            again = Training(labels, "label", held, "id", Settings(**chosen, split_column="split"))
            second = federated.finish(again, held, folder, rising)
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
