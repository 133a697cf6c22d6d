"""The commands that make parties' files, to try the product on."""

import itertools
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mivfl.cli.options import EngineFlag, FileFlags, Out, Overwrite, Target, with_file_flags
from mivfl_flwr.config.run import RunConfig
from mivfl_flwr.config.settings import Settings
from mivfl_flwr.io import folders
from mivfl_flwr.report import terminal
from simulations import engines
from simulations.engines.resources import Resources

if TYPE_CHECKING:
    import pandas as pd


def demo(
    out: Annotated[Path | None, typer.Option(help="A new folder. Default: runs/demo.")] = None,
    engine: EngineFlag = "simulation",
    overwrite: Overwrite = False,
) -> None:
    """Train on scikit-learn's breast cancer data, split over three parties."""
    from mivfl_flwr.io.partition import DEMO_K, DEMO_TARGET, demo_tables
    from mivfl_flwr.report.summary import summarise

    names = itertools.chain(["demo"], (f"demo-{number}" for number in itertools.count(2)))
    out = out or next(path for n in names if overwrite or not (path := Path("runs", n)).exists())
    with tempfile.TemporaryDirectory(prefix="mivfl-") as temporary:
        data = Path(temporary)
        files = _write_partition(data, *demo_tables(3))
        config = RunConfig(
            labels=data / "labels.csv",
            target=DEMO_TARGET,
            parties=[file.stem for file in files],
            data=files,
            overwrite=overwrite,
            settings=Settings(k=DEMO_K),
        )
        with (
            terminal.progress_bars() as report,
            engines.running(config, out, engine, Resources(), report, folders.DEMO) as draft,
        ):
            shutil.copytree(data, draft / folders.DEMO_DATA)
    summarise(out)
    terminal.say(f"The parties' files are in {out / folders.DEMO_DATA}")


@with_file_flags
def split(
    table: Annotated[Path, typer.Argument(help="A file with the label and all columns.")],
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
        _write_partition(draft, labels, tables)
    terminal.say(f"Wrote labels.csv and {parties} party file(s) of {len(labels):,} rows to {out}")


def _write_partition(
    folder: Path, labels: "pd.DataFrame", tables: "Sequence[pd.DataFrame]"
) -> list[Path]:
    from mivfl_flwr.io.tables.writing import write_csv

    write_csv(labels, folder / "labels.csv")
    files = [folder / f"party-{number}.csv" for number in range(1, len(tables) + 1)]
    for table, file in zip(tables, files, strict=True):
        write_csv(table, file)
    return files
