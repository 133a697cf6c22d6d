"""Meet the parties, and agree on the rows."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from mivfl_flwr import messages as m
from mivfl_flwr.errors import MIVFLError, PartyError
from mivfl_flwr.tables.ids import diagnose

from ..state import Alignment, State
from .stage import MEBIBYTE, BadReply, Stage


@dataclass
class AlignPlainly(Stage[m.Welcome]):
    """Intersect IDs that the parties send in the clear.

    Another way to align has only to fill `state.alignment` and call `then`.
    """

    wanted: Sequence[str] | None  # None takes every row that all parties hold
    then: Callable[[State], None]
    rows: int | None = None  # that every table must have, if they are aligned by position

    title = "Aligning rows"
    reply = m.Welcome

    def most_bytes(self, state: State, party: str) -> int:
        return 1024 * MEBIBYTE

    def requests(self, state: State) -> Mapping[str, m.Request]:
        hello = m.Hello(parties=state.model.parties, needs_model=bool(state.model.heads))
        return dict.fromkeys(state.model.parties, hello)

    def check(self, state: State, party: str, reply: m.Welcome) -> None:
        if len(set(reply.ids)) < len(reply.ids):
            raise BadReply(party, "It sent repeated IDs.")
        if reply.by_position != (state.model.id_column is None):
            raise PartyError(
                party, "To align rows by position, it and the server both need id_column=None."
            )

    def absorb(self, state: State, replies: Mapping[str, m.Welcome]) -> bool:
        held = {party: set(reply.ids) for party, reply in replies.items()}
        if state.model.id_column is None:
            _require_equal_lengths({party: len(ids) for party, ids in held.items()}, self.rows)
        wanted = set().union(*held.values()) if self.wanted is None else set(self.wanted)
        common = wanted.intersection(*held.values())
        first = next(iter(held.values()))
        for party, ids in held.items():
            if diagnosis := diagnose(first if self.wanted is None else wanted, ids):
                state.note(party, [diagnosis])
        if not common:
            counts = ", ".join(f"{p!r} holds {len(wanted & ids)}" for p, ids in held.items())
            raise MIVFLError(
                f"No common IDs: of the {len(wanted)} in play, {counts}, and none is held by "
                "all. Check that the files have the same kind of ID, written the same way. "
                + " ".join(state.notes)
            )
        state.alignment = Alignment(
            ids=sorted(common, key=_natural),
            requested=len(wanted),
            held={party: len(ids) for party, ids in held.items()},
            formats={party: reply.format for party, reply in replies.items()},
            lacked={party: len(wanted - ids) for party, ids in held.items()},
        )
        try:
            self.then(state)
        except MIVFLError as error:  # too few rows, most likely, and the notes may say why
            raise MIVFLError(" ".join([str(error), *state.notes])) from None
        return True


def _require_equal_lengths(lengths: Mapping[str, int], labels: int | None) -> None:
    counts = {f"party {party!r}": rows for party, rows in lengths.items()}
    if labels is not None:
        counts["the label table"] = labels
    if len(set(counts.values())) > 1:
        listed = ", ".join(f"{owner} has {rows}" for owner, rows in counts.items())
        raise MIVFLError(f"Tables that are aligned by position need the same rows, but {listed}.")


def _natural(id_: str) -> tuple[float, str]:
    """Sort 9 before 10, and numbers before other text."""
    return (len(id_) if id_.isdigit() else float("inf"), id_)
