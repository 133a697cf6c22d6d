"""The scorecard at a party. It never sees a label, and its logits leave only under masks."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mivfl_flwr.crypto import label_sums, masks
from mivfl_flwr.crypto.keys import Key, digest
from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.models import additive, scorecard
from mivfl_flwr.models.bins import UNKNOWN
from mivfl_flwr.party.encoders.columns import Binning
from mivfl_flwr.party.learners.learner import Learner
from mivfl_flwr.party.model import PartyModel
from mivfl_flwr.party.policy import Policy
from mivfl_flwr.party.scorecard import leaks, reasons
from mivfl_flwr.party.state import PreparedRows, Snapshot
from mivfl_flwr.protocol import messages as m


class ScorecardLearner(Learner):
    keeps_directions = True
    needs_keys = True

    def admit(self, policy: Policy, kind: str) -> None:
        if kind != "a table" or self.network:
            has = "a network of its own" if kind == "a table" else kind
            raise MIVFLError(f"A scorecard reads only plain tables, and it has {has}. Use `fast`.")
        policy.require("effects", "the scorecard, whose reasons are effects")
        label_sums.library()

    def binning(self, request: m.Prepare) -> Binning:
        """Few enough sums of labels that they cannot be solved for the labels."""
        most = int(request.training.sum()) // scorecard.ROWS_PER_POINT
        return Binning(most, scorecard.FEWEST_IN_CATEGORY)

    def train(self, instruction: m.Instruction, snapshot: Snapshot, rows: PreparedRows) -> m.Reply:
        model, request = snapshot.best, instruction.request
        basis = additive.Basis(model.bins)
        for notice in instruction.notices:
            if isinstance(notice, m.Mute):
                model.muted = notice.features
        matrix = basis.matrix(unmuted(model, rows.inputs))
        taught = matrix[rows.training]
        if isinstance(request, m.SumLabels):
            receipt = digest(request.public_key, request.targets)
            key = sums_mask(model, rows.inputs[rows.training], receipt)
            try:
                products = label_sums.multiply(request.public_key, request.targets, taught, key)
            except ValueError as error:
                raise MIVFLError(f"The encrypted labels cannot be used: {error}.") from None
            return m.EncryptedSums(products=products, receipt=receipt)
        if not isinstance(request, m.ScorecardRound):
            raise MIVFLError(f"Its method has no step {request.kind!r}.")

        problem, notes = _problem(request, snapshot, taught, rows), []
        if request.sums is not None:
            notes = leaks.notes(model, basis, problem)
        logits, use = request.newton.logits, (instruction.step, request.masking.binding)
        if request.left < 0:
            points = _points(model, rows.inputs[~rows.training]).sum(1)
            worth = _worth(problem, scorecard.POINT * model.networks[m.ALL]["points"], logits)
            whole = _spread(points, request.masking.held)
            return m.MaskedLogits(masked=under_masks(model, whole, *use), worth=worth)
        before = (snapshot.additive or basis.start(model.logits)).times(request.newton.stretch)
        snapshot.additive = additive.step(basis, before, problem, logits, last=not request.left)
        weights = basis.weights(snapshot.additive.coefficients)
        model.networks[m.ALL] = {"points": scorecard.to_points(weights)}
        noisy = _with_noise(model, matrix @ weights, request.masking.held, instruction.step)
        return m.MaskedLogits(masked=under_masks(model, noisy, *use), notes=notes)

    def explain(
        self, request: m.ExplainingRequest, model: PartyModel, inputs: NDArray[Any]
    ) -> m.Reply:
        points = _points(model, inputs)
        match request:
            case m.GetOutputs(masking=m.Masking() as masking):
                if masking.nonces.keys() != {model.party, *model.keys.pairs}:
                    raise MIVFLError("A scorecard's sum needs every party that trained it.")
                # Parties that may lack rows are not asked about the same IDs.
                rows = [] if model.partial else request.ids
                use = (sorted(masking.nonces.items()), rows)
                whole = _spread(points.sum(1), masking.held)
                return m.MaskedLogits(masked=under_masks(model, whole, *use))
            case m.GetSizes():
                return reasons.sizes(request, model, points, inputs)
            case m.NameReasons():
                return reasons.named(request, model, points, inputs)
        raise MIVFLError(f"Its method has no step {request.kind!r} without masks.")


def sums_mask(model: PartyModel, taught: NDArray[Any], receipt: str) -> Key:
    """Return the key of the mask on the label sums of these training rows (n, d).

    Under one mask, the sums of two sets of labels would give the rows away by their difference.
    """
    rows = digest(unmuted(model, taught))
    return model.keys.own_key.derive("label sums", model.model, rows, receipt)


def _problem(
    request: m.ScorecardRound, snapshot: Snapshot, taught: Any, rows: PreparedRows
) -> additive.Problem:
    model, count = snapshot.best, taught.shape[0]
    weights = 1.0 if request.weights is None else request.weights[:, None]
    if (masked := request.sums) is not None:
        if masked.dtype != np.uint64 or masked.shape != (taught.shape[1], model.logits):
            raise MIVFLError("Its sums of the labels came back in the wrong shape.")
        key = sums_mask(model, rows.inputs[rows.training], request.receipt)
        snapshot.label_sums = label_sums.unmask(masked, count, key)
        if abs(snapshot.label_sums).max() > 10 * (count * np.mean(weights) + request.noise):
            raise MIVFLError("Its sums of the labels came back damaged.")
    if snapshot.label_sums is None:
        raise MIVFLError("It was asked to train before the labels were summed.")
    problem = additive.Problem(taught, snapshot.label_sums, request.task, len(model.keys.pairs) + 1)
    return replace(problem, dispersion=request.dispersion, noise=request.noise, weights=weights)


def unmuted(model: PartyModel, inputs: NDArray[Any]) -> NDArray[Any]:
    return np.where(np.isin(np.arange(inputs.shape[1]), model.muted), np.float32(UNKNOWN), inputs)


def _points(model: PartyModel, inputs: NDArray[Any]) -> scorecard.Points:
    return scorecard.cell_points(
        model.bins, model.networks[m.ALL]["points"], unmuted(model, inputs)
    )


def logit_noise(model: PartyModel, logits: NDArray[Any], step: int) -> NDArray[np.float64]:
    """Return the noise on these logits. They decide it, so no repeat can average it out."""
    key = model.keys.own_key.derive("logits", step, digest(logits.astype(np.float32)))
    return scorecard.noise_share(len(model.keys.pairs) + 1) * key.normal(*logits.shape)


def _with_noise(
    model: PartyModel, logits: NDArray[Any], held: NDArray[np.bool_], step: int
) -> scorecard.Points:
    """Return noisy logits in fixed point. For rows that the party lacks they are noise alone."""
    whole = _spread(logits, held)
    noisy = whole + logit_noise(model, whole, step)
    return np.asarray(np.rint(noisy * scorecard.FIXED_POINT), np.int64)


def under_masks(model: PartyModel, whole: scorecard.Points, *use: Any) -> masks.Masked:
    """Hide the party's values (n, C) for all parties' rows."""
    return masks.mask(whole, model.party, model.keys.pair_keys, len(whole), *use)


def _spread(values: NDArray[Any], held: NDArray[np.bool_]) -> NDArray[Any]:
    whole = np.zeros((len(held), values.shape[1]), values.dtype)
    whole[held] = values
    return whole


def _worth(
    problem: additive.Problem, weights: NDArray[Any], logits: NDArray[Any]
) -> tuple[float, float]:
    """Return the loss that the party's logit saves on its training rows, and a standard error."""
    own, expected = problem.matrix @ weights, additive.expectation(problem.task, logits)
    change = additive.log_partition(problem, logits - own) - additive.log_partition(problem, logits)
    variances = problem.dispersion * additive.curvatures(problem.task, expected) * own**2
    spread = (problem.weights**2 * variances).sum() + (problem.noise**2 * weights**2).sum()
    return float(change + (problem.sums * weights).sum()), float(np.sqrt(spread))
