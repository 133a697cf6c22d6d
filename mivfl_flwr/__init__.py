"""Explainable vertical federated learning for Flower.

Names are imported on first use, because a deployed party starts a new process, and so
pays for its imports, with every message.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from mivfl_flwr.version import __version__ as __version__

if TYPE_CHECKING:
    from mivfl_flwr.config.reading import Reading
    from mivfl_flwr.config.settings import Settings
    from mivfl_flwr.errors import MIVFLError, PartyError
    from mivfl_flwr.party.client import PartyClient
    from mivfl_flwr.party.handlers import add_party
    from mivfl_flwr.party.policy import Policy

__all__ = ["MIVFLError", "PartyClient", "PartyError", "Policy", "Reading", "Settings", "add_party"]

_HOMES = {
    "MIVFLError": "errors",
    "PartyClient": "party.client",
    "PartyError": "errors",
    "Policy": "party.policy",
    "Reading": "config.reading",
    "Settings": "config.settings",
    "add_party": "party.handlers",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
