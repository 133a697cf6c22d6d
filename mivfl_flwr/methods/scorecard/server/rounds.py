"""A scorecard's training. Parties get noisy sums, and the server the noisy sum of their logits."""

import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from mivfl_flwr.crypto import padded_sums
from mivfl_flwr.crypto.keys import KEY_BYTES, Key, digest
from mivfl_flwr.crypto.padded_sums import Packing
from mivfl_flwr.crypto.seal import CIPHERTEXT_BYTES
from mivfl_flwr.errors import MIVFLError, PartyError
from mivfl_flwr.methods.scorecard import privacy, queries
from mivfl_flwr.methods.scorecard.server import amounts, noise
from mivfl_flwr.methods.scorecard.server.summing import Summing
from mivfl_flwr.models import links
from mivfl_flwr.models.points import POINT
from mivfl_flwr.protocol import messages as m
from mivfl_flwr.server import absence
from mivfl_flwr.server.replies import BadReply, expect_masked, expect_wish
from mivfl_flwr.server.stages import notices
from mivfl_flwr.server.stages.stage import MEBIBYTE, Stage
from mivfl_flwr.server.state import ExplainedRows, State

FEW_PARTIES = 5  # more take smaller steps, and so more rounds
FIRST_STEPS, SECOND_STEPS = 3, 6
AMOUNTS_STEPS, AVERAGED = 5, 3  # an amount's first steps, and those whose predictions are averaged
MOST_BYTES = 2**30  # of ciphertexts from one party


@dataclass
class SumPads(Stage[m.PadSums]):
    """The key lives in this object alone. A job that resumes here makes a new one."""

    first: bool  # of the two releases
    again: bool = False  # for more steps with the second, which cost nothing

    title = "Summing the encrypted pads"
    reply = m.PadSums

    @cached_property
    def _key(self) -> padded_sums.PadKey:
        return padded_sums.PadKey()

    def enter(self, state: State) -> None:
        for party in state.model.parties:
            if (size := self.most_bytes(state, party)) > MOST_BYTES:
                raise MIVFLError(
                    f"Party {party!r} would send {size / 2**30:.1f} GiB of encrypted sums, and the "
                    "limit is 1 GiB. Merge classes, leave columns out, or lower most-rows."
                )
        if not self.again:
            (noise.plan if self.first else noise.refine)(state)
        state.scorecard.pad_key = secrets.token_hex(KEY_BYTES)

    def most_bytes(self, state: State, party: str) -> int:
        return (
            MEBIBYTE + _steps(state, self.first) * _packing(state, party).groups * CIPHERTEXT_BYTES
        )

    def requests(self, state: State) -> Mapping[str, m.Request]:
        made: dict[tuple[str, int], m.SumPads] = {}  # parties with the same rows share their pads
        requests = {}
        for party in state.model.parties:
            packing = _packing(state, party)
            if (shape := (digest(state.training.held[party]), packing.group)) not in made:
                pads = [_pad(state, party, step) for step in range(_steps(state, self.first))]
                encrypted = self._key.encrypt(pads, packing)
                made[shape] = m.SumPads(
                    first=self.first, public_key=self._key.public, pads=encrypted
                )
            requests[party] = made[shape]
        return requests

    def check(self, state: State, party: str, reply: m.PadSums) -> None:
        if reply.products.shape[:2] != (_steps(state, self.first), _packing(state, party).groups):
            raise BadReply(party, "It sent too many or too few encrypted sums.")

    def absorb(self, state: State, replies: Mapping[str, m.PadSums]) -> bool:
        fit = state.scorecard
        for party, reply in replies.items():
            try:
                fit.pad_sums[party] = self._key.decrypt(reply.products, _packing(state, party))
            except ValueError as error:
                raise PartyError(party, f"Its encrypted sums cannot be used: {error}.") from None
            fit.receipts[party] = reply.receipt
        return True


