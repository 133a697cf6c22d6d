"""The commands that read a finished run."""

from typing import Annotated

import typer

from mivfl.cli.options import FileFlags, RunFolder, party_files, with_file_flags
from mivfl_flwr.config.files import FileOptions
from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.report import terminal


@with_file_flags
def report(
    run: RunFolder,
    files: FileFlags,
    party: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=FILE", help="Show some of this party's images or texts."),
    ] = None,
) -> None:
    """Rebuild a folder's report.html from its other files."""
    from mivfl_flwr.io.results import Results
    from mivfl_flwr.party.data.opening import open_data
    from mivfl_flwr.party.data.overlays import overlays
    from mivfl_flwr.report.page import write_report

    results, shown = Results.read(run), None
    if results.metrics["action"] == "dry-run":
        raise MIVFLError(f"{run} is from a dry run, which has no report.")
    if party:
        parties = party_files(party)
        trained, given = results.metrics["options"], files.by_file(parties["parties"])
        opened = {}
        for name, path in zip(parties["parties"], parties["data"], strict=True):
            file = FileOptions.of(trained.get(name, {}), given[name])
            opened[name] = open_data(path, file.id, file.reading)
        shown = overlays(results, opened)
    write_report(results, run, shown)
    terminal.say(f"Wrote {run / 'report.html'}")


def show(run: RunFolder, id_: Annotated[str, typer.Argument(metavar="ID")]) -> None:
    """Print one row's prediction and reasons."""
    from mivfl_flwr.report.summary import show_row

    show_row(run, id_)
