"""The commands `worth`, `audit`, `shapes` and `versus`, as Python calls."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from mivfl import notebooks
from mivfl.api import Model, run_job, scratch_folder, training
from mivfl_flwr.io import folders
from mivfl_flwr.io.sources import Source
from mivfl_flwr.party import shapes as own_share
from mivfl_flwr.party.sql import scorecard_sql
from mivfl_flwr.report.shapes import write_shapes
from mivfl_flwr.report.versus import write_versus
from mivfl_flwr.server.evaluation.versus import FinishedRun, compare
from mivfl_flwr.server.jobs.training import Training
from mivfl_flwr.server.jobs.worth import Worth

Run = Model | str | Path


def worth(
    labels: Source, target: str, parties: Mapping[str, Source], **options: Any
) -> dict[str, Any]:
    """Train with and without each party, and return `worth.json`. The keywords are `train`'s."""
    job = training(Worth, labels, target, parties, **options)
    with scratch_folder() as folder, notebooks.progress() as report:
        return run_job(job, parties, folder, report=report).metrics


def audit(
    labels: Source,
    target: str,
    parties: Mapping[str, Source],
    *,
    own: str | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Train, attack what each side received, and return `audit.json`. The keywords are `train`'s.

    `own` is a party that the label holder runs itself.
    """
    from simulations.audit.audit import audit_job  # it imports scikit-learn

    job = training(Training, labels, target, parties, **options)
    files = {
        str(party): (table, job.state.model.file(str(party))) for party, table in parties.items()
    }
    with scratch_folder() as folder, notebooks.progress() as report:
        return audit_job(job, files, own, folder, report or (lambda _: None))


def shapes(
    run: Run,
    party: str,
    *,
    out: str | Path | None = None,
    model: str | None = None,
    network: str | None = None,
    overwrite: bool = False,
) -> pd.DataFrame:
    """Return a line for each band of a party's columns, and write its page and files to `out`.

    `run` may also be the party's state folder, in which `model` chooses among several.
    """
    share = own_share.find_model(_folder(run), party, model)
    table = own_share.shapes(share, network)
    if out is not None:
        pairs = own_share.pairs(share) if share.pairs else None
        with folders.drafted(Path(out), folders.SHAPES, overwrite=overwrite) as draft:
            write_shapes(table, pairs, draft, party=party, model=share.model, outcome=share.outcome)
            if "points" in table:
                (draft / "scorecard.sql").write_text(scorecard_sql(share), "utf-8")
    return table


def versus(
    first: Run,
    second: Run,
    labels: Source | None = None,
    *,
    out: str | Path | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Compare two runs on the rows that they share. Return `versus.json`, and write to `out`."""
    runs = [FinishedRun.read(_folder(run)) for run in (first, second)]
    found, changes = compare(runs[0], runs[1], labels)
    if out is not None:
        with folders.drafted(Path(out), folders.VERSUS, overwrite=overwrite) as draft:
            write_versus(found, changes, [run.results.metrics for run in runs], draft)
    return found


def _folder(run: Run) -> Path:
    return run._folder if isinstance(run, Model) else Path(run)
