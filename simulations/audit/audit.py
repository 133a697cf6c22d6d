"""Train on the user's tables, and attack what each organisation received.

A floor is what the same attack achieves from what the attacker is entitled to know.
"""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np

from mivfl_flwr.config.run import RunConfig
from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.imports import imported
from mivfl_flwr.io.storage import write_atomically
from mivfl_flwr.local import side_by_side
from mivfl_flwr.party.responder import simulated_party
from mivfl_flwr.progress import OnProgress, Progress
from mivfl_flwr.server.jobs.dispatch import job_for
from mivfl_flwr.server.jobs.job import rewritten
from mivfl_flwr.server.jobs.training import Training
from simulations.audit.attacks import COORDINATOR, Attack, Organisations
from simulations.audit.inference import FOLDS, infer
from simulations.audit.recording import Files, Recorder, Recording, policy_of
from simulations.audit.sums import retrainings

RARE = 0.1  # of the rows, below which a class is reported by itself

Findings = dict[str, Any]


def audit(
    config: RunConfig, own: str | None, folder: Path, report: OnProgress, defence: str | None = None
) -> Findings:
    files = {p: (file, config.file(p)) for p, file in zip(config.parties, config.data, strict=True)}
    return audit_job(cast(Training, job_for(config)), files, own, folder, report, defence)


def audit_job(
    job: Training,
    files: Files,
    own: str | None,
    folder: Path,
    report: OnProgress,
    defence: str | None = None,
) -> Findings:
    """Write a run to `folder`, with audit.json.

    `own` is a party that the label holder runs. `defence` names a user's function that changes
    each request, as a strategy's `configure_request` would.
    """
    if own is not None and own not in files:
        raise MIVFLError(f"--own names {own!r}, which is not one of {[*files]}.")
    rewrite = imported(defence, "defence") if defence else None
    clients = {
        party: simulated_party(party, source, folder, options, policy=policy_of(options))
        for party, (source, options) in files.items()
    }
    with side_by_side(clients) as exchange:
        tap = Recorder(exchange)
        job.run(lambda sent: tap(rewritten(sent, rewrite, "defence") if rewrite else sent), report)
    run = Recording(files, job.labels, folder, job.state, tap)
    attacks = [*Organisations(run, own).attacks()]
    findings = [*_findings(attacks, report)]
    found = {
        "method": job.state.model.settings.method,
        "own": own,
        "defence": defence and defence.rpartition(":")[2],
        "known_share": 1 / FOLDS,
        "retrainings": retrainings(run),
        "findings": findings,
        "labels": _on_labels(run, findings),
        **_on_columns(findings, own or COORDINATOR),
    }
    write_atomically(folder / "audit.json", json.dumps(found, indent=2, allow_nan=False).encode())
    job.state.model.audit = {key: own for key, own in found.items() if key != "findings"}
    job.write(folder)
    return found


def _findings(attacks: Sequence[Attack], report: OnProgress) -> Iterator[Findings]:
    """Say who learns what about whom. An attacker can always fall back on its floor."""
    joined: dict[tuple[int, int], Any] = {}  # many secrets share their views

    def views(attack: Attack) -> Iterator[Any]:
        yield attack.floor
        for view in attack.views.values():
            if (key := (id(attack.floor), id(view))) not in joined:
                joined[key] = np.hstack([attack.floor, view])
            yield joined[key]

    scores = infer([(attack.secret, view) for attack in attacks for view in views(attack)])
    for done, attack in enumerate(attacks, 1):
        floor = next(scores)
        if attack.entitled is not None:
            floor = max(floor, attack.secret.likeness(attack.entitled))
        for step in attack.views:
            guessed = map(attack.secret.likeness, attack.guesses.get(step, ()))
            yield {
                "attacker": attack.attacker,
                "target": f"{attack.feature} at {attack.party}" if attack.party else "labels",
                "party": attack.party,
                "feature": attack.feature,
                "in_model": attack.used,
                "from": step,
                "measure": attack.secret.measure,
                "inferred": max(floor, next(scores), *guessed),
                "floor": floor,
            }
        report(Progress("Attacking", done, len(attacks)))


def _lead(finding: Findings) -> float:
    return float(finding["inferred"] - finding["floor"])


def _on_labels(run: Recording, findings: list[Findings]) -> Any:
    """Sum up the attacks on the labels by the one that is furthest over its floor."""
    if not (found := [finding for finding in findings if not finding["party"]]):
        return None
    worst, target = max(found, key=_lead), run.state.model.target
    summary = {key: worst[key] for key in ("measure", "floor")}
    summary |= {"recovered": worst["inferred"], "party": worst["attacker"], "rare_class": None}
    labels = run.labels.of(run.state.training.ids)[run.state.training.is_train]
    name, rows = min(
        ((c, int((labels == c).sum())) for c in target.classes),
        key=lambda pair: pair[1],
        default=("", len(labels)),
    )
    if rows < RARE * len(labels):
        about = [
            f for f in found if target.logits == 1 or f["feature"] == f"{target.name} = {name}"
        ]
        worst = max(about or found, key=_lead)
        summary["rare_class"] = {
            "name": name,
            "rows": rows,
            "recovered": worst["inferred"],
            "floor": worst["floor"],
        }
    return summary


def _on_columns(findings: list[Findings], label_holder: str) -> Findings:
    """Group the attacks by column: the label holder's, and the best of any other party's."""
    columns: dict[str, Findings] = {}
    between: dict[str, Findings] = {}
    for finding in (finding for finding in findings if finding["party"]):
        name = {key: finding[key] for key in ("party", "feature", "measure")}
        scores = {key: finding[key] for key in ("inferred", "floor")}
        if finding["attacker"] == label_holder:
            columns.setdefault(finding["target"], name)[finding["from"]] = scores
        elif _lead(finding) >= _lead(between.get(finding["target"], finding)):
            between[finding["target"]] = name | {"attacker": finding["attacker"]} | scores
    return {"columns": [*columns.values()], "between_parties": [*between.values()]}
