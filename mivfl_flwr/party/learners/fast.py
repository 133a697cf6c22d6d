"""The fast method at a party: its explainer learns the predictor's own gains."""

import torch
from torch import Tensor

from mivfl_flwr.models import gains
from mivfl_flwr.models.rows import Rows
from mivfl_flwr.models.tensors import weights_of
from mivfl_flwr.party.learners.network_learner import NetworkLearner
from mivfl_flwr.party.model import PartyModel
from mivfl_flwr.party.networks.builder import NetworkBuilder
from mivfl_flwr.protocol import messages as m


class FastLearner(NetworkLearner):
    def context(self, model: PartyModel) -> int:
        return model.logits + model.embedding

    def fit_explainer(
        self, builder: NetworkBuilder, rows: Rows, sensitivity: Tensor, steps: int
    ) -> None:
        if not builder.fixed_features:
            return
        predictor = builder.kept(m.ALL)
        if hasattr(predictor, "contrast"):
            # Redrawing one half of a difference would overstate it. The server adds its gain.
            predictor.get_buffer("contrast").zero_()
        explainer = gains.fit_explainer(predictor, rows, sensitivity, builder.background(), steps)
        builder.model.networks[m.EXPLAINER] = weights_of(explainer)

    def scores(self, builder: NetworkBuilder, rows: Rows, sensitivity: Tensor) -> Tensor:
        if not builder.fixed_features:
            return gains.first_order(builder.kept(m.ALL), rows, sensitivity)
        with torch.no_grad():
            log_scores: Tensor = builder.kept(m.EXPLAINER)(rows.visible(), sensitivity)
        return (log_scores + builder.log_suppression(rows)).exp() * rows.mask
