"""All that a scorecard's parties learn of the labels, and the noise that pays for it.

There are a few noisy numbers, such as the labels' mean, and two releases of each party's sums.
Everything else that reaches a party is worked out from those.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mivfl_flwr.crypto.keys import Key, digest
from mivfl_flwr.methods.scorecard import privacy
from mivfl_flwr.methods.scorecard.queries import RESIDUAL_SCALE
from mivfl_flwr.methods.scorecard.server import amounts, ledger
from mivfl_flwr.methods.scorecard.server.books import Books
from mivfl_flwr.models.links import Matrix
from mivfl_flwr.notes import info, warning
from mivfl_flwr.server.labels import extras
from mivfl_flwr.server.state import ScorecardFit, State

FIRST = 1 / 3  # the first release's share of what the sums may cost
LEAST_NEED = 0.1  # of the mean, that every term gets
TIGHT = 40  # the cost times the rows for each column, up to which an amount's clips are tightest
AMOUNTS = 6  # an amount's column needs as much of the budget as this many of a yes/no table
COSTLY = 50  # the cost times the rows for each column, below which the noise costs much
HEAVIEST = 3.0  # times the mean: the cap on a row's weight, since the heaviest sets the noise
# Beside the lasting noise, each step's sums get this much anew, in units of the labels' range.
# Otherwise two steps' sums would differ by the exact change in the other parties' predictions.
STEP_NOISE = 0.5


def plan(state: State) -> None:
    """Choose ε, release the labels' mean and scale, and make the first release of sums."""
    model, training, fit = state.model, state.training, state.scorecard
    columns, task = sum(not column.muted for column in model.columns), model.target.task
    load = columns * (AMOUNTS if task == "regression" else model.target.logits)
    chosen = model.settings.label_epsilon
    model.epsilon = chosen if isinstance(chosen, float) else privacy.usual_epsilon(load, model.rows)
    fit.weights, fit.family, cost = _weights(state), task, privacy.cost_of(model.epsilon)
    fit.reach = max(1, cost * model.rows / load / TIGHT) ** 0.5
    if model.target.by_size and model.target.positive != model.target.classes[1]:
        _turn(state)  # the exact counts chose it
    books = Books(state, cost)
    if task == "regression":
        fit.amounts = training.targets
        amounts.scale(state, books)
    else:
        _count_classes(state, books)
    fit.step_key, fit.left = books.secret.derive("steps").secret.hex(), cost
    _release(state, books, FIRST)
    if cost * model.rows / load < COSTLY:
        text = (
            f"With {model.rows:,} training rows for {columns} columns, the noise at "
            f"ε = {model.epsilon:g} is likely to cost accuracy. More rows, fewer columns or a "
            "higher label-epsilon would help. `mivfl compare` measures the cost."
        )
        state.notes.append(warning("noise", text))


def refine(state: State) -> None:
    """Spend the rest on a second release, as the parties now wish."""
    model, fit = state.model, state.scorecard
    books = Books(state, privacy.cost_of(model.epsilon or 0))
    if fit.family == "regression":  # its sums are now of other targets, so the first are no help
        amounts.narrow(state, books)
        fit.noise, fit.precisions = {}, {}
    _release(state, books, 1)
    if state.deployed:
        text = (
            f"This training has ε = {model.epsilon:g}. What is left of the label budget of "
            f"{model.settings.label_budget:g} allows one more with new sums at "
            f"ε = {model.epsilon_left:g}."
        )
        state.notes.append(info("label-budget", text))


def lasting(state: State, party: str) -> NDArray[np.float64]:
    """Return the noise that is on a party's sums in every step of a release: (Q, C)."""
    return state.scorecard.noise[party]


def passing(state: State, party: str, predictions: NDArray[Any]) -> NDArray[np.float64]:
    """Return one step's own noise. The same predictions get the same, so it cannot be averaged."""
    fit = state.scorecard
    key = Key(bytes.fromhex(fit.step_key)).derive(
        party, fit.wishes[party].digest, digest(predictions)
    )
    return STEP_NOISE * fit.span * key.normal(*fit.noise[party].shape)


