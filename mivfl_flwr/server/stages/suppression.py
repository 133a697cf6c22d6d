"""The suppression of shared columns: they are matched privately, and each counts once."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mivfl_flwr.config.settings import Settings
from mivfl_flwr.crypto.matching import POINT
from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.io.tables.cells import fold
from mivfl_flwr.notes import Note, info
from mivfl_flwr.protocol import messages as m
from mivfl_flwr.server import terms
from mivfl_flwr.server.likeness import COPY, Likeness, count_bands
from mivfl_flwr.server.model import Column, ServerModel
from mivfl_flwr.server.replies import BadReply
from mivfl_flwr.server.stages.stage import MEBIBYTE, Stage
from mivfl_flwr.server.state import State, TrainingSet
from mivfl_flwr.server.texts import TextParties

DESCRIPTION = ("name", "type", "read_as", "group", "filled")
FEWEST_SKETCHED = 10  # rows


@dataclass
class SuppressSharedColumns(Stage[m.Prepared | m.Reblinded]):
    """Copies are muted, and close columns stay but share a slot.

    In one exchange the parties encode their rows and blind the bands of their sketches. In a
    second, each blinds the others' bands again.
    """

    dry: bool = False
    one_of_close: bool = False  # mute close columns at other parties too, so that no slot spans two
    keeps_copies: bool = False  # mute none across parties

    title = "Finding shared columns"
    reply = m.Prepared | m.Reblinded

    def rounds(self, state: State) -> int:
        return 2

    def most_bytes(self, state: State, party: str) -> int:
        return 256 * MEBIBYTE

    def requests(self, state: State) -> Mapping[str, m.Request]:
        model, training = state.model, state.training
        if state.round:
            seed = model.settings.seed
            return {p: m.Reblind(bands=_others(state, p), seed=seed) for p in state.prepared}
        sketched, settings = _sketched(model.settings, training), model.settings
        of_labels = filter(None, [settings.weights, settings.exposure, settings.as_of])
        excluded = [*settings.exclude, *settings.protected, *of_labels]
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
                adversarial=model.settings.suppression == "adversarial",
                method=model.settings.method,
                seed=model.settings.seed,
                logits=model.target.logits,
                embedding=model.embedding,
            )
            for party, allowed in state.alignment.terms.items()
        }

    def check(self, state: State, party: str, reply: m.Prepared | m.Reblinded) -> None:
        if isinstance(reply, m.Reblinded) != bool(state.round):
            raise BadReply(party, f"Its reply does not answer step {state.step}.")
        if isinstance(reply, m.Reblinded):
            sent, got = (
                {p: (own.dtype, own.shape) for p, own in bands.items()}
                for bands in (_others(state, party), reply.bands)
            )
            if sent != got:
                raise BadReply(party, "It sent malformed bands.")
        elif not 0 < len({feature.name for feature in reply.features}) == len(reply.features):
            raise BadReply(party, "It sent no features, or two with one name.")
        elif (count := count_bands(reply)) and (
            reply.bands is None
            or (reply.bands.dtype, reply.bands.shape) != (np.dtype(np.uint8), (count, POINT))
        ):
            raise BadReply(party, "It sent malformed bands.")

    def absorb(self, state: State, replies: Mapping[str, Any]) -> bool:
        if not state.round:
            _check_exclusions(state.model, replies)
            state.prepared = dict(replies)
            if any(_others(state, party) for party in replies):
                return False
        self._settle(
            state, state.prepared, Likeness(state.prepared, replies if state.round else {})
        )
        state.prepared = {}
        return True

    def record(self, state: State, replies: Mapping[str, m.Prepared], likeness: Likeness) -> None:
        """Keep whatever else a method needs of the parties' descriptions."""

    def _settle(self, state: State, replies: Mapping[str, m.Prepared], likeness: Likeness) -> None:
        model = state.model
        owners = [party for party, reply in replies.items() for _ in reply.features]
        features = [feature for reply in replies.values() for feature in reply.features]
        model.excluded = {party: reply.excluded for party, reply in replies.items()}
        state.notes += _exclusion_notes(replies, owners, likeness)
        keepers, muted = group(likeness, _preferences(model, owners, features))
        if self.one_of_close:
            muted = [mute or owners[i] != owners[keepers[i]] for i, mute in enumerate(muted)]
        elif (
            model.for_absence or self.keeps_copies
        ):  # a copy stands in where its keeper's party lacks the row
            muted = [mute and owners[i] == owners[keepers[i]] for i, mute in enumerate(muted)]
        barred = likeness.close()[: len(owners), len(owners) :].sum(1)
        muted = [bool(mute or barred[i] or barred[keepers[i]]) for i, mute in enumerate(muted)]
        if all(muted):
            raise MIVFLError("Every column is excluded, or a copy of one that is.")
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
        self.record(state, replies, likeness)
        model.k = terms.checked_k(state, model.settings.k)
        for party in replies:
            own = [place for place, i in enumerate(model.positions(party)) if muted[i]]
            state.notify(m.Mute(features=own), party)


def _others(state: State, party: str) -> dict[str, NDArray[np.uint8]]:
    """Return the bands that a party is to blind again. One without any matches none."""
    bands = {
        p: r.bands for p, r in state.prepared.items() if count_bands(r) and r.bands is not None
    }
    return {p: own for p, own in bands.items() if p != party and party in bands}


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
    replies: Mapping[str, m.Prepared], owners: Sequence[str], likeness: Likeness
) -> list[Note]:
    """Say where exclusions matched, and which copies go with them."""
    notes = [
        info("excluded", f"Excluded: {', '.join(map(repr, reply.excluded))}.", party=party)
        for party, reply in replies.items()
        if reply.excluded
    ]
    excluded = [(p, gone) for p, reply in replies.items() for gone in reply.sketched_exclusions]
    for kept, place in np.argwhere(likeness.close()[: len(owners), len(owners) :]):
        (party, gone), name = excluded[place], likeness.features[kept].name
        text = (
            f"Column {name!r} says the same as {gone.name!r} at party {party!r}, which is "
            "excluded, so it is left out too."
        )
        notes.append(info("excluded", text, party=owners[kept], column=name))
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


def group(found: Likeness, preferences: NDArray[np.int64]) -> tuple[list[int], list[bool]]:
    """Return each feature's keeper, and whether it is muted as a copy of another.

    The preferred column keeps a group, then the fullest, then the first. A member must resemble the
    keeper itself, so that a chain of neighbours never joins two distinct columns.
    """
    likeness, close, filled = found.estimates, found.close(), found.filled[: len(preferences)]
    keepers, muted = list(range(len(filled))), [False] * len(filled)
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
