"""Where a table comes from. This module is light: every step of a party imports it."""

import os
import stat
import time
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


QUIET = 1.0  # seconds for which nothing must have been written to a file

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
    if not isinstance(source, str | Path):
        return ()
    try:
        status = os.stat(source)  # noqa: PTH116  (each live request asks, and a Path is slow to make)
    except (OSError, ValueError):  # a URL, or a path of which reading will say what is wrong
        return ()
    parts = modified(source) if stat.S_ISDIR(status.st_mode) else None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns, parts


@contextmanager
def unchanged(name: str, source: object, version: object) -> Iterator[None]:
    """Refuse whatever was read, or failed, if the file is no longer that version."""
    try:
        yield
    finally:
        if version_of(source) != version:
            raise MIVFLError(f"{name} changed while it was read. Try again once it is whole.")


@contextmanager
def settled(path: Path) -> Iterator[None]:
    """Wait until a file has been left alone, and refuse it if it changes before the block ends."""
    with unchanged(str(path), path, version := version_of(path)):
        if version:
            time.sleep(min(QUIET, max(0, path.stat().st_mtime + QUIET - time.time())))
        yield
