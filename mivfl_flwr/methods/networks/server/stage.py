"""A stage that computes on torch."""

from contextlib import AbstractContextManager

from mivfl_flwr.methods.networks.tensors import repeatable
from mivfl_flwr.seeds import derive
from mivfl_flwr.server.stages.stage import R, Stage
from mivfl_flwr.server.state import State


class NetworkStage(Stage[R]):
    def seeded(self, state: State, work: str) -> AbstractContextManager[None]:
        return repeatable(derive(state.model.settings.seed, work, state.step))
