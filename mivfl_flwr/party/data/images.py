"""A party's images: an array (n, H, W) or (n, H, W, C), with an ID for each."""

import math
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mivfl_flwr.config.reading import Reading, option
from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.io.tables import limits
from mivfl_flwr.io.tables.contents import of_records
from mivfl_flwr.io.tables.table import Table
from mivfl_flwr.models.sketches import Sketcher, Sketches
from mivfl_flwr.notes import BROKEN, Note, warning
from mivfl_flwr.party.data.base import PartyData
from mivfl_flwr.party.encoders.patches import Patches
from mivfl_flwr.party.policy import Policy
from mivfl_flwr.protocol.messages import Feature
from mivfl_flwr.seeds import generator

KEY = "images"
GRID = 4  # patches along each side, unless their size is given
MOST_CHANNELS = 4
BACKGROUND_DRAWS = 4
RESCALED = 10  # times


class ImageData(PartyData[Patches]):
    kind = "images"

    def __init__(
        self, source: Any, id_column: str | None, reading: Reading, policy: Policy | None
    ) -> None:
        on_disk = isinstance(source, str | Path)
        name = str(source) if on_disk else "the array"
        arrays = _load(Path(source)) if on_disk else source
        arrays = arrays if isinstance(arrays, Mapping) else {KEY: arrays}
        if lacked := [key for key in (KEY, id_column) if key and key not in arrays]:
            raise MIVFLError(
                f"{name} has no array {lacked[0]!r}. Save images with "
                f"numpy.savez(FILE, {id_column or 'id'}=..., {KEY}=...)."
            )
        self._images = _checked(name, arrays[KEY])
        ids: Any = np.asarray(arrays[id_column]) if id_column else np.arange(len(self._images))
        if ids.shape != (len(self._images),):
            raise MIVFLError(
                f"{name} has {len(self._images)} images, but IDs of shape {ids.shape}."
            )
        ids = np.char.decode(ids, errors="replace") if ids.dtype.kind == "S" else ids
        about = "images of {} x {} x {}".format(*self._images.shape[1:])
        contents = of_records(name, about, [id_column or "id"], [ids[:, None].tolist()])
        numbered = replace(contents, lines=contents.lines - 1)  # there is no header line
        super().__init__(Table.of(name, numbered, reading), id_column, policy)

    def images(self, ids: Sequence[str]) -> NDArray[Any]:
        """Return these rows' images: (n, H, W, C)."""
        return self._images[self._locate(ids)]

    def grid(self) -> Patches:
        """Return the patches that the options ask for, with nothing learnt."""
        shape = self._images.shape[1:]
        height, width = (self.reading.patch or math.ceil(side / GRID) for side in shape[:2])
        count = math.ceil(shape[0] / height) * math.ceil(shape[1] / width)
        limits.check(self._table.name, "patches", count, f"Raise {option('patch')}.")
        return Patches(size=(height, width), centre=np.zeros(shape), scale=1)

    def fit_encoders(
        self,
        ids: Sequence[str],
        target: str,
        split_column: str | None = None,
        exclude: Sequence[str] = (),
    ) -> tuple[Patches, list[Note]]:
        images = self.images(ids).astype(np.float32)
        if not np.ptp(images, axis=0).any():
            raise MIVFLError(f"The training images of {self._table.name} are all the same.")
        centre = images.mean(0)
        return Patches(size=self.grid().size, centre=centre, scale=(images - centre).std()), []

    def features(self, encoders: Patches, ids: Sequence[str]) -> list[Feature]:
        return [
            Feature(name=n, type="patch", read_as="patches", filled=1) for n in encoders.boxes()
        ]

    def sketches(self, encoders: Patches, ids: Sequence[str], sketcher: Sketcher) -> list[Sketches]:
        """Sketch a checksum of each patch's sorted pixels, which turning or mirroring keeps."""
        images = self.images(ids).astype(np.float32)
        found: list[Sketches] = []
        for box in encoders.boxes().values():
            pixels = np.sort(images[:, *box].reshape(len(images), -1))
            checksums = np.array([zlib.crc32(patch.tobytes()) for patch in pixels], float)
            found.append({"order": sketcher.order(checksums)} if np.ptp(checksums) else {})
        return found

    def encode(self, encoders: Patches, ids: Sequence[str]) -> NDArray[np.float32]:
        if self._images.shape[1:] != encoders.centre.shape:
            raise MIVFLError(
                f"{self._table.name} has images of shape {self._images.shape[1:]}, but the model "
                f"was trained on {encoders.centre.shape}."
            )
        return encoders.encode(self.images(ids))

    def background(
        self, encoders: Patches, ids: Sequence[str]
    ) -> tuple[NDArray[Any], NDArray[Any]]:
        """For each patch, take those of middling rank along its direction of most variation."""
        inputs = self.encode(encoders, generator("patches").permutation(ids)[:2000].tolist())
        places = ((np.arange(BACKGROUND_DRAWS) + 0.5) / BACKGROUND_DRAWS * len(inputs)).astype(int)
        blocks = []
        for own in np.split(inputs, np.cumsum(encoders.widths())[:-1], 1):
            leading = np.linalg.svd(own, full_matrices=False)[0][:, 0]
            blocks.append(own[np.argsort(leading, kind="stable")[places]])
        shape = (BACKGROUND_DRAWS, len(blocks))
        return np.hstack(blocks), np.full(shape, 1 / BACKGROUND_DRAWS, np.float32)

    def notes(self, encoders: Patches, ids: Sequence[str]) -> list[Note]:
        """Notice pixels from 0 to 255 where training had 0 to 1, or the reverse."""
        if not ids:
            return []
        usual = np.sqrt(np.square(encoders.centre).mean() + encoders.scale**2)
        ratio = np.sqrt(np.square(self.images(ids[:2000]), dtype=float).mean()) / usual
        if not 1 / RESCALED < ratio < RESCALED:
            return [warning(BROKEN, "its pixels are on another scale than in training.")]
        return []


