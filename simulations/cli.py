"""The `mivfl` command. Each subcommand imports what it needs, so that help is instant."""

import io
import itertools
import shutil
import signal
import sys
import tempfile
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from mivfl_flwr import __version__, folders
from mivfl_flwr.config import LABELS, RunConfig
from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.settings import DEFAULT_ID, Alignment, Settings
from simulations import engines, terminal
from simulations.engines.resources import Resources
from simulations.options import (
    EngineFlag,
    FileFlags,
    LabelFile,
    Out,
    Overwrite,
    Parties,
    PublicData,
    Quick,
    RunFolder,
    Target,
    party_files,
    with_file_flags,
    with_resources,
    with_settings,
)

if TYPE_CHECKING:
    import pandas as pd

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # they would print local variables, cells among them
    rich_markup_mode="markdown",
)


def main() -> None:
    """Run the command, and end a user's mistake with its cause instead of a traceback."""
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so we clean up
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # for a terminal that lacks a user's letters
    try:
        app()
    except (MIVFLError, OSError) as error:
        terminal.say(f"Error: {error}", "red", error=True)
        sys.exit(1)


@app.callback(invoke_without_command=True)
def about(
    version: Annotated[bool, typer.Option("--version", help="Show the version.")] = False,
) -> None:
    """Train one model across parties that hold different columns, and explain it."""
    if version:
        terminal.say(f"mivfl-flwr {__version__}")
        raise typer.Exit


@app.command()
def demo(
    out: Annotated[Path | None, typer.Option(help="A new folder. Default: runs/demo.")] = None,
    engine: EngineFlag = "simulation",
    overwrite: Overwrite = False,
) -> None:
    """Train on scikit-learn's breast cancer data, split over three parties."""
    from mivfl_flwr.partition import DEMO_K, DEMO_TARGET, demo_tables
    from simulations.summaries import summarise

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


@app.command()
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
    from mivfl_flwr.partition import partition
    from mivfl_flwr.tables.table import Table

    id_column, reading = files.for_one_file()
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


@app.command()
@with_file_flags
@with_settings
@with_resources
def train(
    *,
    labels: LabelFile,
    target: Target,
    party: Parties,
    out: Annotated[Path | None, typer.Option(help="A new folder for the output.")] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only list the columns and count the matches.")
    ] = False,
    files: FileFlags,
    engine: EngineFlag = "local",
    overwrite: Overwrite = False,
    settings: Settings,
    resources: Resources,
) -> None:
    """Train across the parties, then score and explain the held-out test rows."""
    config = _training(labels, target, party, files, overwrite, settings)
    if dry_run:  # it leaves --out free for the real run
        with tempfile.TemporaryDirectory(prefix="mivfl-") as temporary:
            _run(
                config.model_copy(update={"action": "dry-run"}), Path(temporary), engine, resources
            )
    elif out is None:
        raise MIVFLError("Name a new folder for the output with --out.")
    else:
        _run(config, out, engine, resources)


@app.command()
@with_file_flags
@with_settings
@with_resources
def compare(
    *,
    labels: LabelFile,
    target: Target,
    party: Parties,
    out: Out,
    files: FileFlags,
    engine: EngineFlag = "local",
    overwrite: Overwrite = False,
    settings: Settings,
    resources: Resources,
) -> None:
    """Train, and compare with each party alone and with pooled ISI and gradient boosting.

    The references pool the parties' data, so this is for simulations only.
    """
    from simulations.comparison.compare import compare, require_tables
    from simulations.summaries import summarise_comparison

    config = _training(labels, target, party, files, overwrite, settings)
    require_tables(config)
    with (
        terminal.progress_bars() as report,
        engines.running(config, out, engine, resources, report, folders.COMPARISON) as draft,
    ):
        compare(draft, config, resources, report)
    summarise_comparison(out)


