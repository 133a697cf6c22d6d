"""The suppression of shared columns: parties encode and sketch theirs, and each counts once."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mivfl_flwr.config.settings import Settings
from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.io.tables.cells import fold
from mivfl_flwr.models import sketches
from mivfl_flwr.notes import Note, info, warning
from mivfl_flwr.protocol import messages as m
from mivfl_flwr.server import contrasts, terms
from mivfl_flwr.server.model import Column, ServerModel
from mivfl_flwr.server.replies import BadReply
from mivfl_flwr.server.stages.stage import MEBIBYTE, Stage
from mivfl_flwr.server.state import State, TrainingSet
from mivfl_flwr.server.texts import TextParties

COPY = 0.99999  # at most 5 of 4,096 bits differ
CLOSE = 0.98  # distinct columns, such as two months' bills, reach 0.95
FILL_ALLOWANCE = 0.9  # the most that one column's extra gaps may lower that bar
GAP_SLACK = 0.012  # gaps can fall on the rows that matter most
DESCRIPTION = ("name", "type", "read_as", "group", "filled")
FEWEST_SKETCHED = 10  # rows


@dataclass
class SuppressSharedColumns(Stage[m.Prepared]):
    """One exchange of sketches. Copies are muted; close columns stay but share a slot."""

    dry: bool = False
    one_of_close: bool = False  # mute close columns at other parties too, so that no slot spans two

    title = "Finding shared columns"
    reply = m.Prepared

    def most_bytes(self, state: State, party: str) -> int:
        return 64 * MEBIBYTE

    def requests(self, state: State) -> Mapping[str, m.Request]:
        model, training = state.model, state.training
        sketched, settings = _sketched(model.settings, training), model.settings
        excluded = [*settings.exclude, *settings.protected, *filter(None, [settings.weights])]
        return {
            party: m.Prepare(
                ids=training.ids_at(party),
                training=training.at(party, training.is_train),
                sketched=training.at(party, sketched)
                if allowed.sketches and sketched.any()
                else None,
                target=model.target.name,
                split_column=model.settings.split_column,
                exclude=[c for p, c in _addressed(model, excluded) if p in (None, party)],
                dry=self.dry,
                partial=model.for_absence,
                keys=state.alignment.keys,
                wrapped=state.alignment.wrapped.get(party),
                adversarial=model.settings.suppression == "adversarial",
                method=model.settings.method,
                seed=model.settings.seed,
                logits=model.target.logits,
                embedding=model.embedding,
            )
            for party, allowed in state.alignment.terms.items()
        }

    def check(self, state: State, party: str, reply: m.Prepared) -> None:
        if not 0 < len({feature.name for feature in reply.features}) == len(reply.features):
            raise BadReply(party, "It sent no features, or two with one name.")
        features = reply.features + reply.sketched_exclusions
        for bits in (bits for f in features for bits in (f.order, f.amounts, f.grouping)):
            if bits is not None and (bits.dtype, bits.shape) != sketches.LAYOUT:
                raise BadReply(party, "It sent a malformed sketch.")

    def absorb(self, state: State, replies: Mapping[str, m.Prepared]) -> bool:
        model = state.model
        owners = [party for party, reply in replies.items() for _ in reply.features]
        features = [feature for reply in replies.values() for feature in reply.features]
        _check_exclusions(model, replies)
        model.excluded = {party: reply.excluded for party, reply in replies.items()}
        state.notes += _exclusion_notes(replies, owners, features)
        keepers, muted = group(features, _preferences(model, owners, features))
        if self.one_of_close:
            muted = [mute or owners[i] != owners[keepers[i]] for i, mute in enumerate(muted)]
        elif model.for_absence:  # a copy stands in where its keeper's party lacks the row
            muted = [mute and owners[i] == owners[keepers[i]] for i, mute in enumerate(muted)]
        names = [(owners[i], features[i].group or features[i].name) for i in keepers]
        leads: dict[tuple[str, str], int] = {}
        model.columns = [
            Column(
                party=owners[i],
                keeper=keepers[i],
                lead=leads.setdefault(names[i], keepers[i]),
                muted=muted[i],
                **{key: getattr(feature, key) for key in DESCRIPTION},
            )
            for i, feature in enumerate(features)
        ]
        if (
            model.settings.suppression == "sketches"
            and not _sketched(model.settings, state.training).any()
        ):
            text = "Too few rows are held by every party to look for shared columns."
            state.notes.append(info("shared", text))
        state.notes += TextParties(model, state.alignment.terms).notes()
        state.training.binned = all(reply.points for reply in replies.values())
        state.scorecard.points = {party: reply.points for party, reply in replies.items()}
        state.scorecard.digests = {party: reply.digest for party, reply in replies.items()}
        state.training.contrasts = contrasts.among(features, model)
        model.k = terms.checked_k(state, model.settings.k)
        for party in replies:
            own = [place for place, i in enumerate(model.positions(party)) if muted[i]]
            state.notify(m.Mute(features=own), party)
        return True


def _sketched(settings: Settings, training: TrainingSet) -> NDArray[np.bool_]:
    """Sketches compare only over rows that all hold."""
    rows: NDArray[np.bool_] = training.is_train & training.complete()
    few = rows.sum() < min(FEWEST_SKETCHED, training.is_train.sum())
    return rows & (settings.suppression == "sketches" and not few)


def _addressed(model: ServerModel, entries: Sequence[str]) -> list[tuple[str | None, str]]:
    """Read PARTY=COLUMN, or a bare COLUMN, as (party or None, column)."""
    parts = ((entry, *entry.partition("=")[::2]) for entry in entries)
    return [(p, c.strip()) if p in model.parties and c else (None, e) for e, p, c in parts]


def _check_exclusions(model: ServerModel, replies: Mapping[str, m.Prepared]) -> None:
    """A misspelt exclusion would leave the column in."""
    for party, column in _addressed(model, model.settings.exclude):
        if not any(column in r.excluded for p, r in replies.items() if party in (None, p)):
            nobody = f"party {party!r} offers no" if party else "no party offers a"
            raise MIVFLError(
                f"`exclude` names {column!r}, but {nobody} column of that name. "
                "A dry run lists the columns."
            )


def _exclusion_notes(
    replies: Mapping[str, m.Prepared], owners: Sequence[str], features: Sequence[m.Feature]
) -> list[Note]:
    """Say where exclusions matched, and warn of the copies that stay in the model."""
    notes = [
        info("excluded", f"Excluded: {', '.join(map(repr, reply.excluded))}.", party=party)
        for party, reply in replies.items()
        if reply.excluded
    ]
    excluded = [(p, gone) for p, reply in replies.items() for gone in reply.sketched_exclusions]
    close = _compare([*features, *(gone for _, gone in excluded)])[1] if excluded else np.eye(0)
    for kept, place in np.argwhere(close[: len(features), len(features) :]):
        (party, gone), name = excluded[place], features[kept].name
        text = (
            f"column {name!r} says the same as {gone.name!r} at party {party!r}, which is "
            "excluded, and it stays in the model. Exclude it too."
        )
        notes.append(warning("excluded", text, party=owners[kept], column=name))
    return notes


def _preferences(
    model: ServerModel, owners: Sequence[str], features: Sequence[m.Feature]
) -> NDArray[np.int64]:
    """Rank who keeps a column: one named, a party named, a directed or grouped one."""
    ranks = np.array([2 * feature.directed + (feature.group is not None) for feature in features])
    for party, name in _addressed(model, model.settings.keep):
        named = [
            owner == name if party is None else (owner, fold(feature.name)) == (party, fold(name))
            for owner, feature in zip(owners, features, strict=True)
        ]
        if not any(named):
            raise MIVFLError(
                f"`keep` names {name!r}, which is no party, nor a column of one as PARTY=COLUMN."
            )
        ranks[named] = np.maximum(ranks[named], 4 if party is None else 5)
    return ranks


def group(features: Sequence[m.Feature], preferences: Any = 0) -> tuple[list[int], list[bool]]:
    """Return each feature's keeper, and whether it is muted as a copy of another.

    The preferred column keeps a group, then the fullest, then the first. A member must resemble the
    keeper itself, so that a chain of neighbours never joins two distinct columns.
    """
    likeness, close = _compare(features)
    filled = np.array([feature.filled for feature in features])
    keepers, muted = list(range(len(features))), [False] * len(features)
    leaders: list[int] = []
    live: list[int] = []
    for i in np.argsort(-2 * preferences - filled, kind="stable").tolist():
        if copies := [j for j in live if likeness[i, j] >= COPY]:
            keepers[i], muted[i] = keepers[copies[0]], True
            continue
        live.append(i)
        if near := [j for j in leaders if close[i, j]]:
            keepers[i] = near[likeness[i, near].argmax()]
        else:
            leaders.append(i)
    return keepers, muted


def _compare(features: Sequence[m.Feature]) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
    """Return how alike each two features are, and whether they are close: (D, D)."""
    # The likeness of groupings falls about as the square of a correlation.
    likeness = np.maximum(
        np.abs(_likeness([feature.order for feature in features])),
        np.sqrt(_likeness([feature.grouping for feature in features]).clip(0)),
    )
    filled = np.array([feature.filled for feature in features]).clip(1e-9)
    emptier, fuller = np.minimum.outer(filled, filled), np.maximum.outer(filled, filled)
    bar = CLOSE * np.sqrt(emptier / fuller).clip(FILL_ALLOWANCE) - GAP_SLACK * (emptier < 1)
    return likeness, likeness >= bar


def _likeness(bits: Sequence[sketches.Bits | None]) -> NDArray[np.float64]:
    """Return estimated correlations (D, D), with zero where a sketch is absent."""
    likeness = np.zeros((len(bits), len(bits)))
    if present := {i: sketch for i, sketch in enumerate(bits) if sketch is not None}:
        likeness[np.ix_([*present], [*present])] = sketches.correlations([*present.values()])
    return likeness
