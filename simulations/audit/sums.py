"""What a scorecard's party can work out about single rows from its sums."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse.linalg import LinearOperator, cg

from mivfl_flwr.methods.scorecard import privacy, queries
from mivfl_flwr.methods.scorecard.party.reasons import unmuted
from mivfl_flwr.methods.scorecard.party.training import noisy_sums
from mivfl_flwr.methods.scorecard.queries import Queries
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
        taught = np.array([self._taught, *((split == splits.TRAIN) & self._held for split in made)])
        target, labels = run.state.model.target, run.targets(self.run.everyone.ids)
        labels = (labels * target.deviation / fit.deviation).clip(*fit.bounds)
        sums = self._design.T @ (taught[:, :, None] * labels)
        sums += self._steps[0][0].noise * generator("retrainings", self.party).normal(
            size=sums.shape
        )
        return self._solve(taught, np.array([self._label_sums, *sums[1:]]), self._prior)

    def predictions(self) -> Matrix:
        """Guess the joint predictions, by which the later steps' sums differ from the first's."""
        (_, first), *later = self._steps
        moved = first - np.mean([sums for _, sums in later[len(later) // 2 :] or self._steps], 0)
        own = self._prior - self._steps[0][0].mean
        return self._solve(self._taught[None], moved[None], own, noise=0.25) - own[self.run.rows]

    def _solve(self, taught: NDArray[Any], sums: Matrix, prior: Matrix, noise: float = 1) -> Matrix:
        """Return the likeliest values (n, C), given noisy sums (R, Q, C) over R sets of rows."""
        first, design, taught = self._steps[0][0], self._design, taught[:, :, None]
        ridge = (noise * first.noise) ** 2 / first.curvature.mean()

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
    def _steps(self) -> list[tuple[m.ScorecardRound, Matrix]]:
        model = self.run.models[self.party]
        asked = Queries(model.bins, self._inputs[self._taught])
        requests = (request for request, _ in self.run.tap.of(self.party, m.ScorecardRound))
        return [(request, noisy_sums(request, model, asked)) for request in requests]

    @cached_property
    def _label_sums(self) -> Matrix:
        request, sums = self._steps[0]
        return np.asarray(sums + self._design[self._taught].sum(0)[:, None] * request.mean)

    @cached_property
    def _prior(self) -> Matrix:
        """The party's own prediction."""
        first, logits = self._steps[0][0], views.own_logits(self.run, self.party, self.run.everyone)
        return links.expectation(
            first.task, logits + links.intercept(first.task, logits, first.mean)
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
        return unmuted(self.run.models[self.party], self.run.inputs(self.party, self.run.everyone))

    @cached_property
    def _design(self) -> Matrix:
        left, right = Queries(self.run.models[self.party].bins, self._inputs).factors
        return np.asarray(left @ right.toarray() / (queries.BIN_SCALE * queries.MIX_SCALE))

    @cached_property
    def _gram(self) -> tuple[Matrix, Matrix]:
        return np.linalg.eigh(self._design.T @ self._design)
