"""A party's answers about rows, from a finished model. Batch and live scoring both end here."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mivfl_flwr.party import reasons
from mivfl_flwr.party.curves import Curve, curves_of
from mivfl_flwr.party.learner import Learner
from mivfl_flwr.party.model import PartyModel
from mivfl_flwr.party.policy import Policy
from mivfl_flwr.party.wording import ReasonTexts, Words
from mivfl_flwr.protocol import messages as m


@dataclass(frozen=True)
class Scoring:
    """It sees only a batch's encoded rows, so a reason is always about the row that was scored."""

    model: PartyModel
    learner: Learner
    policy: Policy

    def answer(
        self, request: m.ExplainingRequest, inputs: NDArray[Any], texts: ReasonTexts
    ) -> m.Reply:
        reply: m.Reply
        match request:
            case m.GetWording():
                words, places = self._word(request.cited[:, 0], request.cited[:, 1], inputs, texts)
                codes, said = ([words[place][part] for place in places] for part in (0, 1))
                return m.Wording(codes=codes, texts=said)
            case m.GetShortfalls():
                reply = reasons.shortfalls(request.slots, self._curves, inputs)
                cited: m.Reasons | None = reply.reasons
            case m.GetPoints():
                limited = self.policy.limited(request, self.model.logits)
                reply = self.learner.explain(limited, self.model, inputs)
                cited = reply.adverse if isinstance(reply, m.Points) else None
            case _:
                return self.learner.explain(request, self.model, inputs)
        if cited:
            rows, ranks = np.nonzero(cited.slots >= 0)
            firsts = np.array([*map(request.slots.index, range(max(request.slots) + 1))], int)
            cited.wordings = np.zeros_like(cited.slots)
            words, places = self._word(rows, firsts[cited.slots[rows, ranks]], inputs, texts)
            cited.wordings[rows, ranks] = places
            cited.codes, cited.texts = [code for code, _ in words], [text for _, text in words]
        return reply

    def _word(
        self, rows: NDArray[Any], features: NDArray[Any], inputs: NDArray[Any], texts: ReasonTexts
    ) -> tuple[list[Words], NDArray[np.int64]]:
        """Return the distinct wordings of some reasons, and each reason's place among them."""
        distinct: dict[Words, int] = {("", ""): 0}
        places = np.zeros(len(rows), np.int64)
        for feature in set(features.tolist()) if self.model.columns else ():
            own = features == feature
            words, chosen = texts.word(self._curves, feature, inputs[rows[own]])
            places[own] = np.array([distinct.setdefault(w, len(distinct)) for w in words])[chosen]
        return [*distinct], places

    @cached_property
    def _curves(self) -> list[Curve]:
        return curves_of(self.model, self.learner.logits(self.model)) if self.model.columns else []
