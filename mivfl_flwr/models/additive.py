"""A party's additive logit B·w, and the damped Newton step that fits it with no gradient descent.

The step needs the labels only as the sums Bᵀy. Shapes use n for rows, d for columns, P for the
points of all those columns, Q for coefficients and C for logits.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg

from mivfl_flwr.config.settings import Task
from mivfl_flwr.models.bins import UNKNOWN, AdditiveFit, Bins
from mivfl_flwr.models.links import (
    Family,
    Matrix,
    curvatures,
    dispersion,
    expectation,
    partitions,
    softmax,
)

KINDS = SLOPE, BENDS, FLAGS = range(3)  # of coefficients; a column has a group of each
PRIOR_VARIANCES = np.geomspace(1e-7, 30, 20)  # among which the evidence chooses, for each group
PRIOR_GROUPS = 3  # that are taken to be spread evenly over those variances
ITERATIONS = 8  # of conjugate gradients
STEP_LENGTHS = (1.0, 0.5, 0.1)
NOISE_RIDGE = 0.15  # of the noise's variance; without it, close columns would magnify the noise


class Basis:
    """Turns coefficients (Q, C) into weights (P, C), with which each column's mean term is zero."""

    def __init__(self, columns: Sequence[Bins]) -> None:
        self.columns = columns
        self.starts = np.cumsum([0, *(bins.points for bins in columns)])[:-1]
        self.owners = np.repeat(np.arange(len(columns)), [bins.points for bins in columns])
        self.shares = np.concatenate([bins.shares for bins in columns])[:, None]
        blocks, groups, variances, freedom = [], [], [], []
        for column, bins in enumerate(columns):
            curves, flags = bins.curves.shape[1], bins.shares[len(bins.knots) :]
            blocks += [bins.curves, sparse.eye_array(len(flags)) if len(flags) else np.eye(0)]
            kinds = np.append(np.arange(curves).clip(max=BENDS), np.full(len(flags), FLAGS))
            groups.append(len(KINDS) * column + kinds)
            variances += [bins.variances, flags]
            freedom += [np.ones(curves), 1 - flags]
        self.curves = sparse.csr_array(sparse.block_diag(blocks))  # (P, Q)
        self.variances = np.concatenate(variances)[:, None]
        self.freedom = np.concatenate(freedom)[:, None]  # that centring leaves a coefficient
        labels, self.firsts, self.groups = np.unique(np.concatenate(groups), True, True)
        self.kinds, self.coefficient_owners = labels % len(KINDS), labels[self.groups] // len(KINDS)

    def start(self, logits: int) -> AdditiveFit:
        zeros = np.zeros((self.curves.shape[1], logits))
        return AdditiveFit(coefficients=zeros, previous=zeros)

    def weights(self, coefficients: Matrix) -> Matrix:
        weights = self.curves @ coefficients
        return np.asarray(weights - self._column_totals(self.shares * weights))

    def project(self, sums: Matrix) -> Matrix:
        """Apply the transpose of `weights`: (P, C) -> (Q, C)."""
        return np.asarray(self.curves.T @ (sums - self.shares * self._column_totals(sums)))

    def monotone(self, coefficients: Matrix) -> Matrix:
        """Return the nearest coefficients with which each column keeps to its direction."""
        coefficients, first = coefficients.copy(), 0
        for bins in self.columns:
            knots, curves = bins.curves.shape
            own, first = coefficients[first : first + curves], first + curves + bins.points - knots
            if bins.direction and curves:
                from scipy.optimize import isotonic_regression  # slow to import, and seldom needed

                shares, rising = bins.shares[:knots], bins.direction > 0
                term = isotonic_regression(
                    bins.curves @ own[:, 0], weights=shares, increasing=rising
                ).x
                own[:, 0] = np.linalg.solve(np.column_stack([bins.curves, np.ones(knots)]), term)[
                    :-1
                ]
        return coefficients

    def matrix(self, positions: NDArray[Any]) -> sparse.csr_array:
        """Return B (n, P) for positions (n, d)."""
        lower = positions.clip(0).astype(np.int32)
        upper = (positions - lower).clip(0)
        values = np.stack([(positions != UNKNOWN) - upper, upper], 2).ravel()
        lower += self.starts.astype(np.int32)
        points = np.stack([lower, lower + (upper > 0)], 2).ravel()
        starts = np.arange(0, values.size + 1, 2 * positions.shape[1])
        matrix = sparse.csr_array((values, points, starts), (len(positions), len(self.owners)))
        matrix.eliminate_zeros()
        return matrix

    def _column_totals(self, values: Matrix) -> Matrix:
        return np.asarray(np.add.reduceat(values, self.starts)[self.owners])


@dataclass(frozen=True)
class Problem:
    """What a party fits its weights to."""

    matrix: sparse.csr_array  # B
    sums: Matrix  # Bᵀy: (P, C)
    task: Family
    parties: int  # M, who all move at once
    dispersion: float = 1.0  # the residuals' variance, over what the model implies
    noise: Matrix | float = 0.0  # (Q, 1): the variance of any noise on the coefficients' scores
    weights: Matrix | float = 1.0  # (n, 1), of the rows; they are in the sums already


