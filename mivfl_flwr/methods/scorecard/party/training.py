"""A party's steps of training. It learns from noisy sums, and its logits leave under masks."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from mivfl_flwr.crypto import masks, padded_sums
from mivfl_flwr.crypto.keys import Key, digest
from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.methods.scorecard import privacy, queries
from mivfl_flwr.methods.scorecard.party import leaks, planning, reasons
from mivfl_flwr.methods.scorecard.party.reasons import unmuted
from mivfl_flwr.methods.scorecard.queries import Queries
from mivfl_flwr.models import additive, links
from mivfl_flwr.models.bins import AdditiveFit
from mivfl_flwr.models.links import Matrix
from mivfl_flwr.models.pairs import with_pairs
from mivfl_flwr.models.points import Points, to_points
from mivfl_flwr.party.model import LabelSums, PartyModel
from mivfl_flwr.party.state import PreparedRows, Snapshot
from mivfl_flwr.protocol import messages as m

DAMAGED = 1000  # times the rows and the noise: a sum so large has had the wrong mask taken off


def start(model: PartyModel) -> None:
    if model.keyring is None:
        raise MIVFLError("It was asked to train before the parties had agreed on keys.")
    for bins in model.bins:
        bins.mix, bins.exact = queries.mix(bins), True


def train(instruction: m.Instruction, snapshot: Snapshot, rows: PreparedRows) -> m.Reply:
    model, request = snapshot.best, instruction.request
    for notice in instruction.notices:
        if isinstance(notice, m.Mute):
            model.muted = notice.features
    if not isinstance(request, m.SumPads | m.ScorecardRound):
        raise MIVFLError(f"Its method has no step {request.kind!r}.")
    asked = planning.queries_of(model, rows.inputs[rows.training], first=request.first)
    if isinstance(request, m.SumPads):
        return _sum_pads(request, model, asked)
    if request.role == "step":
        return _step(request, snapshot, asked, rows.inputs)
    snapshot.additive = snapshot.with_all = snapshot.with_all or snapshot.additive
    assert snapshot.additive
    weights = asked.basis.weights(snapshot.additive.coefficients) * (request.role == "restart")
    return _masked_logits(request, model, asked, weights, rows.inputs)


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
    rows, sums = asked.matrix.shape[0], sum(asked.sizes)
    for array, length in ((request.padded, rows), (request.offsets, sums)):
        if (
            array.dtype != np.uint64
            or array.shape != (length, model.logits)
            or request.noise.shape != (sums,)
        ):
            raise MIVFLError("Its sums of the labels came back in the wrong shape.")
    mask = _mask(model, request.receipt)
    whole = padded_sums.noisy_sums(
        asked.factors, request.padded, request.offsets, mask, request.number
    )
    if abs(whole).max() > DAMAGED * (rows**0.5 + request.noise.max()) * queries.SCALE:
        raise MIVFLError("Its sums of the labels came back damaged.")
    return np.asarray(whole / queries.SCALE)


def _step(
    request: m.ScorecardRound, snapshot: Snapshot, asked: Queries, inputs: NDArray[Any]
) -> m.MaskedLogits:
    """Take a Newton step. The last of the first release also plans the second."""
    model, basis, sums = snapshot.best, asked.basis, noisy_sums(request, snapshot.best, asked)
    before = _resumed(basis, snapshot.additive, request)
    problem, logits = _problem(request, model, asked, sums, basis.weights(before.coefficients))
    snapshot.additive = additive.step(basis, before, problem, logits, last=request.last)
    weights = basis.weights(snapshot.additive.coefficients)
    reply = _masked_logits(request, model, asked, weights, inputs)
    reply.notes = leaks.notes(model, asked, sums, request)
    _keep_label_sums(model, request, sums[: sum(asked.sizes[: len(model.bins)])])
    if request.first and request.last:
        model.pairs = planning.choose_pairs(model, asked, sums, request)
        costs = additive.noise_costs(basis, before, problem, logits)
        reply.wish = planning.second_wish(model, asked.positions, costs)
    return reply


def _resumed(
    basis: additive.Basis, fit: AdditiveFit | None, request: m.ScorecardRound
) -> AdditiveFit:
    """Go on from the last step. A release starts without momentum, and its new pairs at zero."""
    if fit and request.number:
        return fit
    start = basis.start(len(request.mean))
    if fit:
        start.coefficients[: len(fit.coefficients)], start.steps = fit.coefficients, 1
    return start


def _problem(
    request: m.ScorecardRound, model: PartyModel, asked: Queries, sums: Matrix, weights: Matrix
) -> tuple[additive.Problem, Matrix]:
    """The party's own logit, which is returned too, stands in for the joint one."""
    logits, family = asked.matrix @ weights, request.family
    logits += links.intercept(family, logits, request.mean)
    expected = links.expectation(family, logits)
    ratio = request.curvature.sum() / links.curvatures(family, expected).mean(0).sum()
    problem = additive.Problem(
        matrix=asked.matrix,
        sums=asked.by_bin(sums) + ratio * (asked.matrix.T @ expected),
        task=family,
        parties=len(model.keys.pairs) + 1,
        dispersion=request.dispersion / ratio,
        noise=asked.noise(request.noise),
        weights=ratio,
    )
    return problem, logits


def _keep_label_sums(model: PartyModel, request: m.ScorecardRound, sums: Matrix) -> None:
    """Keep the columns' sums from the very first step, when every prediction is the mean."""
    if request.family != "binary" or request.number:
        return
    if request.first:
        mean = request.mean[0]
        model.label_sums = LabelSums(
            sums=sums[:, 0], noise=request.noise, mean=mean, own_mean=request.own_mean or mean
        )
    elif model.label_sums and request.revision is not None:
        model.label_sums.sums = model.label_sums.sums + request.revision[: len(sums), 0]
        model.label_sums.noise = request.noise


def _masked_logits(
    request: m.ScorecardRound,
    model: PartyModel,
    asked: Queries,
    weights: Matrix,
    inputs: NDArray[Any],
) -> m.MaskedLogits:
    """Keep the weights as points, and answer with the logits that they give."""
    model.networks[m.ALL], model.outcome = {"points": to_points(weights)}, request.outcome
    if request.last and not request.first:
        whole = reasons.placed(model.terms().points(inputs).sum(1), request.masking)
    else:
        terms = asked.basis.matrix(with_pairs(unmuted(model, inputs), model.pairs))
        whole = _with_noise(model, request, terms @ weights)
    masked = masks.mask(whole, model.party, model.keys.pair_keys, request.masking.nonce)
    return m.MaskedLogits(masked=masked)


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
    noisy = whole + privacy.noise_share(parties) * key.normal(*whole.shape)
    return np.asarray(np.rint(noisy * privacy.FIXED_POINT), np.int64)
