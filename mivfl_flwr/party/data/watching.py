"""Follow a file that may be replaced while a service runs, and never act on half of one."""

import os
from collections.abc import Callable, Sized
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.io.sources import settled, version_of

T = TypeVar("T", bound=Sized)

SHRUNK = 0.9  # of its rows, below which a file that was overwritten may be unfinished
_RENAME = "Write it under another name, and rename it when it is whole."


@dataclass(frozen=True)
class _Outline:
    """What a later version of a file is held against."""

    inode: int
    rows: int
    ends_its_line: bool
    ids: set[str]


class WatchedFile(Generic[T]):
    """Each version of the file is loaded once, whether that succeeds or fails."""

    def __init__(
        self, source: object, load: Callable[[], T], ids: Callable[[T], set[str]] = lambda _: set()
    ) -> None:
        """None of a version's `ids` may be missing from one that is written over it in place."""
        self._source, self._load, self._ids = source, load, ids
        self._version: object = None
        self._outcome: T | str = ""  # what was loaded, or why it was not
        self._accepted: _Outline | None = None

    def current(self) -> T:
        if (version := version_of(self._source)) != self._version:
            self._version, self._outcome = None, ""  # the new one needs the old one's memory
            try:
                self._outcome = self._whole() if version else self._load()
            except MIVFLError as error:
                self._outcome = str(error)
            self._version = version
        if isinstance(self._outcome, str):
            raise MIVFLError(self._outcome)
        return self._outcome

    def is_loaded(self) -> bool:
        return version_of(self._source) == self._version

    def _whole(self) -> T:
        with settled(path := Path(str(self._source))):
            loaded = self._load()
            now = _Outline(path.stat().st_ino, len(loaded), _ends_its_line(path), self._ids(loaded))
        if then := self._accepted:
            if then.ends_its_line and not now.ends_its_line:
                raise MIVFLError(f"{path} seems cut off, as its last line has no end. {_RENAME}")
            if now.inode == then.inode and now.rows < SHRUNK * then.rows:
                raise MIVFLError(f"{path} has lost many rows, so may be half written. {_RENAME}")
            if now.inode == then.inode and then.ids - now.ids:
                raise MIVFLError(f"{path} has lost IDs, so may be half written. {_RENAME}")
        self._accepted = now
        return loaded


def _ends_its_line(path: Path) -> bool:
    """Whether a file is text that ends with a line break."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        is_packed = b"\0" in file.read(512)
        file.seek(max(0, file.seek(0, os.SEEK_END) - 1))
        return file.read() in (b"\n", b"\r") and not is_packed
