"""What every method does at the server."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

from numpy.typing import NDArray

from mivfl_flwr.config.settings import HeadKind, Settings
from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.models.links import Matrix
from mivfl_flwr.notes import Note, warning
from mivfl_flwr.own_parts import HeadNetwork, MaskSampler
from mivfl_flwr.registry import FAST_DISCLOSES, server_class
from mivfl_flwr.server.model import ServerModel
from mivfl_flwr.server.stages.alignment import LookUp
from mivfl_flwr.server.stages.stage import Stage
from mivfl_flwr.server.state import ExplainedRows, State

Stages = list[Stage[Any]]

OPTIONAL = {  # the settings that some runs have no use for
    *("head", "rounds", "masked_rounds", "explainer_steps", "label_bounds", "same_row"),
    *("steps", "adversary_weight", "sampler", "contributions", "hinge", "warm_start"),
    *("label_budget", "min_points", "link"),
}


@dataclass
class Method(ABC):
    """The stages that follow the alignment of rows. A checkpoint stores its place among them."""

    mask_sampler: MaskSampler | None = None  # the user's own

    head: ClassVar[HeadKind] = "additive"  # unless the settings choose
    products: ClassVar[bool] = False  # whether an interaction is a `ProductHead`
    masks: ClassVar[bool] = False  # whether it sees only sums over the parties, and they no label
    settings: ClassVar[set[str]] = set()  # those of OPTIONAL that it reads
    takes: ClassVar[set[str]] = set()  # of the user's own `head_network` and `mask_sampler`

    @staticmethod
    def probe(model: ServerModel, network: HeadNetwork) -> list[float]:
        """Return numbers that tell the user's own head from any other."""
        return []

    def admit_own(self, settings: Settings, **parts: object) -> None:
        """Refuse by name any of the user's own parts that the method has no place for."""
        for name, part in parts.items():
            if part is not None and name not in self.takes:
                raise MIVFLError(
                    f"The {settings.method} method takes no `{name}`. Set method to `fast`. "
                    + FAST_DISCLOSES
                )

    def admit(self, settings: Settings) -> None:  # noqa: B027
        """Refuse what the method cannot do, before any party is asked."""

    @abstractmethod
    def training(self, settings: Settings) -> Stages:
        """Return the stages from the parties' encoding of their rows to a trained model."""

    def refitting(self, parties: list[str]) -> Stages:
        """Return stages that train with all parties and then without each, for `state.refits`."""
        raise MIVFLError(
            "`worth` trains scorecards, so leave method unset. For another method, train with and "
            "without the partner, and compare the runs with `mivfl versus`."
        )

    def ignored(self, settings: Settings) -> list[Note]:
        """Warn of settings that were changed to no effect."""
        adversarial = {"steps", "same_row"} if settings.suppression == "adversarial" else set()
        noise = {"label_bounds"} if isinstance(settings.label_epsilon, float) else set()
        changed = settings.model_dump(exclude_defaults=True).keys() & OPTIONAL
        if self.masks and settings.label_epsilon == "off":  # its noise cannot be switched off
            changed.add("label_epsilon")
        return [
            warning(
                "ignored",
                f"`{name.replace('_', '-')}` has no effect in this {settings.method} run.",
            )
            for name in sorted(changed - self.settings - adversarial - noise)
        ]

    @abstractmethod
    def explaining(self, k: int | None = None, toward: bool = False) -> Stages:
        """Return the stages that fill `state.explained`. Training ends with them too."""

    def live(self, stages: Stages, wanted: list[str], then: Callable[[State], None]) -> Stages:
        """Put the look-up of a caller's IDs before the stages that explain them."""
        return [LookUp(wanted, then), *stages]

    @abstractmethod
    def without(self, model: ServerModel, explained: ExplainedRows, party: str) -> Matrix:
        """Return the test rows' logits with a party's share as that of an average row."""

    def judged(self, state: State, truth: NDArray[Any]) -> dict[str, Any]:
        """Return the evidence on reasons that are not exact."""
        return {"faithfulness": None, "k_curve": [], "warnings": []}


def method_of(settings: Settings, mask_sampler: MaskSampler | None = None) -> Method:
    method: Method = server_class(settings.method)(mask_sampler)
    return method
