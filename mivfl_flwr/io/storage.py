"""Versioned files that hold one record each, written atomically as safetensors."""

import json
import os
import sys
import threading
import zlib
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.records import Packet, Record

CHECKSUM = "crc32"  # it finds damage, and does not stand in the way of a forger
PRIVATE_FILE, PRIVATE_FOLDER = 0o600, 0o700
DRAFT = ".partial"  # the suffix of a file or folder that is still being written


class Stored(Record):
    """A record that lives on disk under a format name and version."""

    FORMAT: ClassVar[str]
    VERSION: ClassVar[int]
    DURABLE: ClassVar[bool] = True  # False for a cache, which need not outlive a power cut

    def save(self, path: Path) -> None:
        """Write the record to `path`, which is never left half written."""
        packet, metadata = self.pack(), {"format": self.FORMAT, "version": str(self.VERSION)}
        metadata[CHECKSUM] = _checksum(metadata, packet)
        arrays = {str(position): array for position, array in enumerate(packet)}
        write_atomically(path, save(arrays, metadata), durable=self.DURABLE)

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read a record that `save` wrote, in this version or an earlier one."""
        try:
            with safe_open(path, "numpy") as file:
                version = cls._version(path, metadata := file.metadata() or {})
                packet = [file.get_tensor(str(i)) for i in range(len(file.keys()))]
            _verify(metadata, packet)
            for older in range(version, cls.VERSION):
                cls.migrate(fields := json.loads(packet[0].tobytes()), older)
                packet[0] = np.frombuffer(json.dumps(fields).encode(), np.uint8)
            return cls.unpack(packet)
        except (OSError, SafetensorError, ValueError, LookupError, TypeError) as error:
            raise MIVFLError(
                f"{path} is missing or damaged ({error}). Restore it or train again."
            ) from None

    @classmethod
    def migrate(cls, fields: dict[str, Any], version: int) -> None:
        """Change a record's JSON from `version` to the next."""

    @classmethod
    def _version(cls, path: Path, metadata: dict[str, str]) -> int:
        if metadata.get("format") != cls.FORMAT:
            raise MIVFLError(f"{path} is not a {cls.FORMAT} file, or is damaged.")
        if (version := int(metadata["version"])) > cls.VERSION:
            raise MIVFLError(
                f"{path} has format version {version}, and this release reads "
                f"up to {cls.VERSION}. Upgrade mivfl-flwr, unless the file is damaged."
            )
        return version


def write_atomically(path: Path, content: bytes, *, durable: bool = True) -> None:
    """Replace `path` with `content` in one step. Only its owner may read it."""
    path.parent.mkdir(PRIVATE_FOLDER, parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{threading.get_native_id()}{DRAFT}")
    # A draft folder is synced as a whole, once it is finished.
    durable = durable and not any(map(is_draft, path.parents))
    try:
        draft.unlink(missing_ok=True)
        draft.touch(PRIVATE_FILE)
        draft.write_bytes(content)
        if durable:
            sync(draft)
        draft.replace(path)
        if durable:
            sync(path.parent)
    finally:
        draft.unlink(missing_ok=True)


def lock(handle: int, *, wait: bool) -> bool:
    """Lock an open file or folder until it is closed. Return False if another has it."""
    if sys.platform != "win32":
        import fcntl

        try:
            fcntl.flock(handle, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        except OSError as error:  # some network disks have no locks
            return not isinstance(error, BlockingIOError)
    return True


def is_draft(path: Path) -> bool:
    return path.name.startswith(".") and path.suffix == DRAFT


def sync(path: Path) -> None:
    """Wait until a file, or a folder's list of names, is on the disk."""
    if not path.is_dir():
        with path.open("r+b") as file:
            os.fsync(file.fileno())
        return
    with suppress(OSError), ExitStack() as stack:  # not every system syncs folders
        stack.callback(os.close, folder := os.open(path, os.O_RDONLY))
        os.fsync(folder)


def _checksum(metadata: dict[str, str], packet: Packet) -> str:
    shapes = [(_name(array.dtype), array.shape) for array in packet]
    crc = zlib.crc32(json.dumps([metadata, shapes], sort_keys=True).encode())
    for array in packet:
        crc = zlib.crc32(array.reshape(-1).view(np.uint8).data, crc)
    return f"{crc:08x}"


@cache
def _name(dtype: np.dtype[Any]) -> str:
    """NumPy works this out anew each time, and a model has hundreds of arrays."""
    return dtype.name


def _verify(metadata: dict[str, str], packet: Packet) -> None:
    """Raise `ValueError` if a file has changed. The first release's files have no checksum."""
    covered = {key: value for key, value in metadata.items() if key != CHECKSUM}
    unchecked = metadata.keys() == {"format", "version"}
    if not unchecked and metadata.get(CHECKSUM) != _checksum(covered, packet):
        raise ValueError("its checksum does not match")
