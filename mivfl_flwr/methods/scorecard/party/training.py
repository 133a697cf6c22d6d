"""A party's steps of training. It learns from noisy sums, and its logits leave under masks."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from mivfl_flwr.crypto import masks, padded_sums
from mivfl_flwr.crypto.keys import Key, digest
from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.methods.scorecard import card, queries
from mivfl_flwr.methods.scorecard.party import leaks, reasons
from mivfl_flwr.methods.scorecard.party.reasons import cell_points, unmuted
from mivfl_flwr.methods.scorecard.queries import Queries
from mivfl_flwr.models import additive, links
from mivfl_flwr.models.points import Points, to_points
from mivfl_flwr.party.model import PartyModel
from mivfl_flwr.party.state import PreparedRows, Snapshot
from mivfl_flwr.protocol import messages as m

DAMAGED = 1000  # times the rows and the noise: a sum so large has had the wrong mask taken off


def start(model: PartyModel) -> None:
    if model.keyring is None:
        raise MIVFLError("It was asked to train before the parties had agreed on keys.")
    for bins in model.bins:
        bins.mix = queries.mix(bins)


def announce(model: PartyModel, rows: PreparedRows, reply: m.Prepared) -> None:
    """The server keeps its noise for as long as the digest stays, so it covers all of A."""
    factors = Queries(model.bins, rows.inputs[rows.training]).factors
    arrays = (array for f in factors for array in (f.data, f.indices, f.indptr))
    reply.digest = model.keys.own_key.derive("queries", digest(*arrays)).secret.hex()
    reply.sums = factors[1].shape[1]


def train(instruction: m.Instruction, snapshot: Snapshot, rows: PreparedRows) -> m.Reply:
    model, request = snapshot.best, instruction.request
    for notice in instruction.notices:
        if isinstance(notice, m.Mute):
            model.muted = notice.features
    asked = Queries(model.bins, unmuted(model, rows.inputs[rows.training]))
    match request:
        case m.SumPads():
            return _sum_pads(request, model, asked)
        case m.ScorecardRound():
            return _step(request, snapshot, asked, rows.inputs)
    raise MIVFLError(f"Its method has no step {request.kind!r}.")


def _sum_pads(request: m.SumPads, model: PartyModel, asked: Queries) -> m.PadSums:
    receipt = digest(request.public_key, request.pads)
    try:
        products = padded_sums.multiply(
            request.public_key, request.pads, asked.factors, model.logits, _mask(model, receipt)
        )
    except ValueError as error:
        raise MIVFLError(f"The encrypted pads cannot be used: {error}.") from None
    return m.PadSums(products=products, receipt=receipt)


def noisy_sums(request: m.ScorecardRound, model: PartyModel, asked: Queries) -> NDArray[Any]:
    """Return all that a step tells the party of the labels: Aᵀ(y - p) plus noise, (Q, C)."""
    rows, sums = asked.matrix.shape[0], asked.factors[1].shape[1]
    for array, length in ((request.padded, rows), (request.offsets, sums)):
        if array.dtype != np.uint64 or array.shape != (length, model.logits):
            raise MIVFLError("Its sums of the labels came back in the wrong shape.")
    mask = _mask(model, request.receipt)
    whole = padded_sums.noisy_sums(
        asked.factors, request.padded, request.offsets, mask, request.number
    )
    if abs(whole).max() > DAMAGED * (rows**0.5 + request.noise) * queries.SCALE:
        raise MIVFLError("Its sums of the labels came back damaged.")
    return np.asarray(whole / queries.SCALE)


def _step(
    request: m.ScorecardRound, snapshot: Snapshot, asked: Queries, inputs: NDArray[Any]
) -> m.MaskedLogits:
    """Take a Newton step, with the party's own logit standing in for the joint one."""
    model, basis, task = snapshot.best, asked.basis, request.task
    before = snapshot.additive or basis.start(model.logits)
    logits = asked.matrix @ basis.weights(before.coefficients)
    logits += links.intercept(task, logits, request.mean)
    expected = links.expectation(task, logits)
    ratio = request.curvature.sum() / links.curvatures(task, expected).mean(0).sum()
    residuals, noise = asked.by_bin(noisy_sums(request, model, asked)), asked.noise(request.noise)
    sums, parties = residuals + ratio * (asked.matrix.T @ expected), len(model.keys.pairs) + 1
    problem = additive.Problem(
        asked.matrix, sums, task, parties, request.dispersion / ratio, noise, ratio
    )
    snapshot.additive = additive.step(basis, before, problem, logits, last=request.last)
    weights = basis.weights(snapshot.additive.coefficients)
    model.networks[m.ALL] = {"points": to_points(weights)}
    if request.last:
        whole = reasons.placed(cell_points(model, inputs).sum(1), request.masking)
    else:
        whole = _with_noise(model, request, basis.matrix(unmuted(model, inputs)) @ weights)
    masked = masks.mask(whole, model.party, model.keys.pair_keys, request.masking.nonce)
    notes = leaks.notes(model, asked, residuals, request)
    return m.MaskedLogits(masked=masked, notes=notes)


def _mask(model: PartyModel, receipt: str) -> Key:
    """Under one mask, the sums of two sets of pads would give rows away by their difference."""
    return model.keys.own_key.derive("pad sums", model.model, model.muted, receipt)


def _with_noise(model: PartyModel, request: m.ScorecardRound, logits: NDArray[Any]) -> Points:
    """Return noisy logits in fixed point. For rows that the party lacks they are noise alone.

    The logits decide their noise, so a run that is repeated cannot average it away.
    """
    whole, parties = reasons.placed(logits, request.masking), len(model.keys.pairs) + 1
    key = model.keys.own_key.derive(
        "logits", request.number, parties, digest(whole.astype(np.float32))
    )
    noisy = whole + card.noise_share(parties) * key.normal(*whole.shape)
    return np.asarray(np.rint(noisy * card.FIXED_POINT), np.int64)
