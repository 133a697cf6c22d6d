"""Train on the user's tables, and attack what each side received.

A floor is what the same attack achieves from the agreed result alone.
"""

import json
from pathlib import Path

from mivfl_flwr.config.run import RunConfig
from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.imports import imported
from mivfl_flwr.io.storage import write_atomically
from mivfl_flwr.local import side_by_side
from mivfl_flwr.party.client import simulated_party
from mivfl_flwr.progress import OnProgress, Progress
from mivfl_flwr.server.dispatch import job_for
from mivfl_flwr.server.job import rewritten
from simulations.audit.attacks import Attacks, Findings
from simulations.audit.inference import FOLDS
from simulations.audit.recording import Recorder


def audit(
    config: RunConfig, own: str | None, folder: Path, report: OnProgress, defence: str | None = None
) -> Findings:
    """Write a run to `folder`, with audit.json.

    `own` is a party that the label holder runs. `defence` names a user's function that changes
    each request, as a strategy's `configure_request` would.
    """
    if own is not None and own not in config.parties:
        raise MIVFLError(f"--own names {own!r}, which is not one of {config.parties}.")
    rewrite = imported(defence, "defence") if defence else None
    job, files = job_for(config), dict(zip(config.parties, config.data, strict=True))
    clients = {p: simulated_party(p, file, folder, config.file(p)) for p, file in files.items()}
    with side_by_side(clients) as exchange:
        tap = Recorder(exchange)
        job.run(lambda sent: tap(rewritten(sent, rewrite, "defence") if rewrite else sent), report)
    attacks = Attacks(config, folder, job.state, tap, own)
    targets = [
        (party, i) for party in attacks.others for i in range(len(attacks.models[party].columns))
    ]
    columns, between = [], []
    for done, (party, feature) in enumerate(targets, 1):
        columns.append(attacks.by_server(party, feature))
        between += attacks.by_parties(party, feature)
        report(Progress("Attacking the columns", done, len(targets)))
    findings = {
        "method": config.settings.method,
        "own": own,
        "defence": defence and defence.rpartition(":")[2],
        "labels": attacks.on_labels(),
        "columns": columns,
        "between_parties": between,
        "known_share": 1 / FOLDS,
    }
    write_atomically(
        folder / "audit.json", json.dumps(findings, indent=2, allow_nan=False).encode()
    )
    job.write(folder)
    return findings
