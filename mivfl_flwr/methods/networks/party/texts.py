"""All that differs at a party whose features are a text's words."""

from typing import Any, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from mivfl_flwr.methods.networks.language import TextPredictor, WordExplainer
from mivfl_flwr.methods.networks.party.builder import NetworkBuilder
from mivfl_flwr.methods.networks.rows import Rows
from mivfl_flwr.party.encoders.vocabulary import Vocabulary
from mivfl_flwr.party.keys import SharedKey
from mivfl_flwr.protocol import messages as m


class TextRows(Rows):
    """Their inputs number words. The predictor applies the mask, to embeddings."""

    def visible(self) -> Tensor:
        return self.inputs


class TextBuilder(NetworkBuilder):
    fixed_features = False

    def rows(self, inputs: NDArray[Any]) -> Rows:
        """Hide padding, unknown words and repeats."""
        values = torch.as_tensor(inputs, dtype=self.dtype)
        first = (values[:, 0::2] > 0) & (values[:, 1::2] == torch.arange(inputs.shape[1] // 2))
        return TextRows(values, first.to(self.dtype), self._groups())

    def before_steps(self, predictor: nn.Module, rows: Rows, targets: Tensor) -> None:
        if isinstance(predictor, TextPredictor) and (predictor.salience == 1).all():  # untrained
            predictor.fit_salience(rows, targets)

    def random_choice(self, rows: Rows, mask: Tensor) -> Tensor:
        """Draw as many again, among real words."""
        ranks = (torch.rand_like(rows.mask) - rows.mask).argsort(1).argsort(1)
        return ranks < mask.sum(1, keepdim=True)

    def name_scores(
        self, request: m.GetScores, reply: m.Scores, inputs: NDArray[Any], key: SharedKey | None
    ) -> None:
        """Add the words, which are raw data, or their tags, in the order of the scores.

        A tag is equal for one word in one row, and unrelated between rows.
        """
        rows, places = np.nonzero(reply.scores)
        words = [self._words[int(number) - 1] for number in inputs[rows, 2 * places]]
        if request.words:
            reply.words = words
        if request.tags:
            digest, pairs = (key or SharedKey(b"")).digest, zip(words, rows, strict=True)
            tags = (digest(f"word {self.model.model} {w} {request.ids[i]}")[:8] for w, i in pairs)
            reply.tags = np.frombuffer(b"".join(tags), "<i8")

    @property
    def _words(self) -> list[str]:
        return cast(Vocabulary, self.model.encoders).words

    def _explainer(self, groups: Tensor) -> nn.Module:
        return WordExplainer(len(self._words))

    def _predictor(self, groups: Tensor) -> nn.Module:
        model, pairs = self.model, cast(Vocabulary, self.model.encoders).pairs
        return TextPredictor(len(self._words), pairs, model.logits, model.embedding, self.body)
