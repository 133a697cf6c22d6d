"""A stage that computes on torch."""

from contextlib import AbstractContextManager

from mivfl_flwr.methods.networks.tensors import repeatable
from mivfl_flwr.server.stages.stage import R, Stage


class NetworkStage(Stage[R]):
    def seeded(self, seed: int) -> AbstractContextManager[None]:
        return repeatable(seed)
