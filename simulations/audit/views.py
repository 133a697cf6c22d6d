"""Turn recorded messages into what a side knows of each attacked row, with NaN for nothing."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mivfl_flwr.crypto import masks
from mivfl_flwr.methods.scorecard import privacy
from mivfl_flwr.models import links
from mivfl_flwr.models.points import POINT
from mivfl_flwr.party.model import PartyModel
from mivfl_flwr.protocol import messages as m
from mivfl_flwr.server.rows import HeldRows
from simulations.audit.inference import Matrix
from simulations.audit.recording import Recorder, Recording

MOST_NUMBERS = 96  # for a row, of any one kind of message; the latest are kept


def own_columns(run: Recording, party: str) -> Matrix:
    """A party's floor: its own columns and, in a scorecard, its own points, for everyone."""
    rows, data = run.everyone, run.tables[party]
    values = [data.values(e, rows.ids_at(party)) for e in run.models[party].columns]  # type: ignore[attr-defined]
    columns = rows.spread(party, np.column_stack([np.zeros(rows.count(party)), *values]), np.nan)
    return np.hstack([columns, own_logits(run, party, rows)])


def own_logits(run: Recording, party: str, rows: HeldRows) -> Matrix:
    if (model := run.models[party]).keyring is None:
        return np.empty((len(rows.ids), 0))
    return np.asarray(POINT * model.terms().points(run.inputs(party, rows)).sum(1))


def result(run: Recording, own: str | None) -> Matrix:
    """The label holder's floor: the prediction, the k reasons, the label, and its own columns."""
    state, _, order = run.explained
    explained, logits = state.explained, state.explained.logits[m.ALL][order]
    reasons = np.full((len(explained.ids), len(state.model.leads())), np.nan)
    rows, ranks = np.nonzero(explained.given)
    reasons[rows, explained.slots[rows, ranks]] = explained.effects[rows, ranks]
    least = abs(explained.effects[:, -1:]) * explained.given[:, -1:]
    rest = logits[:, :1] - (explained.effects * explained.given).sum(1, keepdims=True)[order]
    known = [logits, reasons[order], least[order], rest, run.targets(run.sample.ids)]
    if own and run.models[own].keyring:
        known.append(logits - own_logits(run, own, run.sample))
    return np.hstack([*known, *([own_columns(run, own)[run.rows]] if own else [])])


def server_in_training(run: Recording, party: str, own: str | None) -> Matrix:
    """What the server got from a party, or from all in a masked sum."""
    tap, rows = run.tap, run.state.training
    outputs = [h for _, reply in tap.of(party, m.Train) for h in reply.outputs.values()]
    scores = [reply.scores for _, reply in tap.of(party, m.FitExplainer)]
    parts = (_latest(p) for p in (outputs, scores, _batches(tap, rows.count(party), party)) if p)
    sums = sums_of_rounds(tap, run.models[own] if own else None, rows)
    return np.hstack([*sums, *(rows.spread(party, part, np.nan) for part in parts)])[run.rows]


def sums_of_rounds(tap: Recorder, insider: PartyModel | None, rows: HeldRows) -> list[Matrix]:
    """Return each round's sum (n, C), less the noisy logits that an insider knows."""
    sums = []
    for step in tap.steps:
        request = next(iter(step.values()))[0]
        if not isinstance(request, m.ScorecardRound):
            continue
        terms = {party: reply.masked for party, (_, reply) in step.items()}
        if insider:
            nothing, pairs = np.zeros(terms[insider.party].shape, np.int64), insider.keys.pair_keys
            terms[insider.party] = masks.mask(nothing, insider.party, pairs, request.masking.nonce)
        order = np.arange(len(rows.ids))
        for party, (asked, _) in step.items() if request.masking.places is not None else ():
            order[rows.held[party]] = asked.masking.places
        unit = POINT if request.last and not request.first else 1 / privacy.FIXED_POINT
        sums.append(unit * masks.total(terms.values())[order])
    return sums


def server_in_explaining(run: Recording, party: str) -> Matrix:
    """What the server got from a party as the rows were explained."""
    state, tap, order = run.explained
    rows, parts = state.explained, []
    for reply in (step[party][1] for step in tap.steps):
        if isinstance(reply, m.Points):
            width = len(state.model.positions(party))
            parts += [_by_slot(own, width) for own in (reply.reasons, reply.adverse) if own]
        elif isinstance(reply, m.Outputs | m.Scores | m.Effects):
            parts += _by_row(reply, rows.count(party))
    seen = np.hstack([np.empty((rows.count(party), 0)), *parts])
    return rows.spread(party, seen, np.nan)[order]


