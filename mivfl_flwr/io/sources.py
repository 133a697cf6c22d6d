"""Where a table comes from. This module is light: every step of a party imports it."""

from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, Union

if TYPE_CHECKING:
    import pandas as pd
    from numpy.typing import NDArray


class Partition(Protocol):
    """A Hugging Face `Dataset`, as flwr-datasets hands out, or an Arrow table."""

    def to_pandas(self) -> Any: ...


# A mapping holds "images" and their IDs. A bare array of images is aligned by position.
Source: TypeAlias = Union[str, Path, "pd.DataFrame", Partition, Mapping[str, Any], "NDArray[Any]"]


def modified(source: Source | None) -> str | None:
    """Return when a file was last changed, in UTC, or None if there is no such file."""
    if not isinstance(source, str | Path) or not Path(source).is_file():
        return None
    return datetime.fromtimestamp(Path(source).stat().st_mtime, UTC).isoformat()
