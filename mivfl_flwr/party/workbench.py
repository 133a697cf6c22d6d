"""A party's stored model, turned into tensors and modules for one step."""

from dataclasses import dataclass
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.maths import game
from mivfl_flwr.maths.gains import Background
from mivfl_flwr.maths.networks import Body, Explainer, OwnPredictor, Suppressor, TablePredictor
from mivfl_flwr.maths.rows import Rows
from mivfl_flwr.maths.tensors import loaded
from mivfl_flwr.messages import EXPLAINER, SUPPRESSOR
from mivfl_flwr.party.model import PartyModel
from mivfl_flwr.records import Weights


@dataclass(frozen=True)
class Workbench:
    """Builds what a step computes with, all in one precision."""

    model: PartyModel
    body: Body | None
    dtype: torch.dtype = torch.float32

    def tensor(self, array: NDArray[Any]) -> Tensor:
        return torch.tensor(array, dtype=self.dtype)

    def rows(self, inputs: NDArray[Any]) -> Rows:
        """Hide the muted features."""
        mask = torch.ones(len(inputs), len(self.model.encoders), dtype=self.dtype)
        mask[:, self.model.muted] = 0
        return Rows(torch.as_tensor(inputs, dtype=self.dtype), mask, self._groups())

    def network(self, name: str, weights: Weights | None = None) -> nn.Module:
        """Build a network with the given weights, or with new ones."""
        model, groups = self.model, self._groups()
        module: nn.Module
        if name == EXPLAINER:
            context = model.logits + model.embedding if model.method == "fast" else 0
            module = Explainer(groups, context)
        elif name == SUPPRESSOR:
            module = Suppressor(groups)
        elif self.body is None:
            module = TablePredictor(groups, model.logits, model.embedding)
        else:
            module = OwnPredictor(groups, model.logits, model.embedding, self.body)
        try:
            if weights is not None:
                loaded(module, weights)
        except RuntimeError:
            raise MIVFLError("Its `network` is not the one that this model began with.") from None
        return module if self.dtype == torch.float32 else module.to(self.dtype)

    def kept(self, name: str) -> nn.Module:
        """Build a network with its best weights."""
        return self.network(name, self.model.networks[name])

    def scores(self, rows: Rows, sensitivity: Tensor) -> Tensor:
        """Score each feature with the kept explainer, or zero where it is hidden: (n, d)."""
        explainer = self.kept(EXPLAINER)
        with torch.no_grad():
            if self.model.method == "fast":
                log_scores: Tensor = explainer(rows.visible(), sensitivity)
            else:
                log_scores = game.local_importance(explainer, rows)
            return (log_scores + self.log_suppression(rows)).exp() * rows.mask

    def log_suppression(self, rows: Rows) -> Tensor:
        """Return log a_m, or zero at a party that is left unsuppressed: (n, d)."""
        if SUPPRESSOR not in self.model.networks:
            return torch.zeros_like(rows.mask)
        with torch.no_grad():
            openness = self.kept(SUPPRESSOR).get_submodule("gate")(rows.visible())
        return game.log_suppression(openness)

    def background(self) -> Background:
        model = self.model
        return Background(self.tensor(model.background), self.tensor(model.background_weights))

    def _groups(self) -> Tensor:
        return torch.as_tensor(self.model.groups())
