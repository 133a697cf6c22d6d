"""Where a table comes from. This module is light: every step of a party imports it."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, Union

from mivfl_flwr.config.locations import is_url
from mivfl_flwr.errors import MIVFLError

if TYPE_CHECKING:
    import pandas as pd
    from numpy.typing import NDArray


class Partition(Protocol):
    """A Hugging Face `Dataset`, as flwr-datasets hands out, or an Arrow table."""

    def to_pandas(self) -> Any: ...


# Text is a path or a database's URL.
# A mapping holds "images" and their IDs. A bare array of images is aligned by position.
Source: TypeAlias = Union[str, Path, "pd.DataFrame", Partition, Mapping[str, Any], "NDArray[Any]"]


def modified(source: Source | None) -> str | None:
    """Return when a file or a folder of parts was last changed, in UTC. Others have no date."""
    if not isinstance(source, str | Path) or is_url(source) or not Path(source).exists():
        return None
    files = [Path(source), *Path(source).rglob("*")]
    latest = max(file.stat().st_mtime for file in files if file.exists())
    return datetime.fromtimestamp(latest, UTC).isoformat()


def version_of(source: object) -> tuple[Any, ...]:
    """Return what changes when a file is replaced, even by one with the same date."""
    if not isinstance(source, str | Path) or not (path := Path(source)).exists():
        return ()
    status, parts = path.stat(), modified(path) if path.is_dir() else None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns, parts


@contextmanager
def unchanged(name: str, source: object, version: object) -> Iterator[None]:
    """Refuse whatever was read, or failed, if the file is no longer that version."""
    try:
        yield
    finally:
        if version_of(source) != version:
            raise MIVFLError(f"{name} changed while it was read. Try again once it is whole.")
