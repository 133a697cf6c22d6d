"""Fit a scorecard again without one party. The sums keep their noise, so that spends no ε."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from mivfl_flwr.methods.scorecard.server.rounds import MaskedRounds, calibrated
from mivfl_flwr.server.state import State


@dataclass
class Refit(MaskedRounds):
    """The party that sits out still sends its masks and its noise, without which no sum opens."""

    first: bool = False
    without: str = ""  # or nobody, as the second release itself is fitted

    def __post_init__(self) -> None:
        self.title = f"Training without {self.without}" if self.without else MaskedRounds.title

    def role(self, state: State, party: str) -> Literal["step", "restart", "sit-out"]:
        if party == self.without:
            return "sit-out"
        return "restart" if self.without and not state.round else "step"

    def conclude(self, state: State) -> None:
        """Keep every row's prediction. A copy is calibrated, so the next fit starts as this did."""
        model, training = state.model.model_copy(deep=True), state.training.model_copy()
        training.held = {
            p: np.ones_like(own) if p == self.without else own for p, own in training.held.items()
        }
        logits = calibrated(state.model_copy(update={"model": model, "training": training}))
        regression = model.target.task == "regression"
        state.refits[self.without] = model.target.decode(logits) if regression else logits