def _load(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            if not zipfile.is_zipfile(file):
                return np.load(path, mmap_mode="r", allow_pickle=False)
            size = sum(member.file_size for member in zipfile.ZipFile(file).infolist())
        limits.check(path, "bytes once decompressed", size)
        with np.load(path, allow_pickle=False) as arrays:
            return dict(arrays)
    except FileNotFoundError:
        raise MIVFLError(f"{path.absolute()} does not exist. Check the path.") from None
    except MIVFLError:
        raise
    except Exception:  # of many types, and some quote the file
        raise MIVFLError(
            f"{path} is not a sound NumPy file of numbers and text. Python objects are not "
            "loaded, so save IDs as numbers or with .astype(str)."
        ) from None


def _checked(name: str, images: Any) -> NDArray[Any]:
    """Return the images with their channels last."""
    try:
        array = np.asarray(images)
    except ValueError:
        raise MIVFLError(f"The images of {name} differ in size. Resize them to one.") from None
    if array.dtype.kind not in "biuf" or array.ndim not in (3, 4) or not array.size:
        raise MIVFLError(
            f"{name} must hold numbers of shape (rows, height, width) or (rows, height, width, "
            f"channels), not {array.dtype.name} {array.shape}. A table must be a DataFrame."
        )
    array = array if array.ndim == 4 else array[..., None]
    if array.shape[3] > MOST_CHANNELS:
        if array.shape[1] > MOST_CHANNELS:
            raise MIVFLError(f"{name} has shape {array.shape}: more than {MOST_CHANNELS} channels.")
        array = array.transpose(0, 2, 3, 1)
    limits.check(name, "encoded values", array.size)
    if array.dtype.kind == "f" and not (sound := (abs(array) < 1e15).all((1, 2, 3))).all():
        raise MIVFLError(f"Image {sound.argmin() + 1} of {name} has a missing or infinite pixel.")
    return array
