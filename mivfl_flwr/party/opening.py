"""Tell what kind of data a party has, and open it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from mivfl_flwr.party.dataset import Dataset
from mivfl_flwr.party.holding import Holding
from mivfl_flwr.party.images import Images
from mivfl_flwr.party.policy import Policy
from mivfl_flwr.party.texts import Texts
from mivfl_flwr.reading import Reading
from mivfl_flwr.sources import Source


def open_data(
    source: Source, id_column: str | None, reading: Reading, policy: Policy | None = None
) -> Holding[Any]:
    return kind_of(source, reading)(source, id_column, reading, policy)


def kind_of(source: Source, reading: Reading) -> type[Dataset | Images | Texts]:
    """Take arrays for images, and a table for texts if the options name a text column."""
    suffix = Path(source).suffix.lower() if isinstance(source, str | Path) else None
    if suffix in (".npz", ".npy") or isinstance(source, Mapping | np.ndarray):
        return Images
    return Texts if reading.text else Dataset