@dataclass
class MaskedRounds(Stage[m.MaskedLogits]):
    """Each party's noise is the same in every round, so that all rounds cost as much as one."""

    first: bool

    title = "Training the scorecard"
    reply = m.MaskedLogits

    def enter(self, state: State) -> None:
        if self.first:
            state.scorecard.logits = np.zeros(state.training.targets.shape)

    def rounds(self, state: State) -> int:
        return _steps(state, self.first)

    def requests(self, state: State) -> Mapping[str, m.Request]:
        fit, training = state.scorecard, state.training
        logits = _logits(state)[training.is_train]
        expected, weights = links.expectation(fit.family, logits), fit.weights[:, None]
        # Rounded apart, so that the labels' part of the sums is the same in every round.
        residuals = _whole(fit.targets) - _whole(weights * expected)
        taught, summing, requests = training.among(training.is_train), _summing(state), {}
        for party in state.model.parties:
            added = noise.lasting(state, party) + noise.passing(state, party, expected)
            requests[party] = m.ScorecardRound(
                family=fit.family,
                outcome=state.model.target.outcome,
                first=self.first,
                number=state.round,
                role=self.role(state, party),
                last=state.round + 1 == _steps(state, self.first),
                padded=padded_sums.added(
                    _pad(state, party, state.round), taught.at(party, residuals)
                ),
                offsets=padded_sums.added(
                    fit.pad_sums[party][state.round],
                    -np.rint(added * queries.SCALE).astype(np.int64),
                ),
                receipt=fit.receipts[party],
                noise=noise.deviations(state, party),
                revision=None if state.round else fit.revisions.get(party),
                mean=fit.mean,
                own_mean=fit.own_means.get(party),
                curvature=(weights * links.curvatures(fit.family, expected)).mean(0),
                dispersion=_dispersion(state, logits) * (fit.weights**2).mean(),
                masking=summing.masking(party),
            )
        return requests

    def check(self, state: State, party: str, reply: m.MaskedLogits) -> None:
        expect_masked(party, reply.masked, *state.training.targets.shape)
        if self.first and state.round + 1 == self.rounds(state):
            expect_wish(party, reply.wish, len(state.model.positions(party)))

    def absorb(self, state: State, replies: Mapping[str, m.MaskedLogits]) -> bool:
        training, fit, last = (
            state.training,
            state.scorecard,
            state.round + 1 == _steps(state, self.first),
        )
        total = _summing(state).total(reply.masked for reply in replies.values())
        fit.logits = total * (POINT if last and not self.first else 1 / privacy.FIXED_POINT)
        fit.revisions = {}
        if fit.family == "regression":
            fit.recent = [*fit.recent, fit.logits][-AVERAGED:]
        if (rows := training.is_validation).any():
            losses = links.losses(fit.family, _logits(state)[rows], training.targets[rows])
            training.improved(m.ALL, float(np.average(losses, 0, training.weights_at(rows))))
        if last and self.first:
            fit.wishes = {party: reply.wish for party, reply in replies.items() if reply.wish}
        elif last:
            self.conclude(state)
        return last

    def role(self, state: State, party: str) -> Literal["step", "restart", "sit-out"]:
        return "step"

    def conclude(self, state: State) -> None:
        state.training.logits = calibrated(state)[state.training.is_validation]
        notices.choose_cutoff(state)


def calibrated(state: State) -> NDArray[Any]:
    """Set the base, and an amount's unit, and return the whole logits (n, C).

    Both come from exact labels, and neither ever reaches a party.
    """
    model, training, fit = state.model, state.training, state.scorecard
    regression, taught = model.target.task == "regression", training.is_train
    if regression:
        amounts.calibrate(state, fit.logits)
    base = training.intercept(fit.family, fit.logits)
    absence.fit(model, training, taught, (base + fit.logits)[taught], fit.family)
    logits = fit.logits + absence.logits(model, ExplainedRows(ids=training.ids, held=training.held))
    base = training.intercept(fit.family, logits)
    if regression:
        taught = taught & ~training.is_validation
        own = (base + logits)[taught], fit.amounts[taught], training.weights_at(taught)
        base = base.astype(float) + amounts.add_up(model.target, *own)
    model.base = base.tolist()
    return np.asarray(base + logits)


def _logits(state: State) -> NDArray[Any]:
    """Add the intercept, which comes from the noisy mean of the labels."""
    fit, taught = state.scorecard, state.scorecard.logits[state.training.is_train]
    return np.asarray(fit.logits + links.intercept(fit.family, taught, fit.mean, fit.weights))


def _dispersion(state: State, logits: NDArray[Any]) -> float:
    """Amounts have variance 1, so the residuals' needs no label."""
    fit, parties = state.scorecard, len(state.model.parties)
    if fit.family != "regression":
        return fit.dispersion
    variance = parties * privacy.noise_share(parties) ** 2
    return float(min(max(1 - logits.var() + 2 * variance, variance), fit.dispersion))


def _steps(state: State, first: bool) -> int:
    """Return a release's steps. Under a low `rounds`, each keeps its share, and at least one."""
    model, more = state.model, max(1, len(state.model.parties) / FEW_PARTIES) ** 0.5
    both = more * np.array(
        [AMOUNTS_STEPS if model.target.task == "regression" else FIRST_STEPS, SECOND_STEPS]
    )
    both *= min(1, model.settings.rounds / both.sum())
    return max(1, round(both[0 if first else 1]))


def _packing(state: State, party: str) -> Packing:
    rows = state.training.among(state.training.is_train).count(party)
    return Packing(rows, sum(state.scorecard.wishes[party].sizes), state.model.target.logits)


def _pad(state: State, party: str, step: int) -> padded_sums.Residues:
    """A pad covers one row's residual in one step, for whichever parties hold the same rows."""
    packing, held = _packing(state, party), state.training.held[party]
    key = Key(bytes.fromhex(state.scorecard.pad_key)).derive(digest(held))
    return padded_sums.pad(key, step, packing.rows, packing.classes)


def _summing(state: State) -> Summing:
    fit = state.scorecard
    nonce = Key(bytes.fromhex(fit.pad_key)).derive("nonce", state.round).secret[:16].hex()
    return Summing(state.training, nonce, Key(bytes.fromhex(fit.step_key)), state.model.for_absence)


def _whole(values: NDArray[Any]) -> NDArray[np.int64]:
    return np.asarray(np.rint(values * queries.RESIDUAL_SCALE), np.int64)