def deviations(state: State, party: str) -> NDArray[np.float64]:
    """Return the deviation of both kinds of noise together, on each sum: (Q,)."""
    fit = state.scorecard
    return np.asarray(np.hypot(fit.precisions[party] ** -0.5, STEP_NOISE * fit.span))


def _release(state: State, books: Books, share: float) -> None:
    """Spend a share of what is left on the terms, by their needs, and enter it in the ledger."""
    model, fit, taught = state.model, state.scorecard, state.training.among(state.training.is_train)
    least = LEAST_NEED * np.concatenate([wish.needs for wish in fit.wishes.values()]).mean()
    needs = {party: np.clip(wish.needs, least, None) for party, wish in fit.wishes.items()}
    # A muted column's sums are noise alone, and cost nothing.
    live = {
        party: np.pad(
            [not model.columns[i].muted for i in model.positions(party)],
            (0, len(own) - len(model.positions(party))),
            constant_values=True,
        )
        for party, own in needs.items()
    }
    unit = share * (fit.left - books.spent) / sum(needs[party] @ live[party] for party in needs)
    span, labels = fit.span + 2 / RESIDUAL_SCALE, digest(fit.targets)  # the rest is for rounding
    for party, wish in fit.wishes.items():
        costs = unit * needs[party]
        what = (party, wish.digest, live[party].tolist(), costs.round(9).tolist(), span, labels)
        key = books.release(float(costs @ live[party]), taught.held[party], *what)
        _add(fit, party, np.repeat(costs, wish.sizes) / span**2, key, len(model.positions(party)))
    fit.left -= books.spent
    if state.deployed:
        secret, budget = model.settings.secret_file, model.settings.label_budget
        model.epsilon_left = ledger.spend(secret, books.releases, budget, reserve=fit.left)


def _add(fit: ScorecardFit, party: str, precisions: Matrix, key: Key, columns: int) -> None:
    """Average new noise with what the columns' sums had, by precision, as a party itself would."""
    noise = key.normal(len(precisions), fit.targets.shape[1]) / precisions[:, None] ** 0.5
    if party in fit.noise:
        same = slice(sum(fit.wishes[party].sizes[:columns]))
        before, had = fit.noise[party][same], fit.precisions[party][same]
        noise[same] += (had / (had + precisions[same]))[:, None] * (before - noise[same])
        precisions[same] += had
        fit.revisions[party] = noise[same] - before
    fit.noise[party], fit.precisions[party] = noise, precisions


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
        extras.refuse_telling(weights, targets)
    capped = weights.astype(float).clip(max=HEAVIEST * weights.mean())
    return np.asarray(capped / capped.mean())


def _count_classes(state: State, books: Books) -> None:
    """Release the classes' shares."""
    target, training, fit = state.model.target, state.training, state.scorecard
    weights, least = fit.weights[:, None], 0.5 / state.model.rows
    fit.span = math.sqrt(min(2, target.logits)) * weights.max()
    mean = books.mean(weights * training.targets[training.is_train], fit.span)
    if target.by_size and mean[0] > 0.5:
        mean = 1 - mean
        _turn(state)
    fit.targets, fit.mean = (
        weights * training.targets[training.is_train],
        mean.clip(least, 1 - least),
    )
    fit.mean /= fit.mean.sum() if target.logits > 1 else 1
    for party, held in training.among(training.is_train).held.items():
        if target.logits == 1 and not held.all():  # without it, its bad rates would be everyone's
            own = books.mean(fit.targets, fit.span, held).item() / fit.weights[held].mean()
            fit.own_means[party] = min(max(own, least), 1 - least)


def _turn(state: State) -> None:
    """Make the other of two classes the positive one."""
    target = state.model.target
    target.positive = target.classes[target.classes[0] == target.positive]
    state.training.targets = 1 - state.training.targets
