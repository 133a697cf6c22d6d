"""The short way in: `train` and `load` for notebooks, and the strategy under a safe name."""

import importlib.util
import sys
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mivfl.api import Explanation, Model, load, train
    from strategies import MIVFLResult, MIVFLStrategy

__all__ = ["Explanation", "MIVFLResult", "MIVFLStrategy", "Model", "load", "train"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    home = _strategies() if name.startswith("MIVFL") else import_module("mivfl.api")
    return getattr(home, name)


def _strategies() -> ModuleType:
    """Import our `strategies`, under another name if the user's app has taken that one."""
    ours, alias = Path(__file__).parents[1] / "strategies" / "__init__.py", "mivfl._strategies"
    found = importlib.util.find_spec("strategies")
    if found and found.origin and Path(found.origin).resolve() == ours.resolve():
        return import_module("strategies")
    if alias not in sys.modules:
        spec = importlib.util.spec_from_file_location(alias, ours)
        assert spec is not None
        assert spec.loader is not None
        sys.modules[alias] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[alias])
    return sys.modules[alias]