@app.command()
@with_file_flags
@with_resources
def explain(
    run: Annotated[Path, typer.Argument(help="The folder that `train` wrote.")],
    party: Parties,
    out: Out,
    k: Annotated[
        int | None, typer.Option(help="Columns for each row. Default: as trained.")
    ] = None,
    ids: Annotated[
        Path | None, typer.Option(help="A file of the IDs to explain. Default: all common rows.")
    ] = None,
    toward: Annotated[
        str | None,
        typer.Option(
            metavar="CLASS", help="Give only reasons for this class, or for `higher` or `lower`."
        ),
    ] = None,
    labels: Annotated[
        Path | None, typer.Option(help="Later outcomes, to score the predictions against.")
    ] = None,
    target: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Their column. Default: as trained.")
    ] = None,
    alignment: Annotated[
        Alignment | None, typer.Option(help="How to find common IDs. Default: as trained.")
    ] = None,
    engine: EngineFlag = "local",
    overwrite: Overwrite = False,
    *,
    files: FileFlags,
    resources: Resources,
) -> None:
    """Predict and explain new rows with a saved model. It needs no labels.

    Files are read with the options of training, unless others are given.
    """
    from strategies.model import load_model

    model, parties = load_model(run), party_files(party)
    given = files.by_file([LABELS, *parties["parties"]])
    config = RunConfig(
        action="explain",
        model=run.absolute(),
        ids=ids and ids.absolute(),
        toward=toward,
        labels=labels and labels.absolute(),
        target=target,
        id=model.id_column or DEFAULT_ID,
        files={name: model.files.get(name, {}) | own for name, own in given.items()},
        overwrite=overwrite,
        settings=Settings(k=k, alignment=alignment),
        **parties,
    )
    _run(config, out, engine, resources)


@app.command()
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
    from mivfl_flwr.party.opening import open_data
    from mivfl_flwr.report.page import write_report
    from mivfl_flwr.results import Results
    from simulations.exhibiting import exhibits

    results, shown = Results.read(run), None
    if results.metrics["action"] == "dry-run":
        raise MIVFLError(f"{run} is from a dry run, which has no report.")
    if party:
        parties = party_files(party)
        trained, given = results.metrics["options"], files.by_file(parties["parties"])
        config = RunConfig(files={n: trained.get(n, {}) | own for n, own in given.items()})
        pairs = zip(parties["parties"], parties["data"], strict=True)
        shown = exhibits(results, {n: open_data(file, *config.for_file(n)) for n, file in pairs})
    write_report(results, run, shown)
    terminal.say(f"Wrote {run / 'report.html'}")


@app.command()
def show(run: RunFolder, id_: Annotated[str, typer.Argument(metavar="ID")]) -> None:
    """Print one row's prediction and reasons."""
    from simulations.summaries import show_row

    show_row(run, id_)


@app.command()
@with_resources
def reproduce(
    name: Annotated[
        str,
        typer.Argument(
            help="table2 to table5, mnist, imdb, departures, fate, privacy, lending, faithfulness, "
            "isi-table2 to isi-table4, or isi-figure2 to isi-figure4."
        ),
    ],
    out: Annotated[Path, typer.Option(help="The folder for results. Reuse it to resume.")],
    data: PublicData = Path("data"),
    quick: Quick = False,
    trials: Annotated[
        int | None, typer.Option(min=1, help="Seeds for each figure. Default: by data set.")
    ] = None,
    *,
    resources: Resources,
) -> None:
    """Measure a table or figure of the MI-VFL or ISI paper, beside what was published."""
    from simulations.experiments.lab import Lab
    from simulations.experiments.reproduce import reproduce

    reproduce(name, Lab(data.absolute(), out, quick, resources), trials)


@app.command()
def benchmark(
    name: Literal["rounds", "explain", "scale", "deployed"],
    out: Annotated[Path, typer.Option(help="The folder for results. Reuse it to resume.")] = Path(
        "runs/benchmarks"
    ),
    data: PublicData = Path("data"),
    quick: Quick = False,
) -> None:
    """Measure round trips, the speed of explaining, scale or a deployment, beside the peers."""
    from simulations.experiments.lab import Lab
    from simulations.experiments.reproduce import conduct

    lab = Lab(data.absolute(), out, quick)
    conduct(name, import_module(f"simulations.benchmarks.{name}").exhibits(lab), lab)


