"""Predict and explain `state.explained.ids` in three exchanges, without labels or noise.

Training ends with these same stages on its test rows, so a saved model repeats a run.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from mivfl_flwr.methods.networks.head import Head, linearise, sensitivities
from mivfl_flwr.methods.networks.objectives import verdict_classes
from mivfl_flwr.methods.networks.selection import top_k, top_k_mask
from mivfl_flwr.methods.networks.server import joining, judge
from mivfl_flwr.methods.networks.server.stage import NetworkStage
from mivfl_flwr.protocol import messages as m
from mivfl_flwr.server import absence
from mivfl_flwr.server.evaluation import fidelity
from mivfl_flwr.server.replies import expect, expect_outputs, expect_scores
from mivfl_flwr.server.rows import ByParty, HeldRows
from mivfl_flwr.server.stages import notices
from mivfl_flwr.server.state import State
from mivfl_flwr.server.texts import TextParties


class Predict(NetworkStage[m.Outputs]):
    """Join the parties' outputs, and find how the verdict depends on each."""

    title = "Predicting"
    reply = m.Outputs
    evaluates = True

    def requests(self, state: State) -> Mapping[str, m.Request]:
        explained, save = state.explained, bool(state.training.ids)
        return {
            party: m.GetOutputs(ids=explained.ids_at(party), save=save, is_part=explained.is_part)
            for party in state.present
        }

    def check(self, state: State, party: str, reply: m.Outputs) -> None:
        expect_outputs(state.model, party, reply.outputs, [m.ALL], state.explained.count(party))

    def absorb(self, state: State, replies: Mapping[str, m.Outputs]) -> bool:
        model, explained = state.model, state.explained
        if state.training.logits.size:
            _calibrate(state)
        outputs = _join(state, m.ALL, replies)
        head, toward = joining.finished_head(model, m.ALL), model.target.side(explained.toward)
        for party, own in zip(model.parties, sensitivities(head, outputs, toward), strict=True):
            explained.sensitivities[party] = explained.at(party, own.float().numpy())
        if model.target.logits > 1:
            explained.joint = _joint(explained, head, outputs, toward)
        if state.training.ids:
            explained.outputs = {p: h.numpy() for p, h in zip(model.parties, outputs, strict=True)}
        explained.logits[m.ALL] += absence.logits(model, explained)
        explained.drift = {party: reply.drift for party, reply in replies.items()}
        explained.flaws = {party: reply.flaws for party, reply in replies.items()}
        return True


@dataclass
class SelectTopK(NetworkStage[m.Scores]):
    """Take the global top k of the parties' best scores, among the row's largest effects."""

    k: int | None = None  # the model's own, unless given

    title = "Choosing the reasons"
    reply = m.Scores
    evaluates = True
    signed: ClassVar[bool] = False

    def requests(self, state: State) -> Mapping[str, m.Request]:
        texts = TextParties(state.model, state.alignment.terms)
        return {
            party: m.GetScores(
                ids=state.explained.ids_at(party),
                sensitivity=state.explained.sensitivities[party],
                joint=state.explained.joint.get(party),
                k=self.k or state.model.k,
                grouped=state.model.grouped(party),
                signed=self.signed,
                words=party in texts.naming,
                tags=party in texts.tagging,
            )
            for party in state.present
        }

    def check(self, state: State, party: str, reply: m.Scores) -> None:
        expect_scores(state.model, party, reply, state.explained.count(party), signed=self.signed)
        TextParties(state.model, state.alignment.terms).check(party, reply)

    def absorb(self, state: State, replies: Mapping[str, m.Scores]) -> bool:
        share = {party: np.float64(state.model.shares.get(party, 1)) for party in replies}
        scores = joining.joined(state, {p: r.scores * share[p] for p, r in replies.items()})
        total = _summed(
            state.explained, {p: reply.totals * share[p] for p, reply in replies.items()}
        )
        lifts = joining.lifts(state.model)
        eligible = joining.available(state.model, state.explained.held)
        if any(reply.sizes is not None for reply in replies.values()):
            sizes = {p: r.scores if r.sizes is None else r.sizes for p, r in replies.items()}
            effects = joining.joined(state, sizes) + lifts
            texts = TextParties(state.model, state.alignment.terms)
            eligible &= torch.from_numpy(texts.eligible(state.explained, replies))
            listed = m.SHORTLIST * (self.k or state.model.k)
            eligible &= top_k_mask(effects.masked_fill(~eligible, -1), listed)
        self._choose(state, replies, scores + lifts, total + lifts.sum(), eligible)
        return True

    def _choose(
        self,
        state: State,
        replies: Mapping[str, m.Scores],
        scores: Tensor,
        total: Tensor,
        eligible: Tensor,
    ) -> None:
        explained, texts = state.explained, TextParties(state.model, state.alignment.terms)
        eligible = eligible & torch.from_numpy(texts.eligible(explained, replies))
        slots = top_k(scores.masked_fill(~eligible, -torch.inf), self.k or state.model.k)
        explained.slots, explained.given = slots.numpy(), eligible.gather(1, slots).numpy()
        explained.importances = (scores.gather(1, slots) / total.clamp_min(1e-300)[:, None]).numpy()
        explained.words = texts.words(explained, replies)


