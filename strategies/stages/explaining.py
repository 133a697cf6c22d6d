"""Predict and explain `state.findings.ids` in three exchanges, without labels or noise.

Training ends with these same stages on its test rows, so a saved model repeats a run.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from mivfl_flwr import messages as m
from mivfl_flwr.maths import bulk
from mivfl_flwr.maths.selection import top_k

from ..cohort import ByParty
from ..state import State
from . import judging, words
from .stage import Stage, expect, expect_outputs, expect_scores


class Predict(Stage[m.Outputs]):
    """Join the parties' outputs, and find how the verdict depends on each."""

    title = "Predicting"
    reply = m.Outputs
    evaluates = True

    def requests(self, state: State) -> Mapping[str, m.Request]:
        findings, save = state.findings, bool(state.learning.ids)
        return {party: m.Predict(ids=findings.ids_at(party), save=save) for party in state.present}

    def check(self, state: State, party: str, reply: m.Outputs) -> None:
        expect_outputs(state, party, reply.outputs, [m.ALL], state.findings.count(party))

    def absorb(self, state: State, replies: Mapping[str, m.Outputs]) -> bool:
        model, findings = state.model, state.findings
        outputs = _join(state, m.ALL, {party: r.outputs[m.ALL] for party, r in replies.items()})
        head, toward = model.head(model.heads[m.ALL]).double(), model.target.side(findings.toward)
        for party, own in zip(
            model.parties, bulk.sensitivities(head, outputs, toward), strict=True
        ):
            findings.sensitivities[party] = findings.at(party, own.float().numpy())
        return True


@dataclass
class Select(Stage[m.Scores]):
    """Take the global top k of the parties' nominations."""

    k: int | None = None  # the model's own, unless given

    title = "Choosing the reasons"
    reply = m.Scores
    evaluates = True
    signed: ClassVar[bool] = False

    def requests(self, state: State) -> Mapping[str, m.Request]:
        return {
            party: m.Nominate(
                ids=state.findings.ids_at(party),
                sensitivity=state.findings.sensitivities[party],
                k=self.k or state.model.k,
                grouped=_grouped(state, party),
                signed=self.signed,
                words=words.asked(state, party)[0],
                tags=words.asked(state, party)[1],
            )
            for party in state.present
        }

    def check(self, state: State, party: str, reply: m.Scores) -> None:
        expect_scores(state, party, reply, state.findings.count(party), signed=self.signed)
        words.check(state, party, reply)

    def absorb(self, state: State, replies: Mapping[str, m.Scores]) -> bool:
        share = {party: np.float64(state.model.shares.get(party, 1)) for party in replies}
        scores = _pooled(state, {p: reply.scores * share[p] for p, reply in replies.items()})
        total = _summed(state, {p: reply.totals * share[p] for p, reply in replies.items()})
        lifts, available = state.model.lifts(), state.model.available(state.findings.held)
        self._choose(state, replies, scores + lifts, total + lifts.sum(), available)
        return True

    def _choose(
        self,
        state: State,
        replies: Mapping[str, m.Scores],
        scores: Tensor,
        total: Tensor,
        eligible: Tensor,
    ) -> None:
        findings, eligible = state.findings, eligible & words.eligible(state, replies)
        slots = top_k(scores.masked_fill(~eligible, -torch.inf), self.k or state.model.k)
        findings.slots, findings.given = slots.numpy(), eligible.gather(1, slots).numpy()
        findings.importances = (scores.gather(1, slots) / total.clamp_min(1e-300)[:, None]).numpy()
        findings.words = words.names(state, replies)


class SelectToward(Select):
    """Take the slots that push hardest toward one outcome. Their scores are their effects."""

    signed = True

    def absorb(self, state: State, replies: Mapping[str, m.Scores]) -> bool:
        findings, target = state.findings, state.model.target
        pushes = _pooled(state, {party: reply.scores for party, reply in replies.items()})
        # Columns that share a slot may cancel, so the total counts their slot instead.
        unsent = {p: r.totals - r.scores.sum(1, np.float64) for p, r in replies.items()}
        total = pushes.clamp_min(0).sum(1) + _summed(state, unsent).clamp_min(0)
        self._choose(state, replies, pushes, total, pushes > 0)
        turned = target.logits == 1 and target.side(findings.toward) == 0
        findings.effects = np.take_along_axis(pushes.numpy(), findings.slots, 1) * (-1) ** turned
        return True


