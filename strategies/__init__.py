"""The server on Flower: the strategy, the ServerApp, nodes, retries and checkpoints.

Imports within it are relative, so that `mivfl` can load it where an app has a
`strategies` of its own.
"""

from .strategy import MIVFLResult, MIVFLStrategy

__all__ = ["MIVFLResult", "MIVFLStrategy"]
