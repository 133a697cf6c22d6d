"""Meet the parties, and agree on the rows."""

import operator
import secrets
from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, compress, filterfalse

import numpy as np

from mivfl_flwr.config.settings import Alignment
from mivfl_flwr.crypto import matching
from mivfl_flwr.crypto.keys import KEY_BYTES, Key
from mivfl_flwr.errors import MIVFLError, PartyError
from mivfl_flwr.io.tables.cells import fold
from mivfl_flwr.io.tables.ids import diagnose, diagnose_blindly
from mivfl_flwr.notes import Note, info, warning
from mivfl_flwr.protocol import messages as m
from mivfl_flwr.server.replies import BadReply
from mivfl_flwr.server.stages.stage import MEBIBYTE, Stage
from mivfl_flwr.server.state import AlignedRows, State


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
    def held(self, notes: list[Note], replies: Mapping[str, m.Welcome]) -> dict[str, set[str]]:
        """Return IDs that each party holds, all the wanted ones among them, and note doubts."""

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
        held = self.held(state.notes, replies)
        listed = chain.from_iterable(_distinct(replies))
        ids = _in_order(dict.fromkeys(listed if self.wanted is None else self.wanted))
        holding = {
            party: np.ones(len(ids), bool)
            if self.wanted is None and len(own) == len(ids)
            else np.fromiter(map(own.__contains__, ids), bool, len(ids))
            for party, own in ((party, held.get(party, set())) for party in state.model.parties)
        }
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
        if reply.ids is None or not _are_distinct(reply.ids):
            raise BadReply(party, "It sent no IDs, or repeated ones.")

    def held(self, notes: list[Note], replies: Mapping[str, m.Welcome]) -> dict[str, set[str]]:
        first = next(iter(replies.values())).ids or []
        common = set(first)
        held = {p: common if r.ids == first else set(r.ids or ()) for p, r in replies.items()}
        wanted = common if self.wanted is None else set(self.wanted)
        for party, ids in held.items():
            if ids is not wanted and (diagnosis := diagnose(wanted, ids)):
                notes.append(info("ids", diagnosis, party=party))
        return held


class LookUp(AlignPlainly):
    """Name the IDs to every party, and hear which of them it holds."""

    def most_bytes(self, state: State, party: str) -> int:
        return 4 * MEBIBYTE

    def requests(self, state: State) -> Mapping[str, m.Hello]:
        asked = {"action": "serve", "ids": sorted(set(self.wanted or ()))}
        return {p: hello.model_copy(update=asked) for p, hello in super().requests(state).items()}

    def held(self, notes: list[Note], replies: Mapping[str, m.Welcome]) -> dict[str, set[str]]:
        return {party: set(reply.ids or ()) for party, reply in replies.items()}


class AlignPrivately(Align):
    """Run a private set intersection against every party at once.

    The key lives in this object alone. No checkpoint is made before the stage ends.
    """

    @cached_property
    def _ids(self) -> list[str]:
        return sorted(set(self.wanted or ()))

    @cached_property
    def _key(self) -> Key:
        return Key(secrets.token_bytes(KEY_BYTES))

    @cached_property
    def _blinded(self) -> matching.Points:
        return matching.blind([id_.encode() for id_ in self._ids], self._key)

    def requests(self, state: State) -> Mapping[str, m.Hello]:
        requests = super().requests(state)
        for hello in requests.values():
            hello.blinded = self._blinded
        return requests

    def check(self, state: State, party: str, reply: m.Welcome) -> None:
        super().check(state, party, reply)
        for points, rows in ((reply.reblinded, len(self._ids)), (reply.blinded, reply.rows)):
            if points is None or points.dtype != np.uint8 or points.shape != (rows, matching.POINT):
                raise BadReply(party, "Its blinded IDs are missing or have the wrong shape.")

    def held(self, notes: list[Note], replies: Mapping[str, m.Welcome]) -> dict[str, set[str]]:
        held = {}
        for party, reply in replies.items():
            assert reply.reblinded is not None
            assert reply.blinded is not None
            try:
                theirs = set(matching.keys(matching.reblind(reply.blinded, self._key)).tolist())
            except ValueError as error:
                raise PartyError(party, f"Its blinded IDs cannot be used: {error}.") from None
            ours = matching.keys(reply.reblinded).tolist()
            held[party] = set(compress(self._ids, map(theirs.__contains__, ours)))
            if found := diagnose_blindly(self._ids, len(held[party]), reply.rows, reply.id_shape):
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


def _are_distinct(ids: list[str]) -> bool:
    return all(map(operator.lt, ids, ids[1:])) or len(set(ids)) == len(ids)


def _distinct(replies: Mapping[str, m.Welcome]) -> list[list[str]]:
    """Return the parties' lists of IDs. Often they are all the same, and are then kept once."""
    first, *others = (reply.ids or [] for reply in replies.values())
    return [first, *(own for own in others if own != first)]


def _in_order(ids: Iterable[str]) -> list[str]:
    """Sort 9 before 10, and numbers before other text."""
    ordered = sorted(ids)
    return [*sorted(filter(str.isdigit, ordered), key=len), *filterfalse(str.isdigit, ordered)]
