"""Meet the parties, and agree on the rows."""

import secrets
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from mivfl_flwr.config.settings import Alignment
from mivfl_flwr.crypto import matching
from mivfl_flwr.crypto.keys import KEY_BYTES, Key
from mivfl_flwr.errors import MIVFLError, PartyError
from mivfl_flwr.io.tables import limits
from mivfl_flwr.io.tables.cells import fold
from mivfl_flwr.io.tables.ids import diagnose, diagnose_blindly
from mivfl_flwr.io.tables.keys import KeyList, Keys, as_keys, places_in
from mivfl_flwr.notes import Note, info, warning
from mivfl_flwr.protocol import messages as m
from mivfl_flwr.server.replies import BadReply
from mivfl_flwr.server.stages.stage import MEBIBYTE, Stage
from mivfl_flwr.server.state import AlignedRows, State

Held = dict[str, NDArray[np.bool_]]


@dataclass
class Align(Stage[m.Welcome]):
    """One exchange, which fills `state.alignment` and then calls `then`."""

    wanted: Sequence[str] | None  # None takes every row that any party holds
    then: Callable[[State], None]
    rows: int | None = None  # that every table must have, if they are aligned by position
    masks: bool = False  # whether to ask for what masked sums need

    title = "Aligning rows"
    reply = m.Welcome

    @abstractmethod
    def held(self, keys: Keys, notes: list[Note], replies: Mapping[str, m.Welcome]) -> Held:
        """Mark, among the rising `keys`, those that each party holds, and note doubts."""

    @cached_property
    def _wanted(self) -> list[str]:
        return sorted(set(self.wanted or ()))

    def most_bytes(self, state: State, party: str) -> int:
        return 1024 * MEBIBYTE

    def requests(self, state: State) -> Mapping[str, m.Hello]:
        action: m.Action = "explain" if state.model.columns else "train"
        settings = state.model.settings
        hello = m.Hello(
            parties=state.present,
            action=action,
            method=settings.method,
            masks=self.masks,
            seed=settings.seed,
            simulation=self.masks and not state.deployed,
        )
        return dict.fromkeys(state.present, hello)

    def check(self, state: State, party: str, reply: m.Welcome) -> None:
        if reply.by_position != (state.model.id_column is None):
            raise PartyError(
                party, "To align rows by position, it and the server both need id_column=None."
            )
        if self.masks and not reply.public_key:
            raise BadReply(party, "It sent no public key.")

    def absorb(self, state: State, replies: Mapping[str, m.Welcome]) -> bool:
        replies = _without_label_partitions(state, replies)
        sizes = {party: reply.rows for party, reply in replies.items()}
        if state.model.id_column is None:
            _require_equal_lengths(sizes, self.rows)
        keys = _union(replies) if self.wanted is None else _checked_keys(self._wanted)
        held, order = self.held(keys, state.notes, replies), _numbers_first(keys)
        ids = KeyList(keys[order]) if self.wanted is None else [self._wanted[i] for i in order]
        nobody = np.zeros(len(keys), bool)
        holding = {party: held.get(party, nobody)[order] for party in state.model.parties}
        used = (np.any if state.model.for_absence else np.all)([*holding.values()], 0)
        if not used.any() and (self.wanted is None or not state.model.columns):
            counts = ", ".join(f"{party!r} holds {holding[party].sum()}" for party in held)
            raise MIVFLError(
                f"No common IDs: of the {len(ids)} in play, {counts}, and none is held by "
                "all. Check that the files have the same kind of ID, written the same way. "
                + " ".join(map(str, state.notes))
            )
        state.alignment = AlignedRows(
            ids=ids,
            held=holding,
            used=used,
            sizes=sizes,
            formats={party: reply.format for party, reply in replies.items()},
            private=isinstance(self, AlignPrivately),
            terms={party: reply.terms for party, reply in replies.items()},
            worded=[party for party, reply in replies.items() if reply.worded],
            keys={party: r.public_key for party, r in replies.items() if r.public_key},
        )
        if not state.model.columns:
            _settle_dates(state, [party for party, reply in replies.items() if reply.dated])
        try:
            self.then(state)
        except PartyError:
            raise
        except MIVFLError as error:  # too few rows, most likely, and the notes may say why
            raise MIVFLError(" ".join(map(str, [error, *state.notes]))) from None
        return True


class AlignPlainly(Align):
    """Intersect IDs that the parties send in the clear."""

    def check(self, state: State, party: str, reply: m.Welcome) -> None:
        super().check(state, party, reply)
        try:
            keys = _keys(reply)
            keys.tobytes().decode()
        except ValueError:
            raise BadReply(party, "It sent no IDs, or malformed ones.") from None
        if (keys[1:] <= keys[:-1]).any():
            raise BadReply(party, "Its IDs are repeated, or out of order.")

    def held(self, keys: Keys, notes: list[Note], replies: Mapping[str, m.Welcome]) -> Held:
        """Without wanted IDs, each party's are compared with the first party's."""
        held = {party: _among(_keys(reply), keys) for party, reply in replies.items()}
        usual = next(iter(held.values())) | (self.wanted is not None)
        for party, own in held.items():
            if not own[usual].all():
                wanted, theirs = keys[usual], _keys(replies[party])
                lacked, spare = keys[usual & ~own], theirs[~_among(wanted, theirs)]
                if found := diagnose(KeyList(wanted), KeyList(lacked), KeyList(spare)):
                    notes.append(info("ids", found, party=party))
        return held


