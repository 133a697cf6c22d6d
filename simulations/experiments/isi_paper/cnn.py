"""The ISI paper's CNN baseline for MNIST."""

from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from torch import Tensor, nn

from mivfl_flwr.methods.networks.descent import minimise

SIDE = 28
BATCH = 128


class CNNClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Two convolutions, a pooling layer and a dense layer, on rows of 28 by 28 pixels."""

    def __init__(self, epochs: int = 2, device: str = "cpu", random_state: int = 0) -> None:
        self.epochs, self.device, self.random_state = epochs, device, random_state

    def fit(self, X: Any, y: Any) -> Self:
        self.classes_, codes = np.unique(y, return_inverse=True)
        images, targets = self._images(X), torch.tensor(codes, device=self.device)
        torch.manual_seed(self.random_state)
        self.network_ = nn.Sequential(
            nn.Conv2d(1, 16, 5, stride=2),
            nn.ReLU(),
            nn.Conv2d(16, 32, 3),
            nn.ReLU(),
            nn.MaxPool2d(2),
            nn.Flatten(),
            nn.Linear(32 * 5 * 5, len(self.classes_)),
        ).to(self.device)
        minimise(
            self.network_,
            lambda batch: nn.functional.cross_entropy(self.network_(images[batch]), targets[batch]),
            rows=len(images),
            batch=BATCH,
            steps=self.epochs * len(images) // BATCH,
            rate=0.01,
        )
        return self

    @torch.no_grad()
    def predict_proba(self, X: Any) -> NDArray[Any]:
        logits = torch.cat([self.network_(batch) for batch in self._images(X).split(BATCH)])
        return logits.softmax(1).numpy(force=True)

    def _images(self, X: Any) -> Tensor:
        return torch.tensor(np.asarray(X, np.float32), device=self.device).view(-1, 1, SIDE, SIDE)
