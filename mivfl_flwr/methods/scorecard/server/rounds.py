"""A scorecard's training. Parties get noisy sums, and the server the noisy sum of their logits."""

import math
import secrets
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mivfl_flwr.crypto import padded_sums
from mivfl_flwr.crypto.keys import KEY_BYTES, Key, digest
from mivfl_flwr.crypto.padded_sums import Packing
from mivfl_flwr.crypto.seal import CIPHERTEXT_BYTES
from mivfl_flwr.errors import MIVFLError, PartyError
from mivfl_flwr.methods.scorecard import card, queries
from mivfl_flwr.methods.scorecard.server import noise
from mivfl_flwr.methods.scorecard.server.summing import Summing
from mivfl_flwr.models import links
from mivfl_flwr.models.points import POINT
from mivfl_flwr.protocol import messages as m
from mivfl_flwr.server import absence
from mivfl_flwr.server.replies import BadReply, expect_masked
from mivfl_flwr.server.stages import notices
from mivfl_flwr.server.stages.stage import MEBIBYTE, Stage
from mivfl_flwr.server.state import State

ROUNDS, FEW_PARTIES = 8, 5  # more parties take smaller steps, and so more rounds
MOST_BYTES = 2**30  # of ciphertexts from one party


class SumPads(Stage[m.PadSums]):
    """The key lives in this object alone. A job that resumes here makes a new one."""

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
        noise.plan(state)
        state.scorecard.pad_key = secrets.token_hex(KEY_BYTES)

    def most_bytes(self, state: State, party: str) -> int:
        return MEBIBYTE + _steps(state) * _packing(state, party).groups * CIPHERTEXT_BYTES

    def requests(self, state: State) -> Mapping[str, m.Request]:
        made: dict[tuple[str, int], m.SumPads] = {}  # parties with the same rows share their pads
        requests = {}
        for party in state.model.parties:
            packing = _packing(state, party)
            if (shape := (digest(state.training.held[party]), packing.group)) not in made:
                pads = [_pad(state, party, step) for step in range(_steps(state))]
                encrypted = self._key.encrypt(pads, packing)
                made[shape] = m.SumPads(public_key=self._key.public, pads=encrypted)
            requests[party] = made[shape]
        return requests

    def check(self, state: State, party: str, reply: m.PadSums) -> None:
        if reply.products.shape[:2] != (_steps(state), _packing(state, party).groups):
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


class MaskedRounds(Stage[m.MaskedLogits]):
    """Each party's noise is the same in every round, so that all rounds cost as much as one."""

    title = "Training the scorecard"
    reply = m.MaskedLogits

    def enter(self, state: State) -> None:
        state.scorecard.logits = np.zeros(state.training.targets.shape)

    def rounds(self, state: State) -> int:
        return _steps(state)

    def requests(self, state: State) -> Mapping[str, m.Request]:
        fit, training, task = state.scorecard, state.training, state.model.target.task
        logits = _logits(state)[training.is_train]
        expected, weights = links.expectation(task, logits), fit.weights[:, None]
        targets = training.targets[training.is_train].clip(*fit.bounds)
        # Rounded apart, so that the labels' part of the sums is the same in every round.
        residuals = _whole(weights * targets) - _whole(weights * expected)
        taught, summing, requests = training.among(training.is_train), _summing(state), {}
        for party in state.model.parties:
            added = noise.lasting(state, party) + noise.passing(state, party, expected)
            requests[party] = m.ScorecardRound(
                task=task,
                number=state.round,
                last=state.round + 1 == _steps(state),
                padded=padded_sums.added(
                    _pad(state, party, state.round), taught.at(party, residuals)
                ),
                offsets=padded_sums.added(
                    fit.pad_sums[party][state.round],
                    -np.rint(added * queries.SCALE).astype(np.int64),
                ),
                receipt=fit.receipts[party],
                noise=math.hypot(fit.noise, noise.STEP_NOISE * fit.span),
                mean=fit.mean,
                curvature=(weights * links.curvatures(task, expected)).mean(0),
                dispersion=_dispersion(state, logits) * (fit.weights**2).mean(),
                masking=summing.masking(party),
            )
        return requests

    def check(self, state: State, party: str, reply: m.MaskedLogits) -> None:
        expect_masked(party, reply.masked, *state.training.targets.shape)

    def absorb(self, state: State, replies: Mapping[str, m.MaskedLogits]) -> bool:
        training, fit, last = state.training, state.scorecard, state.round + 1 == _steps(state)
        total = _summing(state).total(reply.masked for reply in replies.values())
        fit.logits = total * (POINT if last else 1 / card.FIXED_POINT)
        held_out = ~training.is_train
        losses = links.losses(
            state.model.target.task, _logits(state)[held_out], training.targets[held_out]
        )
        training.improved(m.ALL, float(np.average(losses, 0, training.weights_at(held_out))))
        if last:
            _calibrate(state)
        return last


def _calibrate(state: State) -> None:
    """Set the base, and an amount's unit, from exact labels. Neither ever reaches a party."""
    model, training, logits = state.model, state.training, state.scorecard.logits
    if model.target.task == "regression":
        (variance, covariance), _ = np.cov(logits.T, training.targets.T, aweights=training.weights)
        slope = max(covariance / variance, 1e-9) if variance > 1e-12 else 1.0
        model.target.deviation *= slope
        training.targets = training.targets / slope
    base = training.intercept(model.target.task, logits)
    shift, logits = absence.fit(model, training, np.ones(len(logits), bool), base + logits)
    model.base, training.logits = (base + shift).tolist(), logits[~training.is_train]
    notices.choose_cutoff(state)


def _logits(state: State) -> NDArray[Any]:
    """Add the intercept, which comes from the noisy mean of the labels."""
    fit, taught = state.scorecard, state.scorecard.logits[state.training.is_train]
    return np.asarray(
        fit.logits + links.intercept(state.model.target.task, taught, fit.mean, fit.weights)
    )


def _dispersion(state: State, logits: NDArray[Any]) -> float:
    """Amounts have variance 1, so the residuals' needs no label."""
    if state.model.target.task != "regression":
        return 1.0
    parties = len(state.model.parties)
    variance = parties * card.noise_share(parties) ** 2
    return float(np.clip(1 - logits.var() + 2 * variance, variance, 1))


def _steps(state: State) -> int:
    needed = round(ROUNDS * max(1, len(state.model.parties) / FEW_PARTIES) ** 0.5)
    return min(needed, state.model.settings.rounds)


def _packing(state: State, party: str) -> Packing:
    rows = state.training.among(state.training.is_train).count(party)
    return Packing(rows, state.scorecard.sums[party], state.model.target.logits)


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
