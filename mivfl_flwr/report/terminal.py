"""How the `mivfl` command prints. Users' text is never read as markup or control codes."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from rich import box
from rich import progress as bars
from rich.console import Console
from rich.table import Table
from rich.text import Text

from mivfl_flwr.io.tables.cells import without_bidi
from mivfl_flwr.progress import OnProgress, Progress


def say(text: str, style: str = "", *, error: bool = False) -> None:
    """Print a line of plain text."""
    Console(stderr=error).print(_plain(text, style), soft_wrap=True)


def show(title: str, header: list[str], rows: list[list[str]], *, left: int = 1) -> None:
    """Print a table whose first `left` columns hold text and whose others hold figures."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for position, name in enumerate(header):
        justify: Any = "left" if position < left else "right"
        table.add_column(_plain(name), justify=justify, overflow="fold")
    for row in rows:
        table.add_row(*map(_plain, row))
    say("\n" + title, "bold")
    Console().print(table)


def show_notes(notes: list[str]) -> None:
    for note in notes:
        say(f"Note: {note}", "yellow")


@contextmanager
def progress_bars() -> Iterator[OnProgress]:
    """Yield a function that moves one bar for each stage."""
    display = bars.Progress(
        bars.TextColumn("{task.description}"),
        bars.BarColumn(24),
        bars.MofNCompleteColumn(),
        bars.SpinnerColumn(),
        console=Console(stderr=True),
    )
    tasks: dict[str, bars.TaskID] = {}

    def report(progress: Progress) -> None:
        if progress.stage not in tasks:
            tasks[progress.stage] = display.add_task(progress.stage)
        display.update(tasks[progress.stage], completed=progress.done, total=progress.total)
        display.update(waiting, visible=False)

    with display:
        waiting = display.add_task("Starting", total=None)
        try:
            yield report
        finally:
            display.update(waiting, visible=False)


def _plain(text: str, style: str = "") -> Text:
    return Text(re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", "\ufffd", without_bidi(text)), style)
