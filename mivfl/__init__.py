"""The short way in: `train` and `load` for notebooks, and the strategy under a safe name."""

import importlib.util
import sys
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mivfl.api import Explanation, Model, load, train
    from mivfl.questions import audit, shapes, versus, worth
    from strategies import MIVFLResult, MIVFLStrategy

__all__ = [
    "Explanation",
    "MIVFLResult",
    "MIVFLStrategy",
    "Model",
    "audit",
    "load",
    "shapes",
    "train",
    "versus",
    "worth",
]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if name.startswith("MIVFL"):
        return getattr(_strategies(), name)
    return getattr(import_module("mivfl.api"), name, None) or getattr(
        import_module("mivfl.questions"), name
    )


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
