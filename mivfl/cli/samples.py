"""The commands that make parties' files, to try the product on."""

import itertools
from pathlib import Path
from typing import Annotated, Literal

import typer

from mivfl.cli.options import EngineFlag, FileFlags, Out, Overwrite, Target, with_file_flags
from mivfl_flwr.io import folders
from mivfl_flwr.report import terminal


def demo(
    out: Annotated[Path | None, typer.Option(help="A new folder. Default: runs/demo.")] = None,
    data: Annotated[
        Literal["cancer", "lending"],
        typer.Option(help="scikit-learn's breast cancer data, or made-up loan applicants."),
    ] = "cancer",
    engine: EngineFlag = "simulation",
    overwrite: Overwrite = False,
) -> None:
    """Train across three simulated parties, and leave their files to try other commands on."""
    from simulations import demos

    names = itertools.chain(["demo"], (f"demo-{number}" for number in itertools.count(2)))
    out = out or next(path for n in names if overwrite or not (path := Path("runs", n)).exists())
    (demos.loans if data == "lending" else demos.cancer)(out, engine, overwrite)


@with_file_flags
def split(
    table: Annotated[str, typer.Argument(help="A file or URL with the label and all columns.")],
    target: Target,
    parties: Annotated[int, typer.Option(help="How many parties.")],
    out: Out,
    files: FileFlags,
    overlap: Annotated[int, typer.Option(help="Columns that every party gets.")] = 0,
    seed: Annotated[int, typer.Option(help="Seed of the deal.")] = 0,
    overwrite: Overwrite = False,
) -> None:
    """Deal one table's columns out to parties, to try the product on pooled data."""
    from mivfl_flwr.io.partition import partition
    from mivfl_flwr.io.tables.table import Table
    from mivfl_flwr.io.tables.writing import write_csv

    id_column, reading = (file := files.for_one_file({"id": None})).id, file.reading
    with folders.drafted(out, folders.SPLIT, overwrite=overwrite) as draft:
        labels, tables = partition(
            Table.read(table, reading, id_column or target),
            target,
            parties,
            id_column=id_column,
            overlap=overlap,
            seed=seed,
        )
        write_csv(labels, draft / "labels.csv")
        for number, own in enumerate(tables, 1):
            write_csv(own, draft / f"party-{number}.csv")
    terminal.say(f"Wrote labels.csv and {parties} party file(s) of {len(labels):,} rows to {out}")
