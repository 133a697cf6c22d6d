"""Sizes that the server can put in order, but cannot read.

The parties share a rising function for each ID, which the server lacks. Its start, its scale
and each of its steps are random, the last two over many orders of magnitude. That hides exact
sizes. It does not hide their order, nor quite which of them lie close together.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from mivfl_flwr.crypto.keys import Key

LEVELS = 512  # sizes run from 0 to one less


def rising(key: Key, ids: Sequence[str], levels: int) -> NDArray[np.uint64]:
    """Return each ID's function at the sizes 0 to `levels`: (n, levels + 1).

    It is made of integers alone, so that parties on different machines agree.
    """
    draws = key.by_id(ids, levels + 5).astype(np.uint64)
    start = (draws[:, :4] << np.array([0, 16, 32, 46], np.uint64)).sum(1, keepdims=True)
    scale, shapes = draws[:, 4:5] % 16, draws[:, 5:]
    # A step lies between 2¹⁶ and 2⁴⁷, and its logarithm is nearly uniform.
    steps = (4096 + shapes // 16) << (4 + scale + shapes % 16)
    return np.hstack([start, steps]).cumsum(1)


def disguise(
    key: Key, ids: Sequence[str], sizes: NDArray[np.int64], jitter: NDArray[np.uint16]
) -> NDArray[np.uint64]:
    """Put sizes (n, k) through the function. `jitter` (n, k) places each within its step."""
    function = rising(key, ids, int(sizes.max(initial=0)) + 1)
    low, high = (np.take_along_axis(function, at, 1) for at in (sizes, sizes + 1))
    return np.asarray(low + ((high - low) >> 16) * jitter, np.uint64)


def reveal(key: Key, ids: Sequence[str], disguised: NDArray[np.uint64]) -> NDArray[np.int64]:
    """Undo `disguise`, as any holder of the key can."""
    function = rising(key, ids, LEVELS)
    sizes = [np.searchsorted(f, row, "right") for f, row in zip(function, disguised, strict=True)]
    return np.array(sizes, np.int64).reshape(disguised.shape) - 1
