"""`mivfl demo`: a whole run on data that needs no download, whose files stay in its folder."""

import json
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from mivfl_flwr import Settings
from mivfl_flwr.config.run import RunConfig
from mivfl_flwr.io import folders
from mivfl_flwr.io.partition import DEMO_SETTINGS, DEMO_TARGET, demo_tables
from mivfl_flwr.io.results import Results
from mivfl_flwr.io.tables.writing import write_csv
from mivfl_flwr.report import terminal
from mivfl_flwr.report.page import write_report
from mivfl_flwr.report.summary import summarise
from mivfl_flwr.server.model import load_model
from simulations import engines
from simulations.datasets import lending
from simulations.engines.resources import Resources

LENDING = Settings(k=4, cutoff_share=0.2, protected=("sex",), as_of=lending.AS_OF)


def cancer(out: Path, engine: engines.Engine, overwrite: bool) -> None:
    labels, tables = demo_tables(3)
    files = {f"party-{number}": table for number, table in enumerate(tables, 1)}
    config = RunConfig(
        target=DEMO_TARGET,
        parties=[*files],
        data=[f"{party}.csv" for party in files],
        overwrite=overwrite,
        settings=Settings(**DEMO_SETTINGS),
    )
    _run(config, files | {"labels": labels}, out, engine)
    terminal.say(f"The parties' files are in {out / folders.DEMO_DATA}")
    summarise(out)


def loans(out: Path, engine: engines.Engine, overwrite: bool) -> None:
    made_up = lending.applicants()
    terminal.say(f"A bank, a telco and a credit bureau know {lending.PAST:,} made-up applicants.")
    options: dict[str, dict[str, Any]] = {party: {**own} for party, own in lending.OPTIONS.items()}
    options["bureau"] |= lending.LOAN_OPTIONS
    config = RunConfig(
        target=lending.TARGET,
        parties=[*options],
        data=["bank.csv", "telco.csv", "bureau-loans.csv"],
        files=options,
        overwrite=overwrite,
        settings=LENDING,
    )
    _run(config, made_up.files, out, engine)
    results = Results.read(out)
    assert results.notices is not None
    _show_notice(results.notices)
    flagged = results.predictions["id"][results.predictions["flagged"]]
    found, planted = made_up.found(results.notices, flagged)
    terminal.say(
        f"\nThe notices cite {found:,} of the {planted:,} reasons that were planted in the "
        f"{len(flagged):,} declined test applicants ({100 * found // planted}%).\n"
        f"The made-up files are in {out / folders.DEMO_DATA}. See docs/tutorial.md."
    )
    summarise(out)


def _run(
    config: RunConfig, files: Mapping[str, pd.DataFrame], out: Path, engine: engines.Engine
) -> None:
    with tempfile.TemporaryDirectory(prefix="mivfl-") as temporary:
        data = Path(temporary)
        for name, table in files.items():
            write_csv(table, data / f"{name}.csv")
        for party, options in config.files.items():
            options["reasons"] = str(data / f"{party}-reasons.csv")
        paths = {"labels": data / "labels.csv", "data": [data / name for name in config.data]}
        with (
            terminal.progress_bars() as report,
            engines.running(
                config.model_copy(update=paths), out, engine, Resources(), report, folders.DEMO
            ) as draft,
        ):
            shutil.copytree(data, draft / folders.DEMO_DATA)
            if config.files:
                _point_to(out.resolve() / folders.DEMO_DATA, draft)


def _point_to(data: Path, run: Path) -> None:
    """Have the run name its files of reasons where they will stay."""
    model, metrics = load_model(run), json.loads((run / "metrics.json").read_text())
    for party in model.parties:
        for options in (model.files[party], metrics["options"][party]):
            options["reasons"] = str(data / f"{party}-reasons.csv")
    model.save(folders.server_model(run))
    (run / "metrics.json").write_text(json.dumps(metrics, indent=2) + "\n")
    write_report(Results.read(run), run)


def _show_notice(notices: pd.DataFrame) -> None:
    """Show the first notice among those that draw on the most parties."""
    id_ = notices.groupby("id", sort=False)["party"].nunique().idxmax()
    lines = notices.loc[notices["id"] == id_, ["code", "text", "party"]].to_numpy().tolist()
    terminal.show(
        f"The notice for {id_}, who is declined", ["code", "reason", "from"], lines, left=3
    )
