"""Predict and explain `state.findings.ids` in three exchanges, without labels or noise.

Training ends with these same stages on its test rows, so a saved model repeats a run.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from mivfl_flwr import messages as m
from mivfl_flwr.maths import bulk
from mivfl_flwr.maths.selection import top_k

from ..state import ByParty, State
from .stage import Stage, expect, expect_outputs, expect_scores


class Predict(Stage[m.Outputs]):
    """Join the parties' outputs, and find how the verdict depends on each."""

    title = "Predicting"
    reply = m.Outputs
    evaluates = True

    def requests(self, state: State) -> Mapping[str, m.Request]:
        request = m.Predict(ids=[*state.findings.ids], save=bool(state.learning.ids))
        return dict.fromkeys(state.model.parties, request)

    def check(self, state: State, party: str, reply: m.Outputs) -> None:
        expect_outputs(state, party, reply.outputs, [m.ALL], len(state.findings.ids))

    def absorb(self, state: State, replies: Mapping[str, m.Outputs]) -> bool:
        model, outputs = state.model, {party: r.outputs[m.ALL] for party, r in replies.items()}
        _join(state, m.ALL, outputs)
        head = model.head(model.heads[m.ALL]).double()
        gradients = bulk.sensitivities(head, _doubles(state, outputs))
        for party, gradient in zip(model.parties, gradients, strict=True):
            state.findings.sensitivities[party] = gradient.float().numpy()
        return True


@dataclass
class Select(Stage[m.Scores]):
    """Take the global top k of the parties' nominations."""

    k: int | None = None  # the model's own, unless given

    title = "Choosing the reasons"
    reply = m.Scores
    evaluates = True

    def requests(self, state: State) -> Mapping[str, m.Request]:
        model = state.model
        sizes = Counter(column.keeper for column in model.columns if not column.muted)
        return {
            party: m.Nominate(
                ids=[*state.findings.ids],
                sensitivity=state.findings.sensitivities[party],
                k=self.k or model.k,
                grouped=[
                    place
                    for place, i in enumerate(model.positions(party))
                    if sizes[model.columns[i].keeper] > 1
                ],
            )
            for party in model.parties
        }

    def check(self, state: State, party: str, reply: m.Scores) -> None:
        expect_scores(state, party, reply, len(state.findings.ids))

    def absorb(self, state: State, replies: Mapping[str, m.Scores]) -> bool:
        share = {party: np.float64(state.model.shares.get(party, 1)) for party in replies}
        scores = _pooled(state, {p: reply.scores * share[p] for p, reply in replies.items()})
        totals = _doubles(state, {p: reply.totals * share[p] for p, reply in replies.items()})
        lifts = state.model.lifts()
        scores, total = scores + lifts, torch.stack(totals).sum(0) + lifts.sum()
        slots = top_k(scores, self.k or state.model.k)
        shares = scores.gather(1, slots) / total.clamp_min(1e-300)[:, None]
        state.findings.slots, state.findings.importances = slots.numpy(), shares.numpy()
        return True


class Justify(Stage[m.Reasons]):
    """Get the chosen columns' effects, and predict with and without those columns."""

    title = "Measuring their effects"
    reply = m.Reasons
    evaluates = True

    def requests(self, state: State) -> Mapping[str, m.Request]:
        model, findings = state.model, state.findings
        chosen = torch.zeros(len(findings.ids), len(model.keepers()), dtype=torch.bool)
        chosen.scatter_(1, torch.tensor(findings.slots), True)
        return {
            party: m.Justify(
                ids=[*findings.ids],
                sensitivity=findings.sensitivities[party],
                mask=mask.numpy(),
                predictors=_masked_predictors(state),
            )
            for party, mask in model.dealt(chosen).items()
        }

    def check(self, state: State, party: str, reply: m.Reasons) -> None:
        rows = len(state.findings.ids)
        expect(party, "its effects", reply.effects, rows, len(state.model.positions(party)))
        expect_outputs(state, party, reply.outputs, _masked_predictors(state), rows)

    def absorb(self, state: State, replies: Mapping[str, m.Reasons]) -> bool:
        effects = _pooled(state, {party: reply.effects for party, reply in replies.items()})
        state.findings.effects = effects.gather(1, torch.tensor(state.findings.slots)).numpy()
        for name in _masked_predictors(state):
            _join(state, name, {party: reply.outputs[name] for party, reply in replies.items()})
        return True


def _masked_predictors(state: State) -> list[str]:
    """Name the masked predictors, which hold only for the k that they were trained with."""
    return [m.SELECTED, m.UNSELECTED] if state.findings.slots.shape[1] == state.model.k else []


def _join(state: State, predictor: str, outputs: ByParty) -> None:
    head = state.model.head(state.model.heads[predictor]).double()
    with torch.no_grad():
        state.findings.logits[predictor] = head(_doubles(state, outputs)).numpy()


def _pooled(state: State, values: ByParty) -> Tensor:
    return state.model.pooled(torch.cat(_doubles(state, values), 1))


def _doubles(state: State, arrays: ByParty) -> list[Tensor]:
    """Use double precision, so that a row's result does not depend on its batch."""
    return [tensor.double() for tensor in state.in_order(arrays)]
