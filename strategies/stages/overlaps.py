"""Have the parties encode their columns, and find those that are held more than once."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from mivfl_flwr import messages as m
from mivfl_flwr.maths import sketches

from ..model import Column
from ..state import State
from . import contrasts
from .stage import MEBIBYTE, BadReply, Stage

COPY = 0.99999  # at most 5 of 4,096 bits differ
CLOSE = 0.98  # distinct columns, such as two months' bills, reach 0.95
FILL_ALLOWANCE = 0.9  # the most that one column's extra gaps may lower that bar
GAP_SLACK = 0.012  # gaps can fall on the rows that matter most
DESCRIPTION = ("name", "type", "read_as", "filled")


class FindOverlaps(Stage[m.Prepared]):
    """One exchange of sketches. Copies are muted; close columns stay but share a slot."""

    title = "Finding shared columns"
    reply = m.Prepared

    def most_bytes(self, state: State, party: str) -> int:
        return 64 * MEBIBYTE

    def requests(self, state: State) -> Mapping[str, m.Request]:
        model = state.model
        request = m.Prepare(
            ids=[*state.learning.ids],
            training=state.learning.training,
            target=model.target.name,
            method=model.settings.method,
            seed=model.settings.seed,
            logits=model.target.logits,
            embedding=model.embedding,
            sketch=model.settings.suppression == "sketches",
        )
        return dict.fromkeys(model.parties, request)

    def check(self, state: State, party: str, reply: m.Prepared) -> None:
        if not 0 < len({feature.name for feature in reply.features}) == len(reply.features):
            raise BadReply(party, "It sent no features, or two with one name.")
        for bits in (bits for f in reply.features for bits in (f.order, f.amounts, f.grouping)):
            if bits is not None and (bits.dtype, bits.shape) != sketches.LAYOUT:
                raise BadReply(party, "It sent a malformed sketch.")

    def absorb(self, state: State, replies: Mapping[str, m.Prepared]) -> bool:
        model = state.model
        owners = [party for party, reply in replies.items() for _ in reply.features]
        features = [feature for reply in replies.values() for feature in reply.features]
        keepers, muted = group(features)
        model.columns = [
            Column(
                party=party,
                keeper=keeper,
                muted=mute,
                **{key: getattr(feature, key) for key in DESCRIPTION},
            )
            for party, feature, keeper, mute in zip(owners, features, keepers, muted, strict=True)
        ]
        state.learning.contrasts = contrasts.among(features, model)
        model.k = model.checked_k(model.settings.k)
        for party, _reply in replies.items():
            own = [place for place, i in enumerate(model.positions(party)) if muted[i]]
            state.notify(m.Mute(features=own), party)
        return True


def group(features: Sequence[m.Feature]) -> tuple[list[int], list[bool]]:
    """Return each feature's keeper, and whether it is muted as a copy of another.

    The fullest column keeps a group, and then the first. A member must resemble the
    keeper itself, so that a chain of neighbours never joins two distinct columns.
    """
    # The likeness of groupings falls about as the square of a correlation.
    likeness = np.maximum(
        np.abs(_likeness([feature.order for feature in features])),
        np.sqrt(_likeness([feature.grouping for feature in features]).clip(0)),
    )
    filled = np.array([feature.filled for feature in features])
    emptier, fuller = np.minimum.outer(filled, filled), np.maximum.outer(filled, filled)
    bar = CLOSE * np.sqrt(emptier / fuller).clip(FILL_ALLOWANCE) - GAP_SLACK * (emptier < 1)
    close = likeness >= bar
    keepers, muted = list(range(len(features))), [False] * len(features)
    leaders: list[int] = []
    live: list[int] = []
    for i in np.argsort(-filled, kind="stable").tolist():
        if copies := [j for j in live if likeness[i, j] >= COPY]:
            keepers[i], muted[i] = keepers[copies[0]], True
            continue
        live.append(i)
        if near := [j for j in leaders if close[i, j]]:
            keepers[i] = near[likeness[i, near].argmax()]
        else:
            leaders.append(i)
    return keepers, muted


def _likeness(bits: Sequence[sketches.Bits | None]) -> NDArray[np.float64]:
    """Return estimated correlations (D, D), with zero where a sketch is absent."""
    likeness = np.zeros((len(bits), len(bits)))
    if present := {i: sketch for i, sketch in enumerate(bits) if sketch is not None}:
        likeness[np.ix_([*present], [*present])] = sketches.correlations([*present.values()])
    return likeness
