"""The commands that train and explain."""

import tempfile
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from mivfl.cli.options import (
    EngineFlag,
    FileFlags,
    LabelFile,
    Out,
    Overwrite,
    Parties,
    Target,
    party_files,
    with_file_flags,
    with_resources,
    with_settings,
)
from mivfl_flwr.config.files import LABELS
from mivfl_flwr.config.locations import absolute
from mivfl_flwr.config.run import RunConfig
from mivfl_flwr.config.settings import DEFAULT_ID, Alignment, Settings, as_list
from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.io import folders
from mivfl_flwr.report import terminal
from simulations import engines
from simulations.engines.resources import Resources

Cutoff = Annotated[
    float | None, typer.Option(help="Flag rows from this probability. Default: as trained.")
]
CutoffShare = Annotated[
    float | None, typer.Option(help="Or flag as many as this share of the validation rows.")
]
Costs = Annotated[
    str | None, typer.Option(metavar="MISS,FALSE_ALARM", help="Or flag at the least cost.")
]
Strict = Annotated[
    bool | None,
    typer.Option(
        "--strict/--no-strict",
        help="Stop also at a shifted column, or not even at a broken one.",
    ),
]
Ids = Annotated[
    Path | None, typer.Option(help="A file of the IDs to score. Default: all common rows.")
]
Trained = Annotated[Path, typer.Argument(help="The folder that `train` wrote.")]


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
    from mivfl_flwr.report.summary import summarise_comparison
    from simulations.comparison.compare import compare, require_tables

    config = _training(labels, target, party, files, overwrite, settings)
    require_tables(config)
    with (
        terminal.progress_bars() as report,
        engines.running(config, out, engine, resources, report, folders.COMPARISON) as draft,
    ):
        compare(draft, config, resources, report)
    summarise_comparison(out)


@with_file_flags
@with_settings
@with_resources
def worth(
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
    """Train with and without each party, and say what each adds on the test rows."""
    config = _training(labels, target, party, files, overwrite, settings)
    _run(config.model_copy(update={"action": "worth"}), out, engine, resources)


@with_file_flags
@with_settings
def audit(
    *,
    labels: LabelFile,
    target: Target,
    party: Parties,
    out: Out,
    own: Annotated[
        str | None, typer.Option(metavar="NAME", help="A party that the label holder runs itself.")
    ] = None,
    defence: Annotated[
        str | None,
        typer.Option(metavar="FILE.py:NAME", help="Your function that changes what parties get."),
    ] = None,
    files: FileFlags,
    engine: Annotated[
        Literal["local"], typer.Option(help="Every engine sends the same.")
    ] = "local",
    overwrite: Overwrite = False,
    settings: Settings,
) -> None:
    """Train, record what each side receives, and measure what it could infer from that.

    The auditor sees every party's file, so this is for simulations only.
    """
    from mivfl_flwr.report.summary import summarise
    from simulations.audit.audit import audit

    config = _training(labels, target, party, files, overwrite, settings)
    with (
        terminal.progress_bars() as report,
        folders.drafted(out, folders.RUN, overwrite=overwrite) as draft,
    ):
        audit(config, own, draft, report, defence)
    summarise(out)


@with_file_flags
@with_resources
def explain(
    run: Trained,
    party: Parties,
    out: Out,
    k: Annotated[
        int | None, typer.Option(help="Columns for each row. Default: as trained.")
    ] = None,
    ids: Ids = None,
    toward: Annotated[
        str | None,
        typer.Option(
            metavar="CLASS", help="Give only reasons for this class, or for `higher` or `lower`."
        ),
    ] = None,
    labels: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="Later outcomes, to score the predictions against."),
    ] = None,
    target: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Their column. Default: as trained.")
    ] = None,
    alignment: Annotated[
        Alignment | None, typer.Option(help="How to find common IDs. Default: as trained.")
    ] = None,
    cutoff: Cutoff = None,
    cutoff_share: CutoffShare = None,
    costs: Costs = None,
    score: Annotated[
        str | None, typer.Option(metavar="POINTS,ODDS,DOUBLE", help="Add a scaled score.")
    ] = None,
    protected: Annotated[
        list[str] | None,
        typer.Option(help="Columns of --labels for fairness. Default: as trained."),
    ] = None,
    weights: Annotated[
        str | None, typer.Option(help="A column of --labels with weights. Default: as trained.")
    ] = None,
    strict: Strict = None,
    engine: EngineFlag = "local",
    overwrite: Overwrite = False,
    *,
    files: FileFlags,
    resources: Resources,
) -> None:
    """Predict and explain new rows with a saved model. It needs no labels.

    Files are read with the options of training, unless others are given.
    """
    settings = Settings(
        k=k,
        alignment=alignment,
        strict=strict,
        cutoff=cutoff,
        cutoff_share=cutoff_share,
        costs=costs or (),
        score=score or (),
        weights=weights,
        protected=[name for names in protected or () for name in as_list(names)],
    )
    later = {"toward": toward, "labels": absolute(labels) if labels else None, "target": target}
    config = _scoring(
        run, party, ids, files, action="explain", overwrite=overwrite, settings=settings, **later
    )
    _run(config, out, engine, resources)


@with_file_flags
@with_resources
def what_if(
    run: Trained,
    party: Parties,
    out: Out,
    ids: Ids = None,
    cutoff: Cutoff = None,
    cutoff_share: CutoffShare = None,
    costs: Costs = None,
    strict: Strict = None,
    engine: EngineFlag = "local",
    overwrite: Overwrite = False,
    *,
    files: FileFlags,
    resources: Resources,
) -> None:
    """Give each flagged row the smallest change that passes, in one or two changeable columns."""
    settings = Settings(strict=strict, cutoff=cutoff, cutoff_share=cutoff_share, costs=costs or ())
    config = _scoring(
        run, party, ids, files, action="what-if", overwrite=overwrite, settings=settings
    )
    _run(config, out, engine, resources)


def _scoring(
    run: Path, party: list[str], ids: Path | None, files: FileFlags, **more: Any
) -> RunConfig:
    from mivfl_flwr.server.model import load_model

    model, parties = load_model(run), party_files(party)
    given = files.by_file([LABELS, *parties["parties"]])
    return RunConfig(
        model=run.absolute(),
        ids=ids and ids.absolute(),
        id=model.id_column or DEFAULT_ID,
        files={name: model.files.get(name, {}) | own for name, own in given.items()},
        **parties,
        **more,
    )


def _training(
    labels: str,
    target: str,
    party: list[str],
    files: FileFlags,
    overwrite: bool,
    settings: Settings,
) -> RunConfig:
    parties = party_files(party)
    return RunConfig(
        labels=absolute(labels),
        target=target,
        files=files.by_file([LABELS, *parties["parties"]]),
        overwrite=overwrite,
        settings=settings,
        **parties,
    )


def _run(config: RunConfig, out: Path, engine: engines.Engine, resources: Resources) -> None:
    from mivfl_flwr.report.summary import summarise
    from mivfl_flwr.report.worth import summarise_changes, summarise_worth

    if engine == "local" and resources != Resources():
        raise MIVFLError("--cpus, --gpus and --ray-address need --engine simulation.")
    with (
        terminal.progress_bars() as report,
        engines.running(config, out, engine, resources, report),
    ):
        pass
    {"worth": summarise_worth, "what-if": summarise_changes}.get(config.action, summarise)(out)
