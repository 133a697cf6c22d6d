"""A party's side of training: each function moves a snapshot on by one step."""

from collections.abc import Iterable
from typing import Any

import torch
from numpy.typing import NDArray

from mivfl_flwr import messages as m
from mivfl_flwr.maths import bulk, gains, objectives
from mivfl_flwr.maths.language import TextPredictor
from mivfl_flwr.maths.rows import Rows
from mivfl_flwr.maths.tensors import aside, weights_of
from mivfl_flwr.party import explaining, leaks
from mivfl_flwr.party.model import PreparedRows, Snapshot
from mivfl_flwr.party.workbench import Workbench


def heed(notices: Iterable[m.Notice], snapshot: Snapshot, bench: Workbench) -> None:
    """Apply the server's notices."""
    for notice in notices:
        match notice:
            case m.Mute(features=features):
                snapshot.best.muted = features
            case m.Build(network=name, source=None):
                with aside(name == m.JUDGE):
                    snapshot.latest[name] = weights_of(bench.network(name))
            case m.Build(network=name, source=str(source)):
                snapshot.latest[name] = snapshot.best.networks[source]
            case m.Keep(network=name):
                snapshot.best.networks[name] = snapshot.latest[name]
            case m.Drop(network=name):
                del snapshot.best.networks[name], snapshot.latest[name]


def bulk_round(
    request: m.Train, snapshot: Snapshot, bench: Workbench, prepared: PreparedRows
) -> m.Outputs:
    """Train each named predictor on its feedback, and report its new outputs."""
    rows, reply = bench.rows(prepared.inputs), m.Outputs(outputs={})
    if m.ALL in request.drills and m.ALL not in snapshot.best.networks:  # the first round
        reply.notes = leaks.remarks(bench.model, prepared.inputs, request.rows, request.targets)
    for name, drill in request.drills.items():
        predictor = bench.network(name, snapshot.latest[name])
        if (feedback := drill.feedback) and len(request.rows):
            batch = _masked(rows[torch.tensor(request.rows)], feedback.mask)
            targets, logits = bench.tensor(request.targets), bench.tensor(feedback.logits)
            if isinstance(predictor, TextPredictor) and (predictor.salience == 1).all():
                predictor.study(rows[torch.tensor(request.rows)], targets)
            bulk.fit_party(
                predictor,
                batch,
                task=request.task,
                targets=targets,
                logits=logits,
                weight=bench.tensor(feedback.weight),
                jacobian=bench.tensor(feedback.jacobian),
                parties=request.parties,
                steps=feedback.steps,
                rate=feedback.rate,
            )
            if drill.contrasted:
                # A numeric feature's first input is its standardised value.
                inputs = torch.searchsorted(rows.groups, torch.tensor(drill.contrasted))
                residuals = targets - objectives.expectation(request.task, logits)
                reply.pulls[name] = (batch.visible()[:, inputs].T @ residuals / len(batch)).numpy(
                    force=True
                )
                if drill.nudges is not None:
                    weights = predictor.get_buffer("contrast")
                    weights[inputs, : logits.shape[1]] += bench.tensor(drill.nudges)
            snapshot.latest[name] = weights_of(predictor)
        reply.outputs[name] = _masked(rows, drill.mask).outputs(predictor).numpy(force=True)
    if request.probe:
        judge = bench.network(m.JUDGE, snapshot.latest[m.JUDGE])
        reply.probed = explaining.probed(request.probe, judge, rows)
    return reply


def fit_explainer(
    request: m.FitExplainer, snapshot: Snapshot, bench: Workbench, prepared: PreparedRows
) -> m.Scores:
    """Fit the explainer on the training rows, and score all prepared rows."""
    rows, training = bench.rows(prepared.inputs), torch.tensor(prepared.training)
    sensitivity = bench.tensor(request.sensitivity)
    if bench.model.method == "fast" and not bench.reads_words:
        predictor = bench.kept(m.ALL)
        if hasattr(predictor, "contrast"):
            # Redrawing one half of a difference would overstate it. The server adds its gain.
            predictor.get_buffer("contrast").zero_()
        explainer = gains.fit_explainer(
            predictor, rows[training], sensitivity[training], bench.background()
        )
        snapshot.best.networks[m.EXPLAINER] = weights_of(explainer)
    scores = bench.scores(rows, sensitivity)
    return m.Scores(scores=scores.numpy(force=True), totals=scores.sum(1).numpy(force=True))


def _masked(rows: Rows, mask: NDArray[Any] | None) -> Rows:
    return rows if mask is None else rows.showing(torch.tensor(mask))
