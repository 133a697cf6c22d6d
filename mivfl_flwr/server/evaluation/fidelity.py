"""Fidelity: how much of the model's own log-odds the k effects of a row account for.

It is the R² of the log-odds on the sum of those effects, with a slope of at most 1. A smaller
slope allows for interactions, which count in full in each of their columns. A larger one would
credit a list with the work of the columns that correlate with it. No label is read, so this has
far more power than the judge to tell each row's own reasons from one list for all.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from mivfl_flwr.models.links import log_odds
from mivfl_flwr.protocol import messages as m
from mivfl_flwr.server import absence
from mivfl_flwr.server.model import ServerModel
from mivfl_flwr.server.state import ExplainedRows, State

MOST_ROWS, MOST_EFFECTS = 2000, 100_000  # that are sampled, to find the best fixed list


def sampled_rows(state: State) -> NDArray[np.bool_]:
    """Mark the test rows of which every effect is asked for. Words have no fixed list."""
    columns, rows = state.model.columns, len(state.explained.ids)
    capped = any(terms.max_k for terms in state.alignment.terms.values())
    if not state.training.ids or capped or any(column.type == "word" for column in columns):
        return np.zeros(rows, bool)
    return _spread(min(MOST_ROWS, MOST_EFFECTS // len(columns), rows), rows)


def _spread(count: int, rows: int) -> NDArray[np.bool_]:
    """Mark rows evenly, since a table may be sorted by its outcome."""
    return np.diff(np.arange(rows + 1) * count // rows) > 0


def measure(model: ServerModel, explained: ExplainedRows) -> dict[str, Any]:
    """Return the fidelity of the reasons, and that of the best list on the same rows."""
    rows = _spread(len(explained.sampled) or len(explained.ids), len(explained.ids))
    base, own = model.verdicts(explained.logits[m.ALL][rows], explained.toward)
    # Neither the base, which differs by class, nor points for having no record are a column's.
    verdicts = own - base - _of_no_record(model, explained)[rows]
    sums = (explained.effects * explained.given).sum(1)[rows]
    found = {"rows": len(verdicts), "selected": _r2(verdicts, sums), "best_fixed": None}
    if len(explained.sampled) < 4:
        return found
    effects, fixed = explained.sampled, np.empty(len(verdicts))
    for half in (np.arange(len(verdicts)) % 2 == side for side in (0, 1)):
        slots = best_fixed(
            verdicts[~half], effects[~half], model.k
        )  # each half chooses for the other
        fixed[half] = effects[half][:, slots].sum(1)
    listed = model.named(best_fixed(verdicts, effects, model.k))
    return found | {"best_fixed": _r2(verdicts, fixed), "columns": listed}


def _of_no_record(model: ServerModel, explained: ExplainedRows) -> NDArray[Any]:
    """Return how far it moves each row's log-odds that some parties do not know it: (n,)."""
    logits, points = explained.logits[m.ALL], absence.logits(model, explained)
    if model.target.logits == 1:
        return points[:, 0]
    classes = model.target.explained_classes(logits, explained.toward)
    return log_odds(logits, classes) - log_odds(logits - points, classes)


def best_fixed(verdicts: NDArray[Any], effects: NDArray[Any], k: int) -> list[int]:
    """Find k of the columns of `effects` (n, S) whose sum follows the verdicts (n,) best.

    Columns are added one by one, and then each is swapped for a better one while there is any.

    >>> a, b, c = np.random.default_rng(0).normal(size=(3, 100))
    >>> best_fixed(a + 2 * c, np.stack([a, b, 2 * c], 1), 2)
    [0, 2]
    """
    centred = effects - effects.mean(0)
    gram, along = centred.T @ centred, centred.T @ (verdicts - verdicts.mean())

    def best_beside(others: list[int]) -> int:
        squares = gram[others][:, others].sum() + 2 * gram[others].sum(0) + gram.diagonal()
        fits = accounted(along[others].sum() + along, squares)
        fits[others] = -np.inf
        return int(fits.argmax())

    chosen: list[int] = []
    for _ in range(k):
        chosen.append(best_beside(chosen))
    for _ in range(3 * k):
        chosen = [*chosen[1:], best_beside(chosen[1:])]
    return sorted(chosen)


def accounted(covariance: Any, variance: Any) -> Any:
    """Return the variance that a sum takes off the log-odds, given its own and their covariance."""
    slope = np.clip(covariance / (variance + 1e-12), 0, 1)
    return slope * (2 * covariance - slope * variance)


def _r2(verdicts: NDArray[Any], sums: NDArray[Any]) -> float:
    (total, covariance), (_, variance) = np.cov(verdicts, sums, bias=True)
    return float(accounted(covariance, variance) / total) if np.ptp(verdicts) else 0.0
