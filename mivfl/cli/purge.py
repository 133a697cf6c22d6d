"""Find and remove what one side stores for a model. Nobody else's files are touched."""

import json
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer

from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.io import folders
from mivfl_flwr.report import terminal

OUTPUT = f"{folders.COMPARISON}|{folders.DEMO}"


@dataclass(frozen=True)
class StoredModel:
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


def purge(
    folder: Annotated[
        Path, typer.Argument(help="A run's output, a folder of runs, or a party's state folder.")
    ],
    model: Annotated[
        str | None, typer.Option(metavar="ID", help="The model, unless the folder is one run's.")
    ] = None,
) -> None:
    """Remove, for good, what this side stores for a run."""
    killed = _killed(folder.resolve(), model)
    for path in killed:
        shutil.rmtree(path)
        terminal.say(f"Removed {path}")
    if killed and not folder.exists():
        return
    if not folder.is_dir():
        raise MIVFLError(f"{folder} is not a folder. Check the path.")
    own = _output(folder)
    found = [own] if own else sorted(_stored(folder), key=lambda stored: stored.path)
    doomed = [stored for stored in found if stored.model == model or (own and model is None)]
    if not doomed and not killed:
        models = ", ".join(dict.fromkeys(stored.model for stored in found))
        raise MIVFLError(
            f"Nothing was removed. Name one of the models in {folder} with --model: {models}."
            if found
            else f"Nothing was removed: {folder} holds no run, model or checkpoint."
        )
    for stored in doomed:
        stored.remove()
        terminal.say(f"Removed {stored.path}")


def _killed(folder: Path, model: str | None) -> list[Path]:
    """Find the hidden folders of killed runs: this folder's own, or those inside it."""
    beside = folders.leftovers(folder.parent)
    own = [path for path, out in beside.items() if folder.name in (out, path.name)]
    # One with metrics may be the only copy of a finished run, and goes only when it is named.
    inside = [path for path in folders.leftovers(folder) if not _output(path)]
    if model is None:
        return own + inside
    return [p for p in own + inside if any(d.name == model for d in p.glob("model/parties/*/*"))]


def _stored(folder: Path) -> Iterator[StoredModel]:
    from mivfl_flwr.server.state import State

    for path in folder.iterdir():
        if path.match(".mivfl-*.checkpoint"):
            with suppress(MIVFLError):
                yield StoredModel(State.load(path).model.id, path)
        elif output := _output(path):
            yield output
        elif path.is_dir() and re.fullmatch("[0-9a-f]{16}", path.name):
            yield StoredModel(path.name, path, folders.PARTY_STATE)


def _output(folder: Path) -> StoredModel | None:
    for name in ("metrics.json", "summary.json"):
        with suppress(OSError, ValueError, LookupError, TypeError):
            metrics = json.loads((folder / name).read_text("utf-8"))
            if "round_trips" in metrics:
                return StoredModel(metrics["model"], folder, OUTPUT)
    return None
