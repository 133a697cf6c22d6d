"""All that differs at a party whose table is read through bins."""

import numpy as np
from torch import Tensor, nn

from mivfl_flwr.methods.networks.binned import BinnedExplainer, BinnedPredictor
from mivfl_flwr.methods.networks.party.builder import NetworkBuilder


class BinnedBuilder(NetworkBuilder):
    def _explainer(self, groups: Tensor) -> nn.Module:
        return BinnedExplainer(groups, self.context)

    def _predictor(self, groups: Tensor) -> nn.Module:
        model = self.model
        amounts = np.concatenate([encoder.amounts() for encoder in model.columns])
        return BinnedPredictor(model.bins, amounts, model.logits, model.embedding)
