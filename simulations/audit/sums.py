"""What a scorecard's party can work out about single rows from its sums."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse.linalg import LinearOperator, cg

from mivfl_flwr.methods.scorecard import privacy, queries
from mivfl_flwr.methods.scorecard.party.planning import queries_of
from mivfl_flwr.methods.scorecard.party.training import noisy_sums
from mivfl_flwr.models import links
from mivfl_flwr.protocol import messages as m
from mivfl_flwr.seeds import generator
from mivfl_flwr.server.labels import splits
from simulations.audit import views
from simulations.audit.inference import Matrix
from simulations.audit.recording import Recording

RETRAININGS = 10


def retrainings(run: Recording) -> int:
    """Count the retrainings to attack: ten, unless a deployment's ledger would refuse some."""
    model = run.state.model
    allowed = privacy.cost_of(model.settings.label_budget) / privacy.cost_of(model.epsilon or 1)
    return int(np.clip(allowed - 1, 0, RETRAININGS)) if model.epsilon else 0


@dataclass
class Sums:
    """Each guess has a line for each attacked row."""

    run: Recording
    party: str

    def labels(self) -> Matrix:
        """Guess the labels from the first step's sums, in which the prediction is the mean."""
        return self._solve(self._taught[None], self._label_sums[None], self._prior)

    def labels_after_retraining(self) -> Matrix:
        """Add the sums of more trainings, each with another seed, and so another split and noise.

        They are worked out here, with this run's bins and size of noise.
        """
        run, settings, fit = self.run, self.run.state.model.settings, self.run.state.scorecard
        seeds = range(settings.seed + 1, settings.seed + 1 + retrainings(run))
        made = (
            splits.at_random(self.run.everyone.ids, settings.model_copy(update={"seed": s}))
            for s in seeds
        )
        parts = [splits.TRAIN] + [splits.VALIDATION] * bool(run.state.training.is_train.all())
        taught = np.array([self._taught, *(np.isin(split, parts) & self._held for split in made)])
        labels = run.targets(run.everyone.ids)
        if fit.amounts.size:  # as the server turned them into targets
            amounts = np.sort(fit.amounts[run.state.training.is_train, 0])
            labels = np.interp(
                run.labels.of(run.everyone.ids), amounts, np.sort(fit.targets[:, 0])
            )[:, None]
        sums = self._design.T @ (taught[:, :, None] * labels)
        sums += generator("retrainings", self.party).normal(size=sums.shape)
        return self._solve(taught, np.array([self._label_sums, *sums[1:]]), self._prior)

    def predictions(self) -> Matrix:
        """Guess the joint predictions, by which the later steps' sums differ from the first's."""
        (opening, first), *later = self._steps[0]
        count, own = self._columns_sums, self._prior - opening.mean
        if (revision := (second := self._steps[1])[0][0].revision) is not None:
            first, later = first[:count] + revision, second
        moved = self._design.T @ (self._taught[:, None] * own)  # where the steps say nothing more
        if later:
            late = np.mean([sums[:count] for _, sums in later[len(later) // 2 :]], 0)
            moved[:count] = (first[:count] - late) / self._releases[2][:count]
        found = self._solve(self._taught[None], moved[None], own, noise=0.25)
        return np.asarray(found - own[self.run.rows])

    def _solve(self, taught: NDArray[Any], sums: Matrix, prior: Matrix, noise: float = 1) -> Matrix:
        """Return the likeliest values (n, C), given noisy sums (R, Q, C) over R sets of rows."""
        design, taught = self._design, taught[:, :, None]
        ridge = noise**2 / self._opening.curvature.mean()

        def spread(duals: Matrix) -> Matrix:
            by_set = design @ duals.reshape(sums.shape).transpose(1, 0, 2).reshape(
                design.shape[1], -1
            )
            return np.asarray(
                (by_set.reshape(len(design), len(sums), -1) * taught.swapaxes(0, 1)).sum(1)
            )

        def gather(values: Matrix) -> Matrix:
            by_set = (taught * values).swapaxes(0, 1).reshape(len(design), -1)
            return np.asarray(
                (design.T @ by_set).reshape(-1, len(sums), sums.shape[2]).swapaxes(0, 1)
            )

        # With random sets, the system is nearly their overlaps times the design's Gram matrix.
        (a, sets), (b, axes) = (
            np.linalg.eigh(taught[..., 0] * 1.0 @ taught[..., 0].T / len(design)),
            self._gram,
        )

        def roughly(flat: Matrix) -> Matrix:
            turned = np.tensordot(sets.T, axes.T @ flat.reshape(sums.shape), 1)
            return np.asarray(
                axes @ np.tensordot(sets, turned / (np.outer(a, b) + ridge)[..., None], 1)
            ).ravel()

        shape = (sums.size, sums.size)
        system = LinearOperator(shape, lambda x: gather(spread(x)).ravel() + ridge * x, dtype=float)
        guide = LinearOperator(shape, roughly, dtype=float)
        duals, _ = cg(system, (sums - gather(prior)).ravel(), rtol=1e-4, maxiter=20, M=guide)
        return np.asarray((prior + spread(duals))[self.run.rows])

    @cached_property
    def _steps(self) -> list[list[tuple[m.ScorecardRound, Matrix]]]:
        """Each release's requests, with their sums."""
        model, steps = self.run.models[self.party], []
        for first in (True, False):
            asked = queries_of(model, self._inputs[self._taught], first=first)
            requests = (request for request, _ in self.run.tap.of(self.party, m.ScorecardRound))
            steps.append([(r, noisy_sums(r, model, asked)) for r in requests if r.first == first])
        return steps

    @property
    def _opening(self) -> m.ScorecardRound:
        return next(self.run.tap.of(self.party, m.ScorecardRound))[0]

    @property
    def _columns_sums(self) -> int:
        sizes = self.run.state.scorecard.wishes[self.party].sizes
        return sum(sizes[: len(self.run.models[self.party].bins)])

    @cached_property
    def _releases(self) -> tuple[Matrix, Matrix, Matrix]:
        """Put both releases side by side: A, the noisy Aᵀy, and the noise's deviation (Q, 1)."""
        (opening, first), (request, second) = (steps[0] for steps in self._steps)
        early, late = (self._matrix(first=f) for f in (True, False))
        first = first + early[self._taught].sum(0)[:, None] * opening.mean
        second = second + late[self._taught].T @ self._prior[self._taught]
        noise, revised = np.append(opening.noise, request.noise), 0
        if request.revision is not None:  # the second release's sums of columns add no more
            revised = len(request.revision)
            first[:revised] += request.revision
            noise = np.concatenate(
                [request.noise[:revised], opening.noise[revised:], request.noise[revised:]]
            )
        return (
            np.hstack([early, late[:, revised:]]),
            np.vstack([first, second[revised:]]),
            noise[:, None],
        )

    def _matrix(self, *, first: bool) -> Matrix:
        """The screen leaves out the last rows of a long table, so the taught ones go first."""
        order = np.argsort(~self._taught, kind="stable")
        asked = queries_of(self.run.models[self.party], self._inputs[order], first=first)
        left, right = asked.factors
        return np.asarray((left @ right.toarray() / queries.UNIT)[np.argsort(order)])

    @property
    def _label_sums(self) -> Matrix:
        return np.asarray(self._releases[1] / self._releases[2])

    @cached_property
    def _prior(self) -> Matrix:
        """The party's own prediction."""
        first, logits = self._opening, views.own_logits(self.run, self.party, self.run.everyone)
        return links.expectation(
            first.family, logits + links.intercept(first.family, logits, first.mean)
        )

    @property
    def _held(self) -> NDArray[np.bool_]:
        return self.run.everyone.held[self.party]

    @cached_property
    def _taught(self) -> NDArray[np.bool_]:
        is_train = self.run.state.training.is_train
        return np.asarray(np.pad(is_train, (0, len(self._held) - len(is_train))) & self._held)

    @cached_property
    def _inputs(self) -> NDArray[Any]:
        return self.run.inputs(self.party, self.run.everyone)

    @cached_property
    def _design(self) -> Matrix:
        """A, scaled so that the noise on every sum has deviation 1."""
        return np.asarray(self._releases[0] / self._releases[2].T)

    @cached_property
    def _gram(self) -> tuple[Matrix, Matrix]:
        return np.linalg.eigh(self._design.T @ self._design)
