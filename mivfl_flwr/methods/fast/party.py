"""The fast method at a party: its explainer learns the predictor's own gains."""

from typing import cast

import torch
from torch import Tensor

from mivfl_flwr.methods.networks import gains
from mivfl_flwr.methods.networks.layers import Explainer
from mivfl_flwr.methods.networks.party.builder import NetworkBuilder
from mivfl_flwr.methods.networks.party.learner import NetworkLearner
from mivfl_flwr.methods.networks.rows import Rows
from mivfl_flwr.methods.networks.tensors import weights_of
from mivfl_flwr.party.encoders.columns import Binning
from mivfl_flwr.party.model import PartyModel
from mivfl_flwr.protocol import messages as m


class FastLearner(NetworkLearner):
    contrasts = True

    def binning(self, request: m.Prepare) -> Binning | None:
        """A party's own network, and the adversarial model, read plain inputs."""
        return None if self.network or request.adversarial else Binning()

    def start(self, model: PartyModel) -> None:
        model.exact = self.builder(model).fixed_features
        super().start(model)

    def context(self, model: PartyModel) -> int:
        return model.logits + model.embedding

    def fit_explainer(
        self, builder: NetworkBuilder, rows: Rows, sensitivity: Tensor, steps: int
    ) -> None:
        if builder.fixed_features:
            explainer = cast(Explainer, builder.network(m.EXPLAINER))
            predictor = builder.without_contrasts()
            gains.fit_explainer(
                explainer, predictor, rows, sensitivity, builder.background(), steps
            )
            builder.model.networks[m.EXPLAINER] = weights_of(explainer)

    def scores(self, builder: NetworkBuilder, rows: Rows, sensitivity: Tensor) -> Tensor:
        if not builder.fixed_features:
            return gains.first_order(builder.kept(m.ALL), rows, sensitivity)
        inputs = gains.explainer_inputs(builder.without_contrasts(), rows)
        with torch.no_grad():
            log_scores: Tensor = builder.kept(m.EXPLAINER)(inputs, sensitivity)
        return (log_scores + builder.log_suppression(rows)).exp() * rows.mask
