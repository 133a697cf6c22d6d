"""What every method does at the server."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

from mivfl_flwr.config.settings import HeadKind, Settings
from mivfl_flwr.methods import server_class
from mivfl_flwr.server.stages.explaining import MeasureEffects, Predict, SelectTopK, SelectToward
from mivfl_flwr.server.stages.stage import Stage

Stages = list[Stage[Any]]


class Method(ABC):
    """The stages that follow the alignment of rows. A checkpoint stores its place among them."""

    head: ClassVar[HeadKind] = "additive"  # unless the settings choose

    @abstractmethod
    def training(self, settings: Settings) -> Stages:
        """Return the stages from the parties' encoding of their rows to a trained model."""

    def explaining(self, k: int | None = None, toward: bool = False) -> Stages:
        """Return the stages that fill `state.explained`. Training ends with them too."""
        return [Predict(), *([SelectToward(k)] if toward else [SelectTopK(k), MeasureEffects()])]


def method_of(settings: Settings) -> Method:
    method: Method = server_class(settings.method)()
    return method
