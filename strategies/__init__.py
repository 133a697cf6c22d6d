"""The server on Flower: the strategy, the ServerApp, nodes, retries and checkpoints.

Imports within it are relative, so that `mivfl` can load it where an app has a
`strategies` of its own.
"""

import mivfl_flwr.errors  # noqa: F401  (its package quiets a warning that Flower may give)

from .strategy import MIVFLResult, MIVFLStrategy

__all__ = ["MIVFLResult", "MIVFLStrategy"]