def step(
    basis: Basis, fit: AdditiveFit, problem: Problem, logits: Matrix, *, last: bool = False
) -> AdditiveFit:
    """Move by Δw = (M·BᵀCB + P)⁻¹(Bᵀy - Bᵀp - P·w) from the joint logits (n, C), with momentum.

    Each party acts as if its move counted M times, which keeps the sum of all moves stable.
    """
    matrix, parties, now = problem.matrix, problem.parties, fit.coefficients
    by_logit, score, diagonal, ridge = _around(basis, now, problem, logits)
    ridge += NOISE_RIDGE * problem.noise

    def hessian(move: Matrix) -> Matrix:
        rows = by_logit * (matrix @ basis.weights(move))
        return np.asarray(parties * basis.project(matrix.T @ rows) + ridge * move)

    move = _solve(hessian, score - ridge * now, parties * diagonal + ridge)
    move = basis.monotone(now + move) - now
    shift, gain = matrix @ basis.weights(move), (basis.project(problem.sums) * move).sum()

    def loss(length: float) -> float:
        fitted = log_partition(problem, logits + parties * length * shift) / parties
        return float(fitted - length * gain + (ridge * (now + length * move) ** 2).sum() / 2)

    new = now + min(STEP_LENGTHS, key=loss) * move
    momentum = 0 if last else fit.steps / (fit.steps + 3)
    ahead = basis.monotone(new + momentum * (new - fit.previous))
    return AdditiveFit(coefficients=ahead, previous=new, steps=fit.steps + 1)


def noise_costs(basis: Basis, fit: AdditiveFit, problem: Problem, logits: Matrix) -> Matrix:
    """Return how much loss the noise adds through each term: (d,).

    It adds little through one that the evidence has shrunk to nothing.
    """
    _, _, diagonal, ridge = _around(basis, fit.coefficients, problem, logits)
    costs = (problem.noise / (diagonal + ridge)).sum(1)
    return np.bincount(basis.coefficient_owners, costs, len(basis.columns))


def stretch(task: Task, logits: Matrix, targets: Matrix) -> float:
    """Return by how much all logits (n, C) should grow, if held-out targets clearly say so.

    Where classes lie far apart, no party can grow its own logit far until the others do, so
    their separate steps would take dozens of rounds. The factor is rounded to quarters.
    """
    expected = expectation(task, logits)
    by_logit, residuals = curvatures(task, expected), targets - expected
    centred = logits - np.average(logits, 0, by_logit)
    slope, curvature = (residuals * centred).sum(), (by_logit * centred**2).sum() + 1e-9
    if slope < 2 * np.sqrt(curvature * dispersion(task, logits, targets)):
        return 1.0
    return float(1 + min(np.floor(4 * slope / curvature) / 4, 1))


def log_partition(problem: Problem, logits: Matrix) -> float:
    """Return the total loss but for its terms -y·z, which are all that needs the labels."""
    return float((problem.weights * partitions(problem.task, logits)).sum())


def _around(basis: Basis, now: Matrix, problem: Problem, logits: Matrix) -> tuple[Matrix, ...]:
    """Return the rows' curvatures (n, C), and the coefficients' score, Hessian and penalty."""
    matrix, expected = problem.matrix, expectation(problem.task, logits)
    by_logit = problem.weights * curvatures(problem.task, expected)
    score = basis.project(problem.sums - matrix.T @ (problem.weights * expected))
    squares = (basis.curves**2).T
    by_row = (squares @ (matrix.T @ by_logit)) / (squares @ basis.shares).clip(1e-12)
    diagonal = (basis.variances * by_row).clip(1e-9)  # of the Hessian
    spread = problem.dispersion * np.mean(problem.weights**2) / np.mean(problem.weights)
    ridge = _ridge(basis, score + diagonal * now, diagonal, spread * diagonal + problem.noise)
    return by_logit, score, diagonal, ridge


def _ridge(basis: Basis, evidence: Matrix, diagonal: Matrix, noise: Matrix) -> Matrix:
    """Return each coefficient's penalty (Q, C), which needs no validation labels.

    A group's `evidence` is its score without its own fit: `diagonal` times its coefficients,
    plus noise. Each prior variance is weighed by that evidence, and by how common it is among
    the party's other columns (adaptive shrinkage; Stephens, 2017). So a few columns can stand
    out among a thousand that are noise.
    """
    signal = diagonal**2 * PRIOR_VARIANCES[:, None, None]
    total = signal + noise
    surprise = (evidence**2 / total + basis.freedom * np.log(total)).sum(2) / 2
    posterior = likelihood = softmax(-np.add.reduceat(surprise, basis.firsts, 1), 0)
    of_kind = basis.kinds[:, None] == np.array(KINDS)
    for _ in range(20):
        prior = posterior @ of_kind + PRIOR_GROUPS / len(PRIOR_VARIANCES)
        posterior = likelihood * prior[:, basis.kinds]
        posterior /= posterior.sum(0)
    kept = (posterior[:, basis.groups, None] * signal / total).sum(0)
    return np.asarray(diagonal * (1 / kept - 1))


def _solve(hessian: Callable[[Matrix], Matrix], score: Matrix, diagonal: Matrix) -> Matrix:
    """Solve roughly, by conjugate gradients. No matrix is formed, so any width will do."""
    shape = (score.size, score.size)
    operator = LinearOperator(shape, lambda x: hessian(x.reshape(score.shape)).ravel(), dtype=float)
    scales = sparse.diags_array(1 / diagonal.ravel())
    move, _ = cg(operator, score.ravel(), rtol=0.02, maxiter=ITERATIONS, M=scales)
    return np.asarray(move.reshape(score.shape))
