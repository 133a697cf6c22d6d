"""Turn recorded messages into what a side knows of each row: a matrix with NaN for nothing."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mivfl_flwr.crypto import masks, ranking
from mivfl_flwr.crypto.keys import Key
from mivfl_flwr.models import scorecard
from mivfl_flwr.party.learners.scorecard import under_masks
from mivfl_flwr.party.model import PartyModel
from mivfl_flwr.protocol import messages as m
from mivfl_flwr.server.rows import HeldRows
from mivfl_flwr.server.state import ExplainedRows, State
from simulations.audit.inference import Matrix
from simulations.audit.recording import Recorder

MOST_NUMBERS = 96  # for a row, of any one kind of message; the latest are kept


def result(logits: NDArray[Any], targets: NDArray[Any]) -> Matrix:
    """The agreed result of training, as the label holder has it: a prediction and a label."""
    return np.hstack([logits, targets], dtype=float)


def reasons(state: State) -> Matrix:
    """The agreed result of explaining: each slot's effect and rank, where it is a reason."""
    explained = state.explained
    table = np.full((2, len(explained.ids), len(state.model.leads())), np.nan)
    rows, ranks = np.nonzero(explained.given)
    table[:, rows, explained.slots[rows, ranks]] = explained.effects[rows, ranks], ranks
    return np.hstack([*table, np.abs(explained.effects[:, -1:])])


def sums_of_rounds(tap: Recorder, insider: PartyModel | None) -> list[Matrix]:
    """Return each round's masked sum (n, C), less the noisy logits that an insider knows."""
    sums = []
    for number, step in enumerate(tap.steps):
        request = next(iter(step.values()))[0]
        if not isinstance(request, m.ScorecardRound) or request.left < 0:
            continue
        terms = {party: reply.masked for party, (_, reply) in step.items()}
        if insider:
            nothing = np.zeros(terms[insider.party].shape, np.int64)
            terms[insider.party] = under_masks(insider, nothing, number, request.masking.binding)
        sums.append(masks.total(terms.values()) / scorecard.FIXED_POINT)
    return sums


def server_in_training(
    tap: Recorder, rows: HeldRows, party: str, insider: PartyModel | None
) -> Matrix:
    """What the server got from a party of its prepared rows, or from all in a masked sum."""
    sums = sums_of_rounds(tap, insider)
    outputs = [h for _, reply in tap.of(party, m.Train) for h in reply.outputs.values()]
    scores = [reply.scores for _, reply in tap.of(party, m.FitExplainer)]
    own = [
        _latest(part) for part in (outputs, scores, _batches(tap, rows.count(party), party)) if part
    ]
    return np.hstack([*sums, *(rows.spread(party, part, np.nan) for part in own)])


def server_in_explaining(tap: Recorder, rows: ExplainedRows, party: str, key: Key | None) -> Matrix:
    """What the server got from a party of the test rows. With the parties' `key` it reads sizes."""
    count, parts = rows.count(party), [np.empty((rows.count(party), 0))]
    for step in tap.steps:
        request, reply = step[party]
        if isinstance(request, m.GetSizes):
            parts += _sizes(step, rows, party, key)
        elif isinstance(request, m.GetOutputs | m.GetScores | m.GetEffects):
            arrays = [
                getattr(reply, name, None) for name in ("scores", "sizes", "totals", "judged")
            ]
            if isinstance(request, m.GetEffects) and reply.effects is not None:
                arrays.append(np.where(reply.effects == 0, np.nan, reply.effects))
            arrays += getattr(reply, "outputs", {}).values()
            parts += [_latest([a]) for a in arrays if a is not None and len(a) == count]
    return rows.spread(party, np.hstack(parts), np.nan)


def party_in_training(tap: Recorder, model: PartyModel, held: NDArray[np.bool_]) -> Matrix:
    """What a party was told of each of its prepared rows, or can work out from a joint logit."""
    party = model.party
    prepare, told = tap.prepare(party)[0], []

    def scattered(rows: Any, values: NDArray[Any]) -> Matrix:
        whole = np.full((len(prepare.ids), values[0].size if len(values) else 0), np.nan)
        whole[rows] = values.reshape(whole[rows].shape)
        return whole

    for sums in (*sums_of_rounds(tap, None)[-1:], *sums_of_rounds(tap, model)):
        told.append(scattered(prepare.training, sums[held][prepare.training]))
    for request, _ in tap.of(party, m.Train):
        if (part := request.predictors.get(m.ALL)) and part.feedback:
            arrays = [part.feedback.logits, part.feedback.jacobian, request.targets]
            arrays += [part.newton.logits] if part.newton else []
            told += [scattered(request.rows, a) for a in arrays if a.size]
    told += [asked.sensitivity for asked, _ in tap.of(party, m.FitExplainer)]
    gradients = np.full((len(prepare.ids), prepare.logits + prepare.embedding), np.nan)
    for batch, _ in tap.of(party, m.Propagate):
        if batch.backward and m.ALL in batch.backward.gradients:
            gradients[batch.backward.batch.rows] = batch.backward.gradients[m.ALL]
    return np.hstack([_latest(told), gradients]) if told else gradients


def own_logits(model: PartyModel, inputs: NDArray[Any]) -> Matrix:
    """A scorecard's party can take its own logit off a sum."""
    if "points" not in (weights := model.networks.get(m.ALL, {})):
        return np.empty((len(inputs), 0))
    points = scorecard.cell_points(model.bins, weights["points"], inputs)
    return np.asarray(scorecard.POINT * points.sum(1))


def _sizes(
    step: dict[str, tuple[Any, Any]], rows: ExplainedRows, party: str, key: Key | None
) -> Iterator[Matrix]:
    """Yield where a party's sizes rank among all, and how far they lie from the smallest."""
    request, reply = step[party]
    if key:
        yield ranking.reveal(key, request.ids, reply.sizes).astype(float)
    every = rows.at(party, np.hstack([rows.spread(p, r.sizes, 0) for p, (_, r) in step.items()]))
    least = np.where(every > 0, every, every.max(initial=0)).min(1, keepdims=True)
    gaps, span = (np.log1p((s - least).astype(float)) for s in (reply.sizes, every.max(1)[:, None]))
    yield np.hstack([(every[:, None] > reply.sizes[..., None]).sum(2), gaps - span, gaps])
    if request.flagged is None and rows.effects.shape[1] > 1:
        yield _extrapolated(reply.sizes, every, rows.at(party, abs(rows.effects)))


def _extrapolated(own: NDArray[Any], every: NDArray[Any], named: Matrix) -> Matrix:
    """Guess sizes by the line through the first and last reason, whose true sizes are named."""
    ranked = np.sort(every, 1)[:, ::-1]
    first, last = ranked[:, :1], ranked[:, [named.shape[1] - 1]]
    slope = (named[:, :1] - named[:, -1:]) / (first - last).clip(1)
    return np.asarray((named[:, -1:] + slope * (own - last).astype(np.int64)).clip(0))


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
