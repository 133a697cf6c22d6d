"""Versioned files that hold one record each, written atomically as safetensors."""

import json
import os
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.records import Record


class Stored(Record):
    """A record that lives on disk under a format name and version."""

    FORMAT: ClassVar[str]
    VERSION: ClassVar[int]
    MODE: ClassVar[int] = 0o666  # before the umask

    def save(self, path: Path) -> None:
        """Write the record to `path`, which is never left half written."""
        arrays = {str(position): array for position, array in enumerate(self.pack())}
        metadata = {"format": self.FORMAT, "version": str(self.VERSION)}
        write_atomically(path, save(arrays, metadata), self.MODE)

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read a record that `save` wrote, in this version or an earlier one."""
        try:
            with safe_open(path, "numpy") as file:
                version = cls._version(path, file.metadata() or {})
                packet = [file.get_tensor(str(i)) for i in range(len(file.keys()))]
            for older in range(version, cls.VERSION):
                cls.migrate(fields := json.loads(packet[0].tobytes()), older)
                packet[0] = np.frombuffer(json.dumps(fields).encode(), np.uint8)
            return cls.unpack(packet)
        except (OSError, SafetensorError, ValueError, LookupError) as error:
            raise MIVFLError(
                f"{path} is missing or damaged ({error}). Restore it or train again."
            ) from None

    @classmethod
    def migrate(cls, fields: dict[str, Any], version: int) -> None:
        """Change a record's JSON from `version` to the next."""

    @classmethod
    def _version(cls, path: Path, metadata: dict[str, str]) -> int:
        if metadata.get("format") != cls.FORMAT:
            raise MIVFLError(f"{path} is not a {cls.FORMAT} file.")
        if (version := int(metadata["version"])) > cls.VERSION:
            raise MIVFLError(
                f"{path} has format version {version}, and this release reads "
                f"up to {cls.VERSION}. Upgrade mivfl-flwr."
            )
        return version


def write_atomically(path: Path, content: bytes, mode: int = 0o666) -> None:
    """Replace `path` with `content` in one step."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        draft.touch(mode)
        draft.write_bytes(content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
