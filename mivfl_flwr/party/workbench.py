"""A party's stored model, turned into tensors and modules for one step."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from mivfl_flwr import messages as m
from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.maths import gains, game
from mivfl_flwr.maths.gains import Background
from mivfl_flwr.maths.language import TextPredictor, WordExplainer
from mivfl_flwr.maths.networks import Body, Explainer, OwnPredictor, Suppressor, TablePredictor
from mivfl_flwr.maths.rows import Rows, Words
from mivfl_flwr.maths.tensors import loaded, repeatable
from mivfl_flwr.maths.vision import ImagePredictor
from mivfl_flwr.party.cuts import Patches, Vocabulary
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
        """Hide the muted features, and a text's padding, unknown words and repeats."""
        values, groups = torch.as_tensor(inputs, dtype=self.dtype), self._groups()
        features = torch.arange(int(groups[-1]) + 1)
        if self.reads_words:
            first = (values[:, 0::2] > 0) & (values[:, 1::2] == features)
            return Words(values, first.to(self.dtype), groups)
        mask = torch.ones(len(inputs), len(features), dtype=self.dtype)
        mask[:, self.model.muted] = 0
        return Rows(values, mask, groups)

    @property
    def reads_words(self) -> bool:
        return isinstance(self.model.encoders, Vocabulary)

    def network(self, name: str, weights: Weights | None = None) -> nn.Module:
        """Build a network with the given weights, or with new ones."""
        model, groups = self.model, self._groups()
        module: nn.Module
        match name, model.encoders:
            case m.EXPLAINER, Vocabulary(words=words):
                module = WordExplainer(len(words))
            case m.EXPLAINER, _:
                context = model.logits + model.embedding if model.method == "fast" else 0
                module = Explainer(groups, context)
            case m.SUPPRESSOR, _:
                module = Suppressor(groups)
            case _:
                module = self._predictor(groups)
        try:
            if weights is not None:
                loaded(module, weights)
        except RuntimeError:
            raise MIVFLError("Its `network` is not the one that this model began with.") from None
        return module if self.dtype == torch.float32 else module.to(self.dtype)

    def try_out(self) -> None:
        """Run the user's module on blank rows, so that its error can be passed on in full."""
        blank = np.zeros((3, len(self._groups())), np.float32)
        for bench in (self, replace(self, dtype=torch.float64)):  # as in training and explaining
            try:
                with repeatable(0):
                    bench.rows(blank).outputs(bench.network(m.ALL))
            except MIVFLError:
                raise
            except Exception as error:
                cause = f"{bench.dtype}. {type(error).__name__}: {error!s:.300}"
                raise MIVFLError(f"Its `network` fails on blank rows of {cause}") from None

    def kept(self, name: str) -> nn.Module:
        """Build a network with its best weights."""
        return self.network(name, self.model.networks[name])

    def scores(self, rows: Rows, sensitivity: Tensor) -> Tensor:
        """Score each feature with the kept explainer, or zero where it is hidden: (n, d)."""
        if self.reads_words and self.model.method == "fast":
            return gains.first_order(self.kept(m.ALL), rows, sensitivity)
        explainer = self.kept(m.EXPLAINER)
        with torch.no_grad():
            if self.model.method == "fast":
                log_scores: Tensor = explainer(rows.visible(), sensitivity)
            else:
                log_scores = game.local_importance(explainer, rows)
            return (log_scores + self.log_suppression(rows)).exp() * rows.mask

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

    def _predictor(self, groups: Tensor) -> nn.Module:
        sizes = self.model.logits, self.model.embedding
        match self.model.encoders:
            case Vocabulary(words=words):
                return TextPredictor(len(words), *sizes, self.body)
            case Patches() as grid:
                pixels = torch.as_tensor(np.concatenate(grid.pixels()))
                return ImagePredictor(groups, pixels, grid.centre.shape, *sizes, self.body)
        if self.body is None:
            return TablePredictor(groups, *sizes)
        return OwnPredictor(groups, *sizes, self.body)

    def _groups(self) -> Tensor:
        return torch.as_tensor(self.model.groups())
