"""Open the table inside a compressed file or an archive, as a stream."""

import bz2
import gzip
import io
import lzma
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import IO, Any

import pyarrow as pa

from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.io.tables import limits

CHUNK = 2**20
ZIP = b"PK\x03\x04"
_CODECS: dict[str, tuple[bytes, Callable[[Path], Any]]] = {
    "gzip": (rb"\x1f\x8b", gzip.open),
    "bzip2": (rb"BZh\d1AY", bz2.open),
    "xz": (rb"\xfd7zXZ\x00", lzma.open),
    "zstd": (rb"\x28\xb5\x2f\xfd", lambda path: io.BufferedReader(pa.input_stream(path, "zstd"))),
}
_DAMAGE = (OSError, EOFError, zlib.error, lzma.LZMAError, tarfile.TarError, zipfile.BadZipFile)


class PackedFile:
    """A file, whose first bytes tell how it is packed, since its name may say anything."""

    def __init__(self, path: Path, name: str) -> None:
        self.path, self.name, self._member = path, name, ""
        with path.open("rb") as file:
            start = file.read(8)
        self.packing = next((n for n, (mark, _) in _CODECS.items() if re.match(mark, start)), None)
        if start.startswith(ZIP) and zipfile.is_zipfile(path):
            with self._refusing_damage("zip"), zipfile.ZipFile(path) as archive:
                if "_rels/.rels" not in (names := archive.namelist()):  # else it is a workbook
                    self.packing, self._member = "zip", self._only(names)
        elif self.start()[257:263] in (b"ustar\0", b"ustar "):
            with self._refusing_damage("tar"), tarfile.open(path) as tar:
                self.packing, self._member = "tar", self._only(self._files(tar))

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        if self.packing is None:
            with self.path.open("rb") as file:
                yield file
            return
        with self._refusing_damage(self.packing), ExitStack() as stack:
            stream: Any
            if self.packing == "zip":
                stream = stack.enter_context(zipfile.ZipFile(self.path)).open(self._member)
            elif self.packing == "tar":
                stream = stack.enter_context(tarfile.open(self.path)).extractfile(self._member)
            else:
                stream = _CODECS[self.packing][1](self.path)
            yield stack.enter_context(stream)

    def start(self) -> bytes:
        with self.open() as stream:
            return stream.read(512)

    def chunks(self) -> Iterator[bytes]:
        """Yield the content in pieces, up to the limit on its size."""
        size = 0
        if self.packing is None:
            limits.check(self.name, "bytes once decompressed", self.path.stat().st_size)
        with self.open() as stream:
            while chunk := stream.read(CHUNK):
                limits.check(self.name, "bytes once decompressed", size := size + len(chunk))
                yield chunk

    def whole(self) -> bytes:
        """Return the content, having measured it first."""
        size = sum(map(len, self.chunks()))
        with self.open() as stream:
            return stream.read(size)

    def _files(self, tar: tarfile.TarFile) -> Iterator[str]:
        for member in tar:
            limits.check(self.name, "bytes once decompressed", member.offset + member.size)
            if member.isfile():
                yield member.name

    def _only(self, names: Iterable[str]) -> str:
        tables = (n for n in names if not n.endswith("/") and not is_hidden(PurePosixPath(n).name))
        if len(found := list(islice(tables, 2))) != 1:
            raise MIVFLError(
                f"{self.name} is an archive that does not hold exactly one file. Unpack it, or "
                "save the table as CSV, Parquet or xlsx."
            )
        return found[0]

    @contextmanager
    def _refusing_damage(self, kind: str) -> Iterator[None]:
        try:
            yield
        except _DAMAGE:
            raise MIVFLError(f"{self.name} is not a complete {kind} file.") from None
        except RuntimeError:  # zipfile's word for a password, or a method that it lacks
            raise MIVFLError(f"{self.name} is encrypted or oddly packed. Unpack it.") from None


def is_hidden(name: str) -> bool:
    """Whether a file beside a table is the bookkeeping of macOS, Spark or the like."""
    return name.startswith((".", "_"))
