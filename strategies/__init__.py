"""What the server runs: the Flower strategy, its stages and the ServerApp.

Imports within it are relative, so that `mivfl` can load it where an app has a
`strategies` of its own.
"""

import mivfl_flwr  # noqa: F401  (it quiets a warning that importing Flower may give)

from .mivfl import MIVFLResult, MIVFLStrategy

__all__ = ["MIVFLResult", "MIVFLStrategy"]
