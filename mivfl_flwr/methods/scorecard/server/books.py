"""Gives each release its noise, and books its cost."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mivfl_flwr.crypto.keys import Key, digest
from mivfl_flwr.methods.scorecard.server.ledger import Release
from mivfl_flwr.server.labels.label_noise import Secret
from mivfl_flwr.server.state import State

MOMENT = 0.025  # the share of a training's cost for one mean


class Books:
    """Noise is derived from a secret and from the data, so a run that is repeated gets the same."""

    def __init__(self, state: State, cost: float) -> None:
        model, training, rows = state.model, state.training, state.training.is_train
        self.cost, self.ids = cost, np.array(training.ids, object)[rows]
        self.secret = Key(b"simulation").derive(model.settings.seed)
        if state.deployed:
            self.secret = Key(Secret.open(model.settings.secret_file).key.encode())
        labels = digest(training.targets[rows], state.scorecard.weights)
        self._key = self.secret.derive("labels", self.ids.tolist(), labels)
        # Without IDs a person may stand anywhere in the next table, so all count as one.
        self._by_position = model.id_column is None
        self.releases: list[Release] = []

    @property
    def spent(self) -> float:
        return sum(release.cost for release in self.releases)

    def release(self, cost: float, held: NDArray[np.bool_] | None, *what: Any) -> Key:
        """Return the key of the noise on a release about the training rows, or the `held` ones."""
        key = self._key.derive(round(cost, 9), held is None or digest(held), *what)
        ids = [""] if self._by_position else (self.ids if held is None else self.ids[held]).tolist()
        self.releases.append(Release(key.derive("name").secret[:8].hex(), cost, ids))
        return key

    def mean(
        self, values: NDArray[Any], span: float, held: NDArray[np.bool_] | None = None
    ) -> NDArray[np.float64]:
        """Release the mean of the training rows' values (n, C), which one label moves by `span`."""
        own = values if held is None else values[held]
        key = self.release(MOMENT * self.cost, held, "mean", digest(own), float(span))
        noise = self.blur(span) * len(values) / len(own) * key.normal(values.shape[1])
        return np.asarray(own.mean(0) + noise)

    def blur(self, span: float) -> float:
        """Return the deviation of the noise on such a mean."""
        return span / math.sqrt(MOMENT * self.cost) / len(self.ids)