def party_told(run: Recording, party: str) -> Matrix:
    """What a party was told of single rows, in training and as they were explained."""
    tap, training = run.tap, run.state.training
    count, told = training.count(party), []

    def scattered(rows: Any, values: NDArray[Any]) -> Matrix:
        whole = np.full((count, values[0].size if len(values) else 0), np.nan)
        whole[rows] = values.reshape(whole[rows].shape)
        return whole

    for request, _ in tap.of(party, m.Train):
        if (part := request.predictors.get(m.ALL)) and part.feedback:
            arrays = [part.feedback.logits, part.feedback.jacobian, request.targets]
            arrays += [part.newton.logits] if part.newton else []
            told += [scattered(request.rows, a) for a in arrays if a.size]
    told += [asked.sensitivity for asked, _ in tap.of(party, m.FitExplainer)]
    gradients = np.full((count, run.state.model.width), np.nan)
    for batch, _ in tap.of(party, m.Propagate):
        if batch.backward and m.ALL in batch.backward.gradients:
            gradients[batch.backward.batch.rows] = batch.backward.gradients[m.ALL]
    taught = training.spread(party, _latest([*told, gradients]), np.nan)[run.rows]
    state, tap, order = run.explained
    ids, asked = state.explained.ids_at(party), [step[party][0] for step in tap.steps]
    later = [part for request in asked for part in _by_row(request, len(ids))]
    later += [np.isin(ids, r.ids)[:, None] * 1.0 for r in asked if isinstance(r, m.GetShortfalls)]
    return np.hstack([taught, *(state.explained.spread(party, p, np.nan)[order] for p in later)])


def label_guesses(run: Recording, party: str) -> list[Matrix]:
    """A party's guesses at the attacked rows' targets (n, C), under `fast` or `paper`."""
    model, training = run.state.model, run.state.training
    task, epsilon = model.target.task, model.settings.label_epsilon
    told, prior, gradients = np.zeros((3, training.count(party), model.target.logits))
    for request, _ in run.tap.of(party, m.Train):
        told[request.rows] = request.targets
        if (part := request.predictors.get(m.ALL)) and part.feedback:
            prior[request.rows] = part.feedback.logits
    for batch, _ in run.tap.of(party, m.Propagate):
        if batch.backward and m.ALL in batch.backward.gradients:
            rows, own = batch.backward.batch.rows, batch.backward.gradients[m.ALL]
            gradients[rows] = np.where(gradients[rows], gradients[rows], own[:, : told.shape[1]])
    found = [told, -gradients]  # a gradient is the prediction less the label
    if isinstance(epsilon, float) and task != "regression":
        lean = 2 * (told > 0.5) - 1 if task == "binary" else told > 0.5
        found.append(links.expectation(task, prior + epsilon * lean))
    return [training.spread(party, guess)[run.rows] for guess in found if np.ptp(guess)]


def _by_row(message: Any, count: int) -> Iterable[Matrix]:
    """Yield whichever of a message's arrays have a line for each row."""
    fields = [value for _, value in message] + [*getattr(message, "outputs", {}).values()]
    return (_latest([a]) for a in fields if isinstance(a, np.ndarray) and len(a) == count)


def _by_slot(reasons: m.Reasons, slots: int) -> Matrix:
    table = np.full((len(reasons.slots), slots, reasons.points.shape[2]), np.nan)
    rows, ranks = np.nonzero(reasons.slots >= 0)
    table[rows, reasons.slots[rows, ranks]] = reasons.points[rows, ranks]
    return _latest([table, reasons.points.sum(1)])


def _batches(tap: Recorder, count: int, party: str) -> list[Matrix]:
    """Return the last outputs and slopes that the paper method's batches gave of each row."""
    seen: dict[tuple[str, str], Matrix] = {}
    for request, reply in tap.of(party, m.Propagate):
        for kind in ("outputs", "slopes"):
            for name, values in getattr(reply, kind).items():
                flat = values.reshape(len(values), -1)
                whole = seen.setdefault((kind, name), np.full((count, flat.shape[1]), np.nan))
                whole[request.batch.rows] = flat
    return [seen[key] for key in sorted(seen)]


def _latest(arrays: list[NDArray[Any]]) -> Matrix:
    flat = [array.reshape(len(array), -1) for array in arrays[-MOST_NUMBERS:]]
    whole = np.hstack(flat)
    return np.asarray(whole if len(arrays) == 1 else whole[:, -MOST_NUMBERS:], float)
