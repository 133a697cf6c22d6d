"""Output folders that appear whole or not at all, and where things lie inside a run."""

import errno
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from uuid import uuid4

from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.io.storage import DRAFT, PRIVATE_FILE, PRIVATE_FOLDER, sync

DEMO_DATA = "demo-data"
REPORT_ROWS = "report-rows"  # beside report.html, where that cannot hold all the rows
REPLACED = ".replaced"  # the suffix of old output, for the moment in which new takes its place
_LEFTOVER = re.compile(rf"\.(?P<out>.+)\.(?:[0-9a-f]{{8}}|\d+)(?:\{DRAFT}|\{REPLACED})")

# The files that each kind of output may hold. Overwriting never removes any other.
DRY_RUN = r"(overlaps|columns)\.csv|summary\.json"
EXPLANATION = DRY_RUN + (
    r"|(predictions|predictions-selected|explanations|drift|notices)\.csv"
    rf"|metrics\.json|report\.html|{REPORT_ROWS}/\d+\.js"
)
RUN = (
    EXPLANATION
    + r"|(split|outcomes)\.csv|audit\.json"
    + r"|model/(server|parties/[^/]+/[0-9a-f]{16}/(party|scored|rows-\d+))\.safetensors"
)
COMPARISON = (
    RUN + r"|comparison\.json|rankings\.csv|isi-(importance|impact|adaptability)\.(csv|png)"
)
SHAPES = r"shapes\.html|scorecard\.csv"
VERSUS = r"versus\.json|changes\.csv"
SPLIT = r"(labels|party-\d+)\.csv"
DEMO = rf"{RUN}|{DEMO_DATA}/[a-z0-9-]+\.csv"


def server_model(run: Path) -> Path:
    """Return the file that holds the server's part of a run's model."""
    return run / "model" / "server.safetensors"


def party_folder(run: Path, party: str) -> Path:
    """Return the state folder of a simulated party. A deployed party names its own."""
    return run / "model" / "parties" / party


def draft_of(out: Path, token: object) -> Path:
    """Return the hidden folder in which `out` is built."""
    out = out.resolve()
    return out.with_name(f".{out.name}.{token}{DRAFT}")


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
        name = path.relative_to(source).as_posix()
        if path.is_file() and re.fullmatch(contents, name):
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
def writing_in(folder: Path) -> Iterator[None]:
    """Say so plainly if the disk fills up, or fails."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EIO):
            raise
        raise MIVFLError(f"Cannot write in {folder}: {os.strerror(error.errno)}.") from None


@contextmanager
def drafted(
    out: Path, contents: str, *, overwrite: bool = False, token: object = None
) -> Iterator[Path]:
    """Yield a draft folder that becomes `out` on success and is removed on failure.

    Only its owner may read what it holds.
    """
    out = out.resolve()
    check_free(out, contents, overwrite)
    draft = draft_of(out, token or uuid4().hex[:8])
    check_writable(out.parent)
    with writing_in(out), ExitStack() as held, ExitStack() as undo:
        draft.mkdir(PRIVATE_FOLDER)
        undo.callback(shutil.rmtree, draft, ignore_errors=True)
        held.enter_context(_claimed(draft))
        yield draft
        _seal(draft)
        try:
            check_free(out, contents, overwrite)
        except MIVFLError as error:
            undo.pop_all()
            raise MIVFLError(f"{error} This command's output is kept in {draft}.") from None
        # An existing folder stays, since it may be a mount point or someone's working folder.
        if out.exists():
            _exchange(draft, out)
        else:
            draft.rename(out)
        sync(out.parent)


def leftovers(folder: Path) -> dict[Path, str]:
    """Return what killed commands left in a folder, each with the name of its output."""
    found: dict[Path, str] = {}
    for path in sorted(folder.glob(".*")):
        if (named := _LEFTOVER.fullmatch(path.name)) and path.is_dir() and not path.is_symlink():
            with _claimed(path) as abandoned:
                found |= {path: named["out"]} if abandoned else {}
    return found


@contextmanager
def _claimed(folder: Path) -> Iterator[bool]:
    """Lock a folder until the block or the process ends. Yield False if another has it."""
    if sys.platform == "win32":
        yield True
        return
    import fcntl

    with ExitStack() as stack:
        stack.callback(os.close, handle := os.open(folder, os.O_RDONLY))
        try:
            fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
            free = True
        except OSError as error:  # some network disks have no locks
            free = not isinstance(error, BlockingIOError)
        yield free


def _seal(folder: Path) -> None:
    """Make all in a folder private, and wait until it is on the disk."""
    for path in (*folder.rglob("*"), folder):
        with suppress(PermissionError):  # on a disk that knows no modes
            path.chmod(PRIVATE_FOLDER if path.is_dir() else PRIVATE_FILE)
        sync(path)


def _exchange(draft: Path, out: Path) -> None:
    """Put a draft's entries in place of the old ones, by renames that a failure undoes."""
    old = list(out.iterdir())
    with ExitStack() as tidy, ExitStack() as undo:
        try:
            _move_aside_and_in(old, draft, out, undo)
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
            undo.close()  # `out` is another disk, so first copy all onto it
            tidy.callback(shutil.rmtree, near := out / draft.name, ignore_errors=True)
            near.mkdir(PRIVATE_FOLDER)
            copy(draft, near, ".*")
            _seal(near)
            _move_aside_and_in(old, draft := near, out, undo)
        undo.pop_all()
    sync(out)
    shutil.rmtree(draft.with_suffix(REPLACED))


def _move_aside_and_in(old: list[Path], draft: Path, out: Path, undo: ExitStack) -> None:
    (replaced := draft.with_suffix(REPLACED)).mkdir(PRIVATE_FOLDER)
    undo.callback(replaced.rmdir)
    for entries, destination in ((old, replaced), (list(draft.iterdir()), out)):
        for entry in entries:
            undo.callback(entry.rename(destination / entry.name).rename, entry)
