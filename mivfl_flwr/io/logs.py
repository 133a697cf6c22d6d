"""Logs of JSON lines, which hold only whole lines."""

import json
import os
import threading
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mivfl_flwr.io.storage import PRIVATE_FILE, lock


@dataclass
class Log:
    """The file is opened for each write, so it can be rotated, and shared between processes."""

    path: Path
    _refused: int = 0  # the bytes of the last write, if that failed
    _turn: threading.Lock = field(default_factory=threading.Lock)

    def append(self, lines: Iterable[Mapping[str, Any]]) -> None:
        """Write all the lines, or raise `OSError` and write none.

        After a failure, writes fail until there is room for the one that failed. Otherwise the
        short line of a health check could fit on a disk that is too full for any request.
        """
        content = "".join(json.dumps(line) + "\n" for line in lines).encode()
        with self._turn, open(self.path, "ab", buffering=0, opener=_private) as file:
            lock(file.fileno(), wait=True)
            end, padded = os.fstat(file.fileno()).st_size, content.ljust(self._refused)
            try:
                self._refused, written = len(padded), file.write(padded)
                while written < len(padded):
                    written += file.write(padded[written:])
                self._refused, end = 0, end + len(content)
            finally:
                if self._refused or len(padded) > len(content):
                    with suppress(OSError):  # a pipe or a device cannot be cut
                        file.truncate(end)

    def check(self) -> None:
        """Raise `OSError` if the log cannot be opened, or is still full."""
        self.append([])


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, PRIVATE_FILE)