class LookUp(Align):
    """Name the IDs to every party, and hear which of them it holds."""

    def most_bytes(self, state: State, party: str) -> int:
        return 4 * MEBIBYTE

    def requests(self, state: State) -> Mapping[str, m.Hello]:
        asked = {"action": "serve", "ids": self._wanted}
        return {p: hello.model_copy(update=asked) for p, hello in super().requests(state).items()}

    def held(self, keys: Keys, notes: list[Note], replies: Mapping[str, m.Welcome]) -> Held:
        return {party: np.isin(keys, as_keys(reply.ids or [])) for party, reply in replies.items()}


class AlignPrivately(Align):
    """Run a private set intersection against every party at once.

    The key lives in this object alone. No checkpoint is made before the stage ends.
    """

    @cached_property
    def _key(self) -> Key:
        return Key(secrets.token_bytes(KEY_BYTES))

    @cached_property
    def _blinded(self) -> matching.Points:
        return matching.blind([id_.encode() for id_ in self._wanted], self._key)

    def requests(self, state: State) -> Mapping[str, m.Hello]:
        requests = super().requests(state)
        for hello in requests.values():
            hello.blinded = self._blinded
        return requests

    def check(self, state: State, party: str, reply: m.Welcome) -> None:
        super().check(state, party, reply)
        for points, rows in ((reply.reblinded, len(self._wanted)), (reply.blinded, reply.rows)):
            if points is None or points.dtype != np.uint8 or points.shape != (rows, matching.POINT):
                raise BadReply(party, "Its blinded IDs are missing or have the wrong shape.")

    def held(self, keys: Keys, notes: list[Note], replies: Mapping[str, m.Welcome]) -> Held:
        held = {}
        for party, reply in replies.items():
            assert reply.reblinded is not None
            assert reply.blinded is not None
            try:
                theirs = np.sort(matching.keys(matching.reblind(reply.blinded, self._key)))
            except ValueError as error:
                raise PartyError(party, f"Its blinded IDs cannot be used: {error}.") from None
            own = held[party] = _among(theirs, matching.keys(reply.reblinded))
            if found := diagnose_blindly(self._wanted, own.sum(), reply.rows, reply.id_shape):
                notes.append(info("ids", found, party=party))
        return held


def align(
    kind: Alignment | None,
    id_column: str | None,
    wanted: Sequence[str] | None,
    then: Callable[[State], None],
    rows: int | None = None,
    masks: bool = False,
) -> Align:
    """Return the stage for a kind of alignment. Positions are no secret, and need no key."""
    if kind != "psi" or id_column is None:
        return AlignPlainly(wanted, then, rows, masks)
    if wanted is None:
        raise MIVFLError(
            "With private alignment the server sees no ID that it does not bring. Name the rows "
            "to explain with --ids (`ids` in a Flower config)."
        )
    return AlignPrivately(wanted, then, rows, masks)


def _without_label_partitions(
    state: State, replies: Mapping[str, m.Welcome]
) -> Mapping[str, m.Welcome]:
    """flwr-datasets can give the label a partition of its own, which is then no party."""
    model = state.model
    idle = [p for p, r in replies.items() if fold(r.only_column or "") == fold(model.target.name)]
    if model.columns or len(idle) == len(replies):
        return replies
    model.parties = [party for party in model.parties if party not in idle]
    state.notes += [
        info("left-out", "It has only the label, and takes no part.", party=p) for p in idle
    ]
    return {party: replies[party] for party in model.parties}


def _settle_dates(state: State, dated: list[str]) -> None:
    """Later rows are left out only with both `as-of` and `time`, so one alone draws a note."""
    if state.model.settings.as_of is None:
        text = "Its rows of every date are used. To leave out an applicant's later ones, set as-of."
        state.notes += [info("dates", text, party=party) for party in dated]
    elif not dated:
        state.notes.append(warning("dates", "as-of leaves no row out, since no party has `time`."))
    else:
        state.model.dated = dated


def _require_equal_lengths(lengths: Mapping[str, int], labels: int | None) -> None:
    counts = {f"party {party!r}": rows for party, rows in lengths.items()}
    if labels is not None:
        counts["the label table"] = labels
    if len(set(counts.values())) > 1:
        listed = ", ".join(f"{owner} has {rows}" for owner, rows in counts.items())
        raise MIVFLError(f"Tables that are aligned by position need the same rows, but {listed}.")


def _keys(reply: m.Welcome) -> Keys:
    """View the IDs that a party sent in the clear, or raise `ValueError`."""
    if (plain := reply.plain) is None or plain.dtype != np.uint8 or plain.ndim != 2:
        raise ValueError
    return plain.view(f"S{plain.shape[1]}").reshape(reply.rows)


def _checked_keys(ids: list[str]) -> Keys:
    size = len(ids) * max(map(len, ids), default=0)
    limits.check("The list of IDs", "bytes once decompressed", size, "Check its longest line.")
    return as_keys(ids)


def _union(replies: Mapping[str, m.Welcome]) -> Keys:
    union, *others = map(_keys, replies.values())
    for own in others:
        if len(more := own[~_among(union, own)]):
            union = np.sort(np.concatenate([union, more]), kind="stable")
    return union


def _among(rising: Keys, wanted: Keys) -> NDArray[np.bool_]:
    if np.array_equal(rising, wanted):
        return np.ones(len(wanted), bool)
    return places_in(rising, wanted) >= 0


def _numbers_first(rising: Keys) -> NDArray[np.int64]:
    """Order 9 before 10, and numbers before other text."""
    ranks = np.where(np.strings.isdigit(rising), np.strings.str_len(rising), rising.itemsize + 1)
    return np.argsort(ranks, kind="stable")
