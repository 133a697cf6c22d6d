"""Output folders that appear whole or not at all, and where things lie inside a run."""

import ctypes
import errno
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from uuid import uuid4

from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.io.storage import DRAFT, PRIVATE_FILE, PRIVATE_FOLDER, lock, sync, write_atomically

DEMO_DATA = "demo-data"
REPORT_ROWS = "report-rows"  # beside report.html, where that cannot hold all the rows
# Hidden in an output folder while its entries are replaced one by one: the old entries, the names
# of the new ones, and the old entries once they are no longer needed.
REPLACED, INCOMING, DISCARDED = ".replaced", ".replaced/.incoming", ".discarded"
AT_FDCWD, RENAME_EXCHANGE = -100, 2  # from Linux's headers
_LEFTOVER = re.compile(rf"\.(?P<out>.+)\.(?:[0-9a-f]{{8}}|\d+)(?:\{DRAFT}|\{REPLACED})")

# The files that each kind of output may hold. Overwriting never removes any other.
DRY_RUN = r"(overlaps|columns)\.csv|summary\.json"
EXPLANATION = DRY_RUN + (
    r"|(predictions|predictions-selected|explanations|drift|notices)\.csv"
    rf"|metrics\.json|report\.html|{REPORT_ROWS}/\d+\.js"
)
PARTY_STATE = (
    r"(training/)?\.?(party|scored|masks|rows(-[0-9a-f]+)?|step-\d+)"
    r"\.(safetensors(\.\d+\.partial)?|lock)|records\.sqlite(-wal|-shm|-journal)?"
)
RUN = EXPLANATION + (
    r"|(split|outcomes)\.csv|audit\.json|model/server\.safetensors"
    rf"|model/parties/[^/]+/[0-9a-f]{{16}}/({PARTY_STATE})"
)
COMPARISON = (
    RUN + r"|comparison\.json|rankings\.csv|isi-(importance|impact|adaptability)\.(csv|png)"
)
SHAPES = r"shapes\.html|scorecard\.(csv|sql)|pairs\.csv"
WORTH = r"worth\.json|model/parties/.*"
WHAT_IF = r"(changes|predictions)\.csv|summary\.json"
VERSUS = r"versus\.(json|html)|changes\.csv"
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
    recover(out)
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


def copy(
    source: Path,
    destination: Path,
    contents: str,
    how: Callable[[Path, Path], object] = shutil.copyfile,
) -> None:
    """Copy the files whose paths within `source` match a pattern."""
    # SQLite's journal goes before its database, into which it may be merged meanwhile.
    for path in sorted(source.rglob("*"), reverse=True):
        name = path.relative_to(source).as_posix()
        if path.is_file() and re.fullmatch(contents, name):
            (destination / name).parent.mkdir(parents=True, exist_ok=True)
            how(path, destination / name)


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
        if out.exists():
            _replace(draft, out)
        else:
            draft.rename(out)
        sync(out.parent)


def recover(out: Path) -> None:
    """Put the old output back, if a command was killed while it replaced the entries."""
    if (out / REPLACED).is_dir() or (out / DISCARDED).is_dir():
        with _claimed(out) as abandoned:
            if abandoned:
                _roll_back(out)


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
    with ExitStack() as stack:
        stack.callback(os.close, handle := os.open(folder, os.O_RDONLY))
        yield lock(handle, wait=False)


def _seal(folder: Path) -> None:
    """Make all in a folder private, and wait until it is on the disk."""
    for path in folder.rglob("*"):
        with suppress(PermissionError):  # on a disk that knows no modes
            path.chmod(PRIVATE_FOLDER if path.is_dir() else PRIVATE_FILE)
        sync(path)
    sync(folder)


def _replace(draft: Path, out: Path) -> None:
    """Give `out` the draft's entries. The folder itself stays: it may be a working folder."""
    with _claimed(out):
        if _swap(draft, out):
            with suppress(OSError):  # the new output is in place, even if its folder stays new
                _remove(*draft.iterdir())
                copy(out, draft, ".*", os.link)
                _seal(draft)
                _swap(draft, out)
        else:
            _move_in(draft, out)
    shutil.rmtree(draft, ignore_errors=True)


def _swap(first: Path, second: Path) -> bool:
    """Exchange two folders in one step. Only Linux can, and not for a mount point or on NFS."""
    rename = getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None
    arguments = AT_FDCWD, bytes(first), AT_FDCWD, bytes(second), RENAME_EXCHANGE
    return rename is not None and rename(*arguments) == 0


def _move_in(draft: Path, out: Path) -> None:
    """Replace the entries one by one, such that `_roll_back` can undo it from any point."""
    old, new = list(out.iterdir()), list(draft.iterdir())
    (out / REPLACED).mkdir(PRIVATE_FOLDER)
    try:
        for entry in old:
            entry.rename(out / REPLACED / entry.name)
        write_atomically(out / INCOMING, "\n".join(entry.name for entry in new).encode())
        for entry in new:
            shutil.move(entry, out / entry.name)
        _seal(out)
        (out / REPLACED).rename(out / DISCARDED)
    finally:
        _roll_back(out)


def _roll_back(out: Path) -> None:
    """Undo an unfinished `_move_in`, or clear up after a finished one."""
    if (out / INCOMING).exists():
        names = (out / INCOMING).read_text("utf-8").splitlines()
        _remove(*(entry for entry in out.iterdir() if entry.name in names), out / INCOMING)
    for entry in list((out / REPLACED).glob("[!.]*")):
        entry.rename(out / entry.name)
    _remove(out / REPLACED, out / DISCARDED)


def _remove(*paths: Path) -> None:
    for path in paths:
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)
