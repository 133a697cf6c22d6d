"""All that a scorecard's parties learn of the labels, and the noise that pays for it.

Three things are released: an amount's bounds, the labels' mean and variance, and each party's
sums. Everything else that reaches a party is worked out from those.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mivfl_flwr.crypto.keys import Key, digest
from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.methods.scorecard import privacy
from mivfl_flwr.methods.scorecard.queries import RESIDUAL_SCALE
from mivfl_flwr.methods.scorecard.server import ledger
from mivfl_flwr.methods.scorecard.server.ledger import Release
from mivfl_flwr.notes import info, warning
from mivfl_flwr.server.labels import extras
from mivfl_flwr.server.labels.label_noise import Secret
from mivfl_flwr.server.state import State

BOUNDS = (0.1, 0.5)  # shares of the cost for an amount's bounds: the second if the first fails
MOMENT = 0.03  # the share for the mean, and for the variance
MOST_CUT, WIDEST = 0.2, 5  # bounds are bad if they cut more amounts, or span more ranges
AMOUNTS = 6  # an amount's column needs as much of the budget as this many of a yes/no table
COSTLY = 50  # the cost times the rows for each column, below which the noise costs much
HEAVIEST = 3.0  # times the mean: the cap on a row's weight, since the heaviest sets the noise
# Beside the lasting noise, each step's sums get this much anew, in units of the labels' range.
# Otherwise two steps' sums would differ by the exact change in the other parties' predictions.
STEP_NOISE = 0.5


def plan(state: State) -> None:
    """Choose ε, release the bounds and the mean, set the sums' noise, and book it all."""
    model, training, fit = state.model, state.training, state.scorecard
    live = {p: sum(not model.columns[i].muted for i in model.positions(p)) for p in model.parties}
    regression, chosen = model.target.task == "regression", model.settings.label_epsilon
    load = sum(live.values()) * (AMOUNTS if regression else model.target.logits)
    model.epsilon = chosen if isinstance(chosen, float) else privacy.usual_epsilon(load, model.rows)
    fit.weights, cost = _weights(state), privacy.cost_of(model.epsilon)
    if model.target.by_size and model.target.positive != model.target.classes[1]:
        _turn(state)  # the exact counts chose it
    secret = Secret.open(model.settings.secret_file).key if state.deployed else "simulation"
    books = Books(state, Key(secret.encode()))
    span = _standardise(state, books, cost) if regression else _count_classes(state, books, cost)
    fit.span = span * fit.weights.max() + 2 / RESIDUAL_SCALE  # the rest is for rounding
    share = (cost - books.spent) / sum(live.values())
    fit.noise, taught = fit.span / math.sqrt(share), training.among(training.is_train)
    for party, columns in live.items():
        # A muted column's sums are noise alone, which would come off another run's.
        muted = [model.columns[i].muted for i in model.positions(party)]
        sums = (fit.digests[party], muted, model.target.positive, *map(float, fit.bounds))
        key = books.release(share * columns, taught.held[party], party, fit.noise, *sums)
        fit.noise_keys[party] = key.secret.hex()
    fit.step_key = books.secret.derive("steps").secret.hex()
    if cost * model.rows / load < COSTLY:
        text = (
            f"With {model.rows:,} training rows for {sum(live.values())} columns, the noise at "
            f"ε = {model.epsilon:g} is likely to cost accuracy. More rows, fewer columns or a "
            "higher label-epsilon would help. `mivfl compare` measures the cost."
        )
        state.notes.append(warning("noise", text))
    if state.deployed:
        budget = model.settings.label_budget
        left = model.epsilon_left = ledger.spend(model.settings.secret_file, books.releases, budget)
        text = (
            f"This training has ε = {model.epsilon:g}. What is left of the label budget of "
            f"{budget:g} allows one more with new sums at ε = {left:g}."
        )
        state.notes.append(info("label-budget", text))


class Books:
    """Gives each release its noise, which stays the same for as long as the release does."""

    def __init__(self, state: State, secret: Key) -> None:
        training, rows = state.training, state.training.is_train
        self.ids = np.array(training.ids, object)[rows]
        self.secret = secret if state.deployed else secret.derive(state.model.settings.seed)
        labels = digest(training.targets[rows], state.scorecard.weights)
        self._key = self.secret.derive("labels", self.ids.tolist(), labels)
        # Without IDs a person may stand anywhere in the next table, so all count as one.
        self._by_position = state.model.id_column is None
        self.releases: list[Release] = []

    @property
    def spent(self) -> float:
        return sum(release.cost for release in self.releases)

    def release(self, cost: float, held: NDArray[np.bool_] | None, *what: Any) -> Key:
        """Return the key of the noise on a release about the training rows, or the `held` ones."""
        key = self._key.derive(round(cost, 9), held is None or digest(held), *what)
        ids = [""] if self._by_position else (self.ids if held is None else self.ids[held]).tolist()
        self.releases.append(Release(key.derive("name").secret[:8].hex(), cost, ids))
        return key


