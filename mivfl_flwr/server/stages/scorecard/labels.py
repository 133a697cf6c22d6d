"""The scorecard's one use of the labels: each party gets their sums by bin, with noise."""

import math
from collections.abc import Mapping
from functools import cached_property
from typing import Any

from numpy.typing import NDArray

from mivfl_flwr.crypto import label_sums
from mivfl_flwr.crypto.keys import Key, digest
from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.io.tables.cells import fold
from mivfl_flwr.models.scorecard import ROWS_PER_POINT
from mivfl_flwr.notes import Note, warning
from mivfl_flwr.protocol import messages as m
from mivfl_flwr.server.labels.label_noise import Secret
from mivfl_flwr.server.replies import BadReply
from mivfl_flwr.server.stages.stage import MEBIBYTE, Stage
from mivfl_flwr.server.state import State

CLIP = 4.0  # deviations, beyond which an amount would stand out in its sums
LONG = 3000  # training rows, from which more noise costs little
SMALL = 1000  # and below which the sums may say much about single labels
RARE_SHARE, RARE_ROWS = 0.05, 100
MOST_BYTES = 2**30  # of ciphertexts from one party


class SumLabelsOnce(Stage[m.EncryptedSums]):
    """The key lives in this object alone. A job that resumes here makes a new one."""

    title = "Summing the encrypted labels"
    reply = m.EncryptedSums

    @cached_property
    def _key(self) -> label_sums.LabelKey:
        return label_sums.LabelKey()

    def enter(self, state: State) -> None:
        model, training, fit = state.model, state.training, state.scorecard
        rare = _rarest(state) < max(RARE_ROWS, RARE_SHARE * model.rows)
        heaviest = 1.0 if training.weights is None else float(training.weights.max())
        for party in model.parties:
            if (size := self.most_bytes(state, party)) > MOST_BYTES:
                raise MIVFLError(
                    f"Party {party!r} would send {size / 2**30:.1f} GiB of encrypted sums, and the "
                    "limit is 1 GiB. Merge classes, leave columns out, or lower most-rows."
                )
            more = rare or model.rows >= LONG or _crowded(state, party)
            columns = len(model.positions(party))
            fit.noise[party] = heaviest * (max(1, math.sqrt(columns) / 2) if more else 1)
        targets, deviation = _targets(state), max(fit.noise.values())
        noise = _noise_key(state, "mean", deviation).normal(targets.shape[1])
        total = targets.sum(0) + deviation * noise
        fit.mean = total / (
            model.rows if training.weights is None else training.weights[training.is_train].sum()
        )
        state.notes += _warnings(state)

    def most_bytes(self, state: State, party: str) -> int:
        return MEBIBYTE + math.prod(_shape(state, party)) * label_sums.CIPHERTEXT_BYTES

    def requests(self, state: State) -> Mapping[str, m.Request]:
        taught, targets = state.training.among(state.training.is_train), _targets(state)
        return {
            party: m.SumLabels(
                public_key=self._key.public, targets=self._key.encrypt(taught.at(party, targets))
            )
            for party in state.model.parties
        }

    def check(self, state: State, party: str, reply: m.EncryptedSums) -> None:
        if reply.products.shape[:2] != _shape(state, party):
            raise BadReply(party, "It sent too many or too few encrypted sums.")
        try:
            label_sums.check_products(reply.products)
        except ValueError as error:
            raise BadReply(party, f"Its encrypted sums cannot be used: {error}.") from None

    def absorb(self, state: State, replies: Mapping[str, m.EncryptedSums]) -> bool:
        """The same job gets the same noise, and any change to it gets all new noise."""
        model, fit, releases = state.model, state.scorecard, {}
        for party, reply in replies.items():
            # A muted column's sums are noise alone, which would come off another run's.
            muted = [model.columns[i].muted for i in model.positions(party)]
            job = (digest(state.training.held[party]), fit.digests[party], muted, fit.noise[party])
            key, points = _noise_key(state, party, *job), fit.points[party]
            noise = fit.noise[party] * key.normal(points, model.target.logits)
            fit.receipts[party] = reply.receipt
            fit.sums[party] = self._key.decrypt(reply.products, _rows(state, party), points, noise)
            releases[party] = key.derive("release").secret[:8].hex()
        if state.deployed:
            state.notes += _count(state, releases)
        return True


def _targets(state: State) -> NDArray[Any]:
    """Return the training rows' targets (n, C), clipped and weighted."""
    training = state.training
    targets = training.targets[training.is_train]
    if state.model.target.task == "regression":
        targets = targets.clip(-CLIP, CLIP)
    weights = training.weights_at(training.is_train)
    return targets if weights is None else targets * weights[:, None]


def _noise_key(state: State, *job: Any) -> Key:
    """Return a key that changes with the rows, their split and their labels, and with `job`."""
    settings, training = state.model.settings, state.training
    secret = (
        Secret.open(settings.secret_file).key if state.deployed else f"simulation {settings.seed}"
    )
    labels = digest(training.is_train, _targets(state))
    return Key(secret.encode()).derive("label sums", training.ids, labels, *job)


def _rows(state: State, party: str) -> int:
    return state.training.among(state.training.is_train).count(party)


def _shape(state: State, party: str) -> tuple[int, int]:
    groups = label_sums.groups(_rows(state, party), state.scorecard.points[party])
    return groups, state.model.target.logits


def _crowded(state: State, party: str) -> bool:
    """Whether a party has more sums than its rows can hide."""
    return state.scorecard.points[party] * ROWS_PER_POINT > _rows(state, party)


def _rarest(state: State) -> float:
    """Count the training rows of the smallest class, or the few that carry an amount's variance."""
    if state.model.target.task == "regression":
        squares = state.training.targets[state.training.is_train].clip(-CLIP, CLIP) ** 2
        rows = float(squares.sum() ** 2 / (squares**2).sum().clip(1e-12))
        return rows if rows < RARE_SHARE * state.model.rows else math.inf
    counts = state.training.targets[state.training.is_train].sum(0)
    return float(min(counts.min(), state.model.rows - counts.max()))


def _warnings(state: State) -> list[Note]:
    causes = [
        f"party {party!r} has too many columns for its {_rows(state, party):,} training rows"
        if _crowded(state, party)
        else f"party {party!r} has only {_rows(state, party):,} training rows"
        for party in state.model.parties
        if _crowded(state, party) or _rows(state, party) < SMALL
    ][:1]
    if (rarest := _rarest(state)) < RARE_ROWS:
        amounts = state.model.target.task == "regression"
        few = "the amounts stand out in" if amounts else "the smallest class has"
        causes.append(f"{few} only {max(rarest, 0):.0f} training rows")
    text = (
        f"the labels may not be safe: {', and '.join(causes)}. Parties can then work some out "
        "from their sums. `mivfl audit` measures how many."
    )
    return [warning("label-sums", text)] if causes else []


def _count(state: State, releases: Mapping[str, str]) -> list[Note]:
    """Record the sums that are about to leave, and warn of a party that has had others."""
    path, notes = state.model.settings.secret_file, []
    secret = Secret.open(path)
    for party, release in releases.items():
        known = secret.releases.setdefault(fold(state.model.target.name), {}).setdefault(party, [])
        known += [] if release in known else [release]
        if len(known) > 1:
            text = (
                f"it has now had {len(known)} different sets of sums of these labels. Where they "
                "cover the same people, each set says more about their labels."
            )
            notes.append(warning("label-sums", text, party=party))
    secret.keep(path)
    return notes
