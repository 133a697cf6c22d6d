"""A party's stored model, turned into tensors and modules for one step."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.methods.networks import game
from mivfl_flwr.methods.networks.binned import BinnedExplainer, BinnedPredictor
from mivfl_flwr.methods.networks.gains import Background
from mivfl_flwr.methods.networks.layers import (
    Explainer,
    OwnPredictor,
    Suppressor,
    TablePredictor,
)
from mivfl_flwr.methods.networks.rows import Rows
from mivfl_flwr.methods.networks.tensors import aside, loaded, repeatable
from mivfl_flwr.methods.networks.vision import ImagePredictor
from mivfl_flwr.own_parts import Body
from mivfl_flwr.party.encoders.patches import Patches
from mivfl_flwr.party.keys import SharedKey
from mivfl_flwr.party.model import PartyModel
from mivfl_flwr.protocol import messages as m
from mivfl_flwr.records import Weights


@dataclass(frozen=True)
class NetworkBuilder:
    """Builds what a step computes with, all in one precision. Texts have a subclass."""

    model: PartyModel
    body: Body | None = None
    context: int = 0  # numbers that the explainer reads beside a row
    dtype: torch.dtype = torch.float32
    built: dict[str, nn.Module] | None = None  # to use again, once the weights no longer change

    fixed_features: ClassVar[bool] = True  # whether a feature is the same thing in every row

    def tensor(self, array: NDArray[Any]) -> Tensor:
        return torch.tensor(array, dtype=self.dtype)

    def rows(self, inputs: NDArray[Any]) -> Rows:
        """Hide the muted features."""
        groups = self._groups()
        mask = torch.ones(len(inputs), int(groups[-1]) + 1, dtype=self.dtype)
        mask[:, self.model.muted] = 0
        return Rows(torch.as_tensor(inputs, dtype=self.dtype), mask, groups)

    def network(self, name: str, weights: Weights | None = None) -> nn.Module:
        """Build a network with the given weights, or with new ones."""
        kinds = {m.EXPLAINER: self._explainer, m.SUPPRESSOR: Suppressor}
        with aside(weights is not None):  # so that one network's presence changes no other
            module: nn.Module = kinds.get(name, self._predictor)(self._groups())
        try:
            if weights is not None:
                loaded(module, weights)
        except RuntimeError:
            raise MIVFLError("Its `network` is not the one that this model began with.") from None
        return module if self.dtype == torch.float32 else module.to(self.dtype)

    def kept(self, name: str) -> nn.Module:
        """Build a network with its best weights."""
        return self._once(name, lambda: self.network(name, self.model.networks[name]))

    def without_contrasts(self) -> nn.Module:
        """Build the predictor for measuring gains.

        Redrawing one half of a difference would overstate it, so the server adds its gain.
        """

        def build() -> nn.Module:
            predictor = self.network(m.ALL, self.model.networks[m.ALL])
            if hasattr(predictor, "contrast"):
                predictor.get_buffer("contrast").zero_()
            return predictor

        return self._once("without contrasts", build)

    def try_out(self) -> None:
        """Run the user's module on blank rows, so that its error can be passed on in full."""
        try:
            with repeatable(0):
                self.rows(np.zeros((3, len(self._groups())))).outputs(self.network(m.ALL))
        except MIVFLError:
            raise
        except Exception as error:
            cause = f"{self.dtype}. {type(error).__name__}: {error!s:.300}"
            raise MIVFLError(f"Its `network` fails on blank rows of {cause}") from None

    def log_suppression(self, rows: Rows) -> Tensor:
        """Return log a_m, or zero at a party that is left unsuppressed: (n, d)."""
        if m.SUPPRESSOR not in self.model.networks:
            return torch.zeros_like(rows.mask)
        with torch.no_grad():
            openness = self.kept(m.SUPPRESSOR).get_submodule("gate")(rows.visible())
        return game.log_suppression(openness)

    def background(self) -> Background:
        model = self.model
        return Background(self.tensor(model.background), self.tensor(model.background_weights))

    def before_steps(self, predictor: nn.Module, rows: Rows, targets: Tensor) -> None:
        """Let a predictor look at a round's rows, unmasked, before its local steps."""

    def random_choice(self, rows: Rows, mask: Tensor) -> Tensor:
        """Adapt the server's random choice of features (n, d) to these rows."""
        return mask

    def name_scores(
        self, request: m.GetScores, reply: m.Scores, inputs: NDArray[Any], key: SharedKey | None
    ) -> None:
        """Say what the scored features are, where that differs from row to row."""

    def _once(self, name: str, build: Callable[[], nn.Module]) -> nn.Module:
        if self.built is None:
            return build()
        if name not in self.built:
            self.built[name] = build()
        return self.built[name]

    def _explainer(self, groups: Tensor) -> nn.Module:
        return (BinnedExplainer if self.model.bins else Explainer)(groups, self.context)

    def _predictor(self, groups: Tensor) -> nn.Module:
        sizes = self.model.logits, self.model.embedding
        if self.model.bins:
            amounts = np.concatenate([encoder.amounts() for encoder in self.model.columns])
            return BinnedPredictor(self.model.bins, amounts, *sizes)
        if isinstance(grid := self.model.encoders, Patches):
            pixels = torch.as_tensor(np.concatenate(grid.pixels()))
            return ImagePredictor(groups, pixels, grid.centre.shape, *sizes, self.body)
        if self.body is None:
            return TablePredictor(groups, *sizes)
        return OwnPredictor(groups, *sizes, self.body)

    def _groups(self) -> Tensor:
        return torch.as_tensor(self.model.groups())
