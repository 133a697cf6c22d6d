"""What the methods with neural networks have in common. They differ in their explainers."""

from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from typing import Any, cast

import torch
from numpy.typing import NDArray
from torch import Tensor

from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.methods.networks.binned import BinnedPredictor
from mivfl_flwr.methods.networks.party import backpropagation, explaining, rounds
from mivfl_flwr.methods.networks.party.builder import NetworkBuilder
from mivfl_flwr.methods.networks.party.texts import TextBuilder
from mivfl_flwr.methods.networks.rows import Rows
from mivfl_flwr.methods.networks.tensors import assigned_device, repeatable, weights_of
from mivfl_flwr.party.curves import Logits
from mivfl_flwr.party.encoders.vocabulary import Vocabulary
from mivfl_flwr.party.learner import Learner
from mivfl_flwr.party.model import PartyModel
from mivfl_flwr.party.state import PreparedRows, Snapshot
from mivfl_flwr.protocol import messages as m
from mivfl_flwr.seeds import derive


class NetworkLearner(Learner):
    def context(self, model: PartyModel) -> int:
        """Count the numbers that the explainer reads beside a row."""
        return 0

    def fit_explainer(
        self, builder: NetworkBuilder, rows: Rows, sensitivity: Tensor, steps: int
    ) -> None:
        """Fit the explainer to the training rows, unless it is trained already."""

    @abstractmethod
    def scores(self, builder: NetworkBuilder, rows: Rows, sensitivity: Tensor) -> Tensor:
        """Score each feature, or give zero where it is hidden: (n, d)."""

    def builder(self, model: PartyModel, dtype: torch.dtype = torch.float32) -> NetworkBuilder:
        kind = TextBuilder if isinstance(model.encoders, Vocabulary) else NetworkBuilder
        return kind(model, self.network, self.context(model), dtype)

    def start(self, model: PartyModel) -> None:
        for dtype in (torch.float32, explaining.PRECISION) if self.network else ():
            self.builder(model, dtype).try_out()

    def train(self, instruction: m.Instruction, snapshot: Snapshot, rows: PreparedRows) -> m.Reply:
        model, request = snapshot.best, instruction.request
        seed = derive(model.seed, model.party, request.kind, instruction.step)
        builder = self.builder(model)
        with repeatable(seed, self.device or assigned_device()):
            _apply(instruction.notices, snapshot, builder)
            match request:
                case m.Train():
                    return rounds.train(request, snapshot, builder, rows)
                case m.Propagate():
                    return backpropagation.propagate(request, snapshot, builder, rows)
                case m.FitExplainer():
                    return self._score_prepared(request, builder, rows)
        raise MIVFLError(f"Its method has no step {request.kind!r}.")

    def finish(self, notices: list[m.Notice], snapshot: Snapshot) -> None:
        _apply(notices, snapshot, self.builder(snapshot.best))

    def explain(
        self, request: m.ExplainingRequest, model: PartyModel, inputs: NDArray[Any]
    ) -> m.Reply:
        """Work on the CPU, so that a result never depends on the device."""
        if model.model not in self._finished:
            self._finished[model.model] = replace(
                self.builder(model, explaining.PRECISION), built={}
            )
        builder = self._finished[model.model]
        with repeatable(0):
            rows = builder.rows(inputs)
            match request:
                case m.GetOutputs():
                    return m.Outputs(outputs={m.ALL: explaining.outputs(builder, m.ALL, rows)})
                case m.GetScores():
                    reply = explaining.best_scores(request, builder, rows, self.scores)
                    builder.name_scores(request, reply, inputs, self.key)
                    return reply
                case m.GetEffects():
                    return explaining.chosen_effects(request, builder, rows)
        raise MIVFLError(f"Its method has no step {request.kind!r}.")

    def logits(self, model: PartyModel) -> Logits:
        builder = self.builder(model)
        predictor = builder.without_contrasts().eval()
        return lambda inputs: builder.rows(inputs).outputs(predictor)[:, : model.logits].numpy()

    @cached_property
    def _finished(self) -> dict[str, NetworkBuilder]:
        """The builders of finished models, so that a live party builds each network once."""
        return {}

    def _score_prepared(
        self, request: m.FitExplainer, builder: NetworkBuilder, prepared: PreparedRows
    ) -> m.Scores:
        rows, sensitivity = builder.rows(prepared.inputs), builder.tensor(request.sensitivity)
        training = torch.tensor(prepared.training)
        self.fit_explainer(builder, rows[training], sensitivity[training], request.steps)
        scores = self.scores(builder, rows, sensitivity)
        return m.Scores(scores=scores.numpy(force=True), totals=scores.sum(1).numpy(force=True))


def _apply(notices: Iterable[m.Notice], snapshot: Snapshot, builder: NetworkBuilder) -> None:
    for notice in notices:
        match notice:
            case m.Mute(features=features):
                snapshot.best.muted = features
            case m.Build(network=name, source=None):
                snapshot.latest[name] = weights_of(builder.network(name))
            case m.Build(network=name, source=str(source)):
                snapshot.latest[name] = snapshot.best.networks[source]
            case m.Keep(network=name, share=share) if share < 1 and builder.model.bins:
                predictor = cast(BinnedPredictor, builder.network(name, snapshot.latest[name]))
                predictor.shrink(share)
                snapshot.best.networks[name] = weights_of(predictor)
            case m.Keep(network=name):
                snapshot.best.networks[name] = snapshot.latest[name]
            case m.Drop(network=name):
                snapshot.best.networks.pop(name, None)
                snapshot.latest.pop(name, None)
