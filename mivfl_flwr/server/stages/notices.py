"""Flag rows by the cut-off, and see that each has a reason."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from mivfl_flwr.notes import info
from mivfl_flwr.protocol import messages as m
from mivfl_flwr.server import absence, cutoffs
from mivfl_flwr.server.named import Named, expect_reasons, own_slots
from mivfl_flwr.server.replies import BadReply
from mivfl_flwr.server.rows import HeldRows
from mivfl_flwr.server.stages.stage import Stage
from mivfl_flwr.server.state import AdverseReasons, State


def choose_cutoff(state: State) -> None:
    """At the end of training, record what cut-offs do, and choose the one that is asked for."""
    model, training = state.model, state.training
    if training.logits.size and model.target.task == "binary":
        rows = training.is_validation
        model.cutoffs = cutoffs.Cutoffs.of(
            training.logits, training.targets[rows], training.weights_at(rows)
        )
        model.cutoff = cutoffs.chosen(model.settings, model.cutoffs)


def flagged(state: State) -> NDArray[np.bool_]:
    return cutoffs.flagged(state.explained.logits[m.ALL], state.model.cutoff or np.inf)


def most_reasons(state: State) -> int:
    caps = (terms.max_k or m.MOST_ADVERSE for terms in state.alignment.terms.values())
    return min(m.MOST_ADVERSE, *caps)


def speakers(state: State) -> NDArray[np.int64]:
    """Return the column by which each adverse reason goes."""
    adverse = state.explained.adverse
    leads = np.array(state.model.leads())[adverse.slots.astype(int)]
    return absence.speakers(state.model, state.explained.among(adverse.rows.astype(int)), leads)


class FindShortfalls(Stage[m.Shortfalls]):
    """Give a reason to each flagged row that has no adverse one. Parties learn which those are."""

    title = "Completing the notices"
    reply = m.Shortfalls
    evaluates = True

    def needed(self, state: State) -> bool:
        return bool(_unexplained(state).any())

    def requests(self, state: State) -> Mapping[str, m.Request]:
        rows = HeldRows(**state.explained.where(_unexplained(state)))
        return {
            party: m.GetShortfalls(ids=rows.ids_at(party), slots=own_slots(state.model, party)[1])
            for party in state.present
        }

    def check(self, state: State, party: str, reply: m.Shortfalls) -> None:
        rows = state.explained.among(_unexplained(state)).count(party)
        expect_reasons(state.model, party, reply.reasons, rows)
        if reply.shortfalls.shape != (rows,) or reply.reasons.slots.shape[1] > 1:
            raise BadReply(party, "Its shortfalls do not match the rows.")

    def absorb(self, state: State, replies: Mapping[str, m.Shortfalls]) -> bool:
        wanted, explained = _unexplained(state), state.explained
        rows = explained.among(wanted)
        named = Named.of(state.model, rows, {party: r.reasons for party, r in replies.items()})
        sizes = [
            rows.spread(p, 1 + r.shortfalls, 0)
            for p, r in replies.items()
            if r.reasons.slots.shape[1]
        ]
        more = named.cite(np.column_stack(sizes), 1) if sizes else AdverseReasons()
        more.rows = np.flatnonzero(wanted)[more.rows.astype(int)]
        explained.adverse = explained.adverse.merged(more)
        text = (
            f"{wanted.sum():,} flagged rows had no large adverse reason. The parties were asked "
            "about those again, and so learnt that they are flagged."
        )
        state.notes.append(info("shortfalls", text))
        return True


def _unexplained(state: State) -> NDArray[np.bool_]:
    """Mark the flagged rows that have no reason yet, not even a party's having no record."""
    model, explained = state.model, state.explained
    unexplained = flagged(state)
    unexplained[explained.adverse.rows.astype(int)] = False
    for party, lacked in absence.lacked(model, explained).items():
        unexplained &= ~(lacked & (model.unknown[party][0] > 0))
    return unexplained
