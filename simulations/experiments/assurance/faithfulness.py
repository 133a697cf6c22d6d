"""Our reasons and those of SHAP on a pooled model, before the same judge."""

import tempfile
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from sklearn.ensemble import HistGradientBoostingClassifier
from torch import Tensor

from mivfl_flwr.local import direct
from mivfl_flwr.methods.networks.selection import top_k_mask
from mivfl_flwr.methods.networks.server import joining
from mivfl_flwr.methods.networks.server.judge import FIXED, RANDOM, JudgeQuery
from mivfl_flwr.protocol import messages as m
from mivfl_flwr.server.evaluation import scoring
from mivfl_flwr.server.jobs.job import Exchange
from mivfl_flwr.server.state import State
from simulations.datasets.vertical import VerticalData
from simulations.experiments.lab import Figures, Lab
from simulations.experiments.mivfl_paper import federated
from simulations.experiments.mivfl_paper.trials import VerticalTrial


@dataclass(frozen=True)
class JudgeTrial(VerticalTrial):
    def run(self, lab: Lab, guidance: Figures) -> Figures:
        data = self.load(lab)
        job = federated.training(data, **self.chosen(lab))
        with tempfile.TemporaryDirectory(prefix="mivfl-") as folder:
            job.run(exchange := direct(federated.clients(federated.tables(data), folder)))
            model, rows = job.state.model, np.array(job.state.explained.ids, int)
            values = _shap_values(data, rows, self.seed)[[c.name for c in model.columns]]
            mask = top_k_mask(
                joining.by_slot(model, torch.tensor(values.to_numpy())).abs(), model.k
            )
            logits = _judged(job.state, exchange, mask)
        truth, metrics = data.labels[rows].astype(str).astype(object), job.results().metrics
        judged = metrics["evidence"]["faithfulness"]
        low, high = judged[FIXED]["excess_interval"]
        return {
            **{name: judged[name]["log_loss"] for name in (m.SELECTED, RANDOM, FIXED, m.ALL)},
            "shap": scoring.score(model.target, logits, truth)["log_loss"],
            "low": low,
            "high": high,
        }


def _shap_values(data: VerticalData, rows: NDArray[Any], seed: int) -> pd.DataFrame:
    """Explain these rows by gradient boosting on all others. A category's parts are added."""
    import shap

    parts = {name: pd.get_dummies(data.features[[name]], dtype=float) for name in data.features}
    x, rest = np.hstack([*parts.values()]), ~np.isin(np.arange(len(data.labels)), rows)
    model = HistGradientBoostingClassifier(random_state=seed, early_stopping=True)
    values = shap.TreeExplainer(model.fit(x[rest], data.labels[rest])).shap_values(x[rows])
    owners = np.repeat(data.features.columns, [part.shape[1] for part in parts.values()])
    return pd.DataFrame(values.T).groupby(owners).sum().T


def _judged(state: State, exchange: Exchange, mask: Tensor) -> NDArray[Any]:
    """Return the judge's logits for the test rows, under a mask of slots."""
    model, explained = state.model, state.explained
    query = JudgeQuery(model, explained, np.arange(len(mask)), mask[:1], [mask])
    packets = {}
    for party, own in joining.by_party(model, mask).items():
        request = m.GetEffects(
            ids=explained.ids,
            sensitivity=explained.sensitivities[party],
            mask=own.numpy(),
            effects=False,
            predictors=[],
            judge=query.request(party),
        )
        packets[party] = m.Instruction(model=model.id, step=state.step, request=request).pack()
    replies: dict[str, Any] = {p: m.Answer.unpack(a).reply for p, a in exchange(packets).items()}
    logits = query.logits(model.heads[m.JUDGE], {p: r.judged for p, r in replies.items()})
    return np.asarray(logits[-1].double().numpy())
