"""The commands that read a finished run."""

from pathlib import Path
from typing import Annotated

import typer

import mivfl
from mivfl.cli.options import FileFlags, Out, Overwrite, RunFolder, party_files, with_file_flags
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


def shapes(
    folder: Annotated[Path, typer.Argument(help="The party's state folder, or a simulated run.")],
    party: Annotated[str, typer.Option(metavar="NAME", help="The party whose share to draw.")],
    out: Out,
    model: Annotated[
        str | None, typer.Option(metavar="ID", help="The model, if the folder holds several.")
    ] = None,
    network: Annotated[
        str | None, typer.Option(metavar="MODULE:NAME", help="The party's own network, if any.")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Draw what a party's share of a model does with each of its columns. Nothing is sent."""
    mivfl.shapes(folder, party, out=out, model=model, network=network, overwrite=overwrite)
    terminal.say(f"Wrote {', '.join(map(str, sorted(out.iterdir())))}")


def versus(
    first: Annotated[Path, typer.Argument(help="The run of the model in use.")],
    second: Annotated[Path, typer.Argument(help="The run of the model that might replace it.")],
    labels: Annotated[
        str | None, typer.Option(metavar="FILE", help="Labels, in place of a run's outcomes.csv.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(help="A new folder for the page, versus.json and changes.csv.")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Compare two runs' scores, decisions and reasons on the test rows that they share."""
    from mivfl_flwr.report.versus import summarise_versus

    summarise_versus(mivfl.versus(first, second, labels, out=out, overwrite=overwrite))
    terminal.say(f"Open {out / 'versus.html'}" if out else "Add --out for a page with all figures.")


COMMANDS = (report, show, shapes, versus)
