"""Tell what kind of data a party has, and open it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from mivfl_flwr.config.reading import Reading
from mivfl_flwr.io.sources import Source
from mivfl_flwr.party.data.base import PartyData
from mivfl_flwr.party.data.images import ImageData
from mivfl_flwr.party.data.tables import TableData
from mivfl_flwr.party.data.texts import TextData
from mivfl_flwr.party.policy import Policy


def open_data(
    source: Source, id_column: str | None, reading: Reading, policy: Policy | None = None
) -> PartyData[Any]:
    return kind_of(source, reading)(source, id_column, reading, policy)


def kind_of(source: Source, reading: Reading) -> type[TableData | ImageData | TextData]:
    """Take arrays for images, and a table for texts if the options name a text column."""
    suffix = Path(source).suffix.lower() if isinstance(source, str | Path) else None
    if suffix in (".npz", ".npy") or isinstance(source, Mapping | np.ndarray):
        return ImageData
    return TextData if reading.text else TableData
