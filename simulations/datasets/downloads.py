"""Find a public data file in the user's folder, or fetch it from its publisher."""

import hashlib
import shutil
import urllib.request
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path

import pandas as pd

from mivfl_flwr.errors import MIVFLError


@dataclass(frozen=True)
class PublicFile:
    """A file, where it is published, and a checksum of the values in it.

    Copies differ in line ends, headers and compression, so their bytes are not compared.
    """

    name: str
    address: str
    checksum: str
    parse: Callable[[Path], pd.DataFrame]
    by_hand: str | None = None  # why it cannot be fetched

    def load(self, folder: Path) -> pd.DataFrame:
        """Read the file from anywhere under `folder`, fetching it first if need be."""
        names = (self.name, f"{self.name}.gz")
        found = sorted(path for name in names for path in folder.rglob(name) if path.is_file())
        return self._checked(found[0]) if found else self._fetch(folder / self.name)

    def _checked(self, path: Path) -> pd.DataFrame:
        try:
            frame = self.parse(path)
        except (OSError, EOFError, ValueError, zlib.error):
            frame = pd.DataFrame()
        if checksum(frame) != self.checksum:
            raise MIVFLError(f"{path} does not hold the data published at {self.address}.")
        return frame

    def _fetch(self, path: Path) -> pd.DataFrame:
        remedy = f"Download {self.name} from {self.address} and put it in {path.parent.absolute()}"
        if self.by_hand:
            raise MIVFLError(f"{self.name} was not found, and {self.by_hand}. {remedy}")
        draft = path.with_name(f".{path.name}.partial")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with (
                urllib.request.urlopen(self.address, timeout=30) as source,
                draft.open("wb") as file,
            ):
                shutil.copyfileobj(source, file)
            frame = self._checked(draft)
        except (OSError, HTTPException, MIVFLError) as error:
            if draft.exists():
                draft.unlink()
            raise MIVFLError(f"{self.name} was not found or fetched ({error}). {remedy}") from None
        draft.replace(path)
        return frame


def checksum(frame: pd.DataFrame) -> str:
    """Return the start of the SHA-256 of a table's values."""
    digest = hashlib.sha256()
    for _, column in frame.items():
        if pd.api.types.is_numeric_dtype(column):
            digest.update(column.to_numpy("<f4").tobytes())
        else:
            digest.update("\n".join(map(str, column)).encode())
    return digest.hexdigest()[:32]