class Justify(Stage[m.Reasons]):
    """Get the chosen columns' effects, and predict with and without those columns."""

    title = "Measuring their effects"
    reply = m.Reasons
    evaluates = True

    def requests(self, state: State) -> Mapping[str, m.Request]:
        findings, masks, trial = state.findings, state.model.dealt(chosen(state)), _trial(state)
        return {
            party: m.Justify(
                ids=findings.ids_at(party),
                sensitivity=findings.sensitivities[party],
                mask=findings.at(party, masks[party].numpy()),
                effects=state.alignment.terms[party].effects,
                predictors=_masked_predictors(state),
                probe=trial[1].probe(party) if trial else None,
            )
            for party in state.present
        }

    def check(self, state: State, party: str, reply: m.Reasons) -> None:
        rows = state.findings.count(party)
        if state.alignment.terms[party].effects:
            expect(party, "its effects", reply.effects, rows, len(state.model.positions(party)))
        expect_outputs(state, party, reply.outputs, _masked_predictors(state), rows)
        if trial := _trial(state):
            trial[1].check(party, reply.probed)

    def absorb(self, state: State, replies: Mapping[str, m.Reasons]) -> bool:
        findings, terms = state.findings, state.alignment.terms
        known = {
            p: r.effects for p, r in replies.items() if terms[p].effects and r.effects is not None
        }
        findings.effects = _pooled(state, known).gather(1, torch.tensor(findings.slots)).numpy()
        for name in _masked_predictors(state):
            _join(state, name, {party: reply.outputs[name] for party, reply in replies.items()})
        if trial := _trial(state):
            (names, hearing), probed = trial, {party: r.probed for party, r in replies.items()}
            logits = hearing.logits(state.model.heads[m.JUDGE], probed)
            findings.judged = {n: z.double().numpy() for n, z in zip(names, logits, strict=True)}
            findings.judged_rows = hearing.rows
        return True


def chosen(state: State) -> Tensor:
    """Mark the slots that were given as reasons: (n, S) bool."""
    findings = state.findings
    marks = torch.zeros(len(findings.ids), len(state.model.leads()), dtype=torch.bool)
    return marks.scatter_(1, torch.tensor(findings.slots), torch.tensor(findings.given))


def _trial(state: State) -> tuple[list[str], judging.Hearing] | None:
    return judging.on_test_rows(state, chosen(state)) if state.learning.fixed else None


def _grouped(state: State, party: str) -> list[int]:
    """Return the places of a party's features that share their slot with another."""
    columns = state.model.columns
    sizes = Counter(column.lead for column in columns if not column.muted)
    own = state.model.positions(party)
    return [place for place, i in enumerate(own) if sizes[columns[i].lead] > 1]


def _masked_predictors(state: State) -> list[str]:
    """Name the masked predictors, which hold only for the k that they were trained with."""
    return [m.SELECTED, m.UNSELECTED] if state.findings.slots.shape[1] == state.model.k else []


def _join(state: State, predictor: str, outputs: ByParty) -> list[Tensor]:
    """Record a predictor's logits, and return the outputs that they came from."""
    model = state.model
    whole = [_whole(state, party, outputs.get(party), model.width) for party in model.parties]
    with torch.no_grad():
        state.findings.logits[predictor] = (
            model.head(model.heads[predictor]).double()(whole).numpy()
        )
    return whole


def _pooled(state: State, values: ByParty) -> Tensor:
    model = state.model
    whole = [_whole(state, p, values.get(p), len(model.positions(p))) for p in model.parties]
    return model.pooled(torch.cat(whole, 1))


def _summed(state: State, values: ByParty) -> Tensor:
    return torch.stack([_whole(state, party, own) for party, own in values.items()]).sum(0)


def _whole(state: State, party: str, values: NDArray[Any] | None, *shape: int) -> Tensor:
    """Fill in zeros, in double precision so that a row's result does not depend on its batch."""
    if values is None:
        return torch.zeros(len(state.findings.ids), *shape, dtype=torch.float64)
    return torch.tensor(state.findings.spread(party, values), dtype=torch.float64)