class SelectToward(SelectTopK):
    """Take the slots that push hardest toward one outcome. Their scores are their effects."""

    signed = True

    def absorb(self, state: State, replies: Mapping[str, m.Scores]) -> bool:
        explained, target = state.explained, state.model.target
        pushes = joining.joined(state, {party: reply.scores for party, reply in replies.items()})
        # Columns that share a slot may cancel, so the total counts their slot instead.
        unsent = {p: r.totals - r.scores.sum(1, np.float64) for p, r in replies.items()}
        total = pushes.clamp_min(0).sum(1) + _summed(state.explained, unsent).clamp_min(0)
        self._choose(state, replies, pushes, total, pushes > 0)
        turned = target.logits == 1 and target.side(explained.toward) == 0
        explained.effects = np.take_along_axis(pushes.numpy(), explained.slots, 1) * (-1) ** turned
        return True


class MeasureEffects(NetworkStage[m.Effects]):
    """Get the chosen columns' effects, and predict with and without those columns."""

    title = "Measuring their effects"
    reply = m.Effects
    evaluates = True

    def requests(self, state: State) -> Mapping[str, m.Request]:
        model, explained, query = state.model, state.explained, self._query(state)
        masks = joining.by_party(model, joining.chosen(explained, len(model.leads())))
        sampled = fidelity.sampled_rows(state)
        return {
            party: m.GetEffects(
                ids=explained.ids_at(party),
                sensitivity=explained.sensitivities[party],
                joint=explained.joint.get(party),
                mask=explained.at(party, masks[party].numpy()),
                sampled=explained.at(party, sampled) if sampled.any() else None,
                effects=state.alignment.terms[party].effects,
                predictors=_masked_predictors(state),
                judge=query.request(party) if query else None,
            )
            for party in state.present
        }

    def check(self, state: State, party: str, reply: m.Effects) -> None:
        rows = state.explained.count(party)
        if state.alignment.terms[party].effects:
            expect(party, "its effects", reply.effects, rows, len(state.model.positions(party)))
        expect_outputs(state.model, party, reply.outputs, _masked_predictors(state), rows)
        if query := self._query(state):
            query.check(party, reply.judged)

    def absorb(self, state: State, replies: Mapping[str, m.Effects]) -> bool:
        explained, terms = state.explained, state.alignment.terms
        known = {
            p: r.effects for p, r in replies.items() if terms[p].effects and r.effects is not None
        }
        effects = joining.joined(state, known)
        explained.effects = effects.gather(1, torch.tensor(explained.slots)).numpy()
        explained.sampled = effects.numpy()[fidelity.sampled_rows(state)]
        for name in _masked_predictors(state):
            _join(state, name, replies)
        if state.judge and (query := self._query(state)):
            judge.keep_test_logits(state.judge, query, {p: r.judged for p, r in replies.items()})
        return True

    def _query(self, state: State) -> judge.JudgeQuery | None:
        if not (state.judge and state.judge.fixed):
            return None
        return judge.on_test_rows(state.model, state.explained, state.judge.fixed)


def _calibrate(state: State) -> None:
    """Settle, on the validation rows, the points for having no record and the cut-off."""
    model, training = state.model, state.training
    shift, training.logits = absence.fit(model, training, ~training.is_train, training.logits)
    model.heads[m.ALL]["bias"] = model.heads[m.ALL]["bias"] + shift.astype(np.float32)
    model.base = model.base and (model.base + shift).tolist()
    notices.choose_cutoff(state)


def _joint(
    rows: HeldRows, head: Head, outputs: list[Tensor], toward: int | None
) -> dict[str, m.JointLogits]:
    logits, jacobians = linearise(head, outputs)
    weights = head.weights_by_row(outputs).detach()[:, None].expand(*logits.shape, -1)
    classes = verdict_classes(logits, toward).numpy()
    return {
        party: m.JointLogits(
            logits=rows.at(party, logits.numpy()),
            jacobian=rows.at(
                party, torch.cat([weights[..., [i]], jacobians[i]], 2).float().numpy()
            ),
            classes=rows.at(party, classes),
        )
        for i, party in enumerate(rows.held)
    }


def _masked_predictors(state: State) -> list[str]:
    """Name the masked predictors, which hold only for the k that they were trained with."""
    trained = [name for name in (m.SELECTED, m.UNSELECTED) if name in state.model.heads]
    return trained if state.explained.slots.shape[1] == state.model.k else []


def _join(state: State, name: str, replies: Mapping[str, m.Outputs | m.Effects]) -> list[Tensor]:
    """Record a predictor's logits, and return the outputs that they came from."""
    model, rows = state.model, state.explained
    outputs = {party: reply.outputs[name] for party, reply in replies.items()}
    whole = [joining.whole(rows, party, outputs.get(party), model.width) for party in model.parties]
    with torch.no_grad():
        rows.logits[name] = joining.finished_head(model, name)(whole).numpy()
    return whole


def _summed(rows: HeldRows, values: ByParty) -> Tensor:
    return torch.stack([joining.whole(rows, party, own) for party, own in values.items()]).sum(0)