def lasting(state: State, party: str) -> NDArray[np.float64]:
    """Return the noise that is on a party's sums in every step: (Q, C)."""
    fit = state.scorecard
    key = Key(bytes.fromhex(fit.noise_keys[party]))
    return fit.noise * key.normal(fit.sums[party], state.model.target.logits)


def passing(state: State, party: str, predictions: NDArray[Any]) -> NDArray[np.float64]:
    """Return one step's own noise. The same predictions get the same, so it cannot be averaged."""
    fit = state.scorecard
    key = Key(bytes.fromhex(fit.step_key)).derive(party, fit.digests[party], digest(predictions))
    return STEP_NOISE * fit.span * key.normal(fit.sums[party], state.model.target.logits)


def _weights(state: State) -> NDArray[np.float64]:
    """Return the training rows' weights. Ones that only follow the class shift the base alone."""
    training = state.training
    weights = training.weights_at(training.is_train)
    if weights is None:
        return np.ones(state.model.rows)
    if state.model.target.task != "regression":
        targets = training.targets[training.is_train]
        pairs, classes = (len(np.unique(x, axis=0)) for x in (np.c_[targets, weights], targets))
        if pairs == classes:
            return np.ones(state.model.rows)
    extras.refuse_telling(weights, training.targets[training.is_train])
    capped = weights.astype(float).clip(max=HEAVIEST * weights.mean())
    return np.asarray(capped / capped.mean())


def _count_classes(state: State, books: Books, cost: float) -> float:
    """Release the classes' shares, and return how far one label can move a row's targets."""
    target, training, fit = state.model.target, state.training, state.scorecard
    span, least = math.sqrt(min(2, target.logits)), 0.5 / state.model.rows
    mean = _mean(state, books, MOMENT * cost, span, training.targets, target.positive)
    if target.by_size and mean[0] > 0.5:
        mean = 1 - mean
        _turn(state)
    fit.mean = mean.clip(least, 1 - least)
    fit.mean /= fit.mean.sum() if target.logits > 1 else 1
    return span


def _turn(state: State) -> None:
    """Make the other of two classes the positive one."""
    target = state.model.target
    target.positive = target.classes[target.classes[0] == target.positive]
    state.training.targets = 1 - state.training.targets


def _standardise(state: State, books: Books, cost: float) -> float:
    """Release an amount's bounds, mean and deviation, and return its range in deviations."""
    target, training, fit = state.model.target, state.training, state.scorecard
    bounds = state.model.settings.label_bounds or _bounds(state, books, cost)
    low, width = bounds[0], bounds[1] - bounds[0]
    shares = (training.targets.clip(low, bounds[1]) - low) / width
    mean = _mean(state, books, MOMENT * cost, 1, shares, "mean", bounds).clip(0, 1).item()
    reach = max(mean, 1 - mean) ** 2
    variance = _mean(state, books, MOMENT * cost, reach, (shares - mean) ** 2, "variance", bounds)
    least = reach / math.sqrt(MOMENT * cost) / state.model.rows  # the noise on the variance
    deviation = math.sqrt(min(max(variance.item(), least), 0.25))
    target.mean, target.deviation = low + width * mean, width * deviation
    fit.deviation = target.deviation
    training.targets = (training.targets - target.mean) / target.deviation
    fit.mean, fit.bounds = np.zeros(1), (-mean / deviation, (1 - mean) / deviation)
    return 1 / deviation


def _bounds(state: State, books: Books, cost: float) -> tuple[float, float]:
    amounts = state.training.targets[state.training.is_train, 0]
    advice = "Set label-bounds to the lowest and highest amount that you expect."
    for part in (share * cost for share in BOUNDS):
        if part < BOUNDS[-1] * cost and not privacy.finds_median(len(amounts), part):
            continue
        if found := privacy.bounds(amounts, part, books.release(part, None, "bounds")):
            cut = (amounts != amounts.clip(*found)).mean()
            if cut > MOST_CUT or np.ptp(found) > WIDEST * np.ptp(amounts):
                text = f"The bounds that were found under noise fit the amounts badly. {advice}"
                state.notes.append(warning("label-bounds", text))
            return found
    raise MIVFLError(f"Too few amounts differ for their range to be found under noise. {advice}")


def _mean(
    state: State, books: Books, cost: float, span: float, values: NDArray[Any], *what: Any
) -> NDArray[np.float64]:
    """Release the training rows' weighted mean of values (n, C) that one label moves by `span`."""
    weights, key = state.scorecard.weights, books.release(cost, None, "moment", *what)
    noise = span * weights.max() / math.sqrt(cost) * key.normal(values.shape[1])
    return np.asarray((weights @ values[state.training.is_train] + noise) / len(weights))
