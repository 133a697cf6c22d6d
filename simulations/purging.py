"""Find and remove what one side stores for a model. Nobody else's files are touched."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from mivfl_flwr import folders
from mivfl_flwr.errors import MIVFLError
from strategies.state import State

OUTPUT = f"{folders.COMPARISON}|{folders.DEMO}"
SHELF = r"(training/)?\.?(party|scored|rows(-\d+)?|step-\d+)\.safetensors(\.\d+\.partial)?"


@dataclass(frozen=True)
class Remnant:
    """A file, or a folder with a pattern for our files in it."""

    model: str
    path: Path
    contents: str = ""

    def remove(self) -> None:
        if not self.contents:
            self.path.unlink()
            return
        ours = [
            path
            for path in self.path.rglob("*")
            if re.fullmatch(self.contents, path.relative_to(self.path).as_posix())
        ]
        for path in ours:
            path.unlink()
        emptied = {parent for path in ours for parent in path.parents}
        for folder in sorted(emptied - set(self.path.parents), reverse=True):
            with suppress(OSError):  # it holds something that is not ours
                folder.rmdir()


def purge(folder: Path, model: str | None) -> list[Path]:
    """Remove a run's output, or all that a folder holds of one model, and return where it was."""
    if not folder.is_dir():
        raise MIVFLError(f"{folder} is not a folder. Check the path.")
    own = _output(folder)
    found = [own] if own else sorted(_remnants(folder), key=lambda remnant: remnant.path)
    doomed = [remnant for remnant in found if remnant.model == model or (own and model is None)]
    if not doomed:
        models = ", ".join(dict.fromkeys(remnant.model for remnant in found))
        raise MIVFLError(
            f"Nothing was removed. Name one of the models in {folder} with --model: {models}."
            if found
            else f"Nothing was removed: {folder} holds no run, model or checkpoint."
        )
    for remnant in doomed:
        remnant.remove()
    return [remnant.path for remnant in doomed]


def _remnants(folder: Path) -> Iterator[Remnant]:
    for path in folder.iterdir():
        if path.match(".mivfl-*.checkpoint"):
            with suppress(MIVFLError):
                yield Remnant(State.load(path).model.id, path)
        elif output := _output(path):
            yield output
        elif path.is_dir() and re.fullmatch("[0-9a-f]{16}", path.name):
            yield Remnant(path.name, path, SHELF)


def _output(folder: Path) -> Remnant | None:
    for name in ("metrics.json", "summary.json"):
        with suppress(OSError, ValueError, LookupError, TypeError):
            figures = json.loads((folder / name).read_text("utf-8"))
            if "round_trips" in figures:
                return Remnant(figures["model"], folder, OUTPUT)
    return None
