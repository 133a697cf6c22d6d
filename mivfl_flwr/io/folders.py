"""Output folders that appear whole or not at all, and where things lie inside a run."""

import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

from mivfl_flwr.errors import MIVFLError

DEMO_DATA = "demo-data"

# The files that each kind of output may hold. Overwriting never removes any other.
DRY_RUN = r"(overlaps|columns)\.csv|summary\.json"
EXPLANATION = DRY_RUN + (
    r"|(predictions|predictions-selected|explanations|drift)\.csv|metrics\.json|report\.html"
)
RUN = (
    EXPLANATION
    + r"|split\.csv"
    + r"|model/(server|parties/[^/]+/[0-9a-f]{16}/(party|scored|rows-\d+))\.safetensors"
)
COMPARISON = (
    RUN + r"|comparison\.json|rankings\.csv|isi-(importance|impact|adaptability)\.(csv|png)"
)
SPLIT = r"(labels|party-\d+)\.csv"
DEMO = f"{RUN}|{DEMO_DATA}/{SPLIT}"


def server_model(run: Path) -> Path:
    """Return the file that holds the server's part of a run's model."""
    return run / "model" / "server.safetensors"


def party_folder(run: Path, party: str) -> Path:
    """Return the state folder of a simulated party. A deployed party names its own."""
    return run / "model" / "parties" / party


def draft_of(out: Path, token: object) -> Path:
    """Return the hidden folder in which `out` is built."""
    out = out.resolve()
    return out.with_name(f".{out.name}.{token}.partial")


def check_free(out: Path, contents: str, overwrite: bool) -> None:
    """Refuse `out` unless it is new, empty, or earlier output that may be overwritten."""
    if not out.exists():
        return
    if not out.is_dir():
        raise MIVFLError(f"{out} is a file. Name a new folder for the output.")
    entries = (path.relative_to(out).as_posix() for path in out.rglob("*") if not path.is_dir())
    if foreign := next((name for name in entries if not re.fullmatch(contents, name)), None):
        raise MIVFLError(
            f"{out} already exists and holds {foreign!r}, which this command did not "
            "write. Name a new folder for the output."
        )
    if any(out.iterdir()) and not overwrite:
        raise MIVFLError(
            f"{out} already holds finished output. Name a new folder, or replace it with "
            "--overwrite (`overwrite=true` in a Flower config)."
        )


def copy(source: Path, destination: Path, contents: str) -> None:
    """Copy the files whose paths within `source` match a pattern."""
    for path in source.rglob("*"):
        if re.fullmatch(contents, name := path.relative_to(source).as_posix()):
            (destination / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, destination / name)


def check_writable(folder: Path) -> None:
    """Make a folder if need be, and refuse it unless files can be written there."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise MIVFLError(f"Cannot write in {folder}: {error.strerror}.") from None


@contextmanager
def drafted(
    out: Path, contents: str, *, overwrite: bool = False, token: object = None
) -> Iterator[Path]:
    """Yield a draft folder that becomes `out` on success and is removed on failure."""
    out = out.resolve()
    check_free(out, contents, overwrite)
    draft = draft_of(out, token or uuid4().hex[:8])
    check_writable(out.parent)
    draft.mkdir()
    try:
        yield draft
    except BaseException:
        shutil.rmtree(draft, ignore_errors=True)
        raise
    try:
        check_free(out, contents, overwrite)
    except MIVFLError as error:
        raise MIVFLError(f"{error} This command's output is kept in {draft}.") from None
    if not out.exists():
        draft.rename(out)
        return
    # An existing folder stays, since it may be a mount point or someone's working folder.
    replaced = draft.with_suffix(".replaced")
    replaced.mkdir()
    for source, destination in ((out, replaced), (draft, out)):
        for entry in list(source.iterdir()):
            shutil.move(entry, destination)
    shutil.rmtree(replaced)
    draft.rmdir()