@app.command()
def init(folder: Annotated[Path, typer.Argument(help="A new folder.")]) -> None:
    """Write a small Flower app that depends on this package, for `flwr run`."""
    from simulations import scaffold

    scaffold.init(folder)
    terminal.say(f"Wrote a Flower app to {folder}. Its README.md says how to run it.")


@app.command()
@with_file_flags
def check(
    file: Annotated[Path, typer.Argument(help="A party's table.")],
    files: FileFlags,
    target: Annotated[str, typer.Option(metavar="COLUMN", help="The label's name, if known.")] = "",
    sketch_key: Annotated[Path | None, typer.Option(help="The key that the parties share.")] = None,
) -> None:
    """Say how a party's file is read, and what would leave under its policy. Nothing is sent."""
    from mivfl_flwr.party.disclosure import forecast
    from mivfl_flwr.party.keys import SharedKey
    from mivfl_flwr.party.opening import open_data
    from mivfl_flwr.party.policy import Policy

    (id_column, reading), path = files.for_one_file(), files.by_file(["file"])["file"].get("policy")
    policy, key = (
        Policy.read(Path(path)) if path else Policy(),
        sketch_key and SharedKey.read(sketch_key),
    )
    data = open_data(file, id_column or DEFAULT_ID, reading, policy)
    ids = data.ids()
    encoders, notes = data.fit_encoders(ids, target)
    notes += data.remarks(encoders, ids)
    features = data.features(encoders, ids, None)
    lines = [[feature.name, feature.read_as, f"{1 - feature.filled:.1%}"] for feature in features]
    title = f"{file} is usable: {len(ids):,} rows, {len(lines):,} features ({data.format})"
    terminal.show(title, ["column", "read as", "missing"], lines, left=2)
    leaving = forecast(policy, keyed=key is not None, opted_out=data.opted_out)
    terminal.show("What may leave", ["topic", "what"], [*map(list, leaving.items())], left=2)
    terminal.show_notes(notes)


@app.command()
def purge(
    folder: Annotated[
        Path, typer.Argument(help="A run's output, a folder of runs, or a party's state folder.")
    ],
    model: Annotated[
        str | None, typer.Option(metavar="ID", help="The model, unless the folder is one run's.")
    ] = None,
) -> None:
    """Remove, for good, what this side stores for a run."""
    from simulations.purging import purge

    for path in purge(folder, model):
        terminal.say(f"Removed {path}")


def _training(
    labels: Path,
    target: str,
    party: list[str],
    files: FileFlags,
    overwrite: bool,
    settings: Settings,
) -> RunConfig:
    parties = party_files(party)
    return RunConfig(
        labels=labels.absolute(),
        target=target,
        files=files.by_file([LABELS, *parties["parties"]]),
        overwrite=overwrite,
        settings=settings,
        **parties,
    )


def _run(config: RunConfig, out: Path, engine: engines.Engine, resources: Resources) -> None:
    from simulations.summaries import summarise

    if engine == "local" and resources != Resources():
        raise MIVFLError("--cpus, --gpus and --ray-address need --engine simulation.")
    with (
        terminal.progress_bars() as report,
        engines.running(config, out, engine, resources, report),
    ):
        pass
    summarise(out)


def _write_partition(
    folder: Path, labels: "pd.DataFrame", tables: "Sequence[pd.DataFrame]"
) -> list[Path]:
    from mivfl_flwr.tables.writing import write_csv

    write_csv(labels, folder / "labels.csv")
    files = [folder / f"party-{number}.csv" for number in range(1, len(tables) + 1)]
    for table, file in zip(tables, files, strict=True):
        write_csv(table, file)
    return files
