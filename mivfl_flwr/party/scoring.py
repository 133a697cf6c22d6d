"""A party's answers about rows, from a finished model. Batch and live scoring both end here."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mivfl_flwr.party import reasons
from mivfl_flwr.party.changes import Changing
from mivfl_flwr.party.curves import Curve, curves_of
from mivfl_flwr.party.learner import Learner
from mivfl_flwr.party.model import PartyModel
from mivfl_flwr.party.policy import Policy
from mivfl_flwr.party.wording import Phrasebook, ReasonTexts
from mivfl_flwr.protocol import messages as m


@dataclass(frozen=True)
class Scoring:
    """It sees only a batch's encoded rows, so a reason is always about the row that was scored."""

    model: PartyModel
    learner: Learner
    policy: Policy
    texts: ReasonTexts
    changeable: Sequence[str] = ()

    @cached_property
    def encoders(self) -> Any:
        """What to encode a batch with."""
        rulers = self._changing.rulers.values() if self.changeable else ()
        return [*self.model.columns, *rulers] if rulers else self.model.encoders

    def answer(self, request: m.ExplainingRequest, inputs: NDArray[Any]) -> m.Reply:
        if isinstance(request, m.GetChanges):
            return self._changing.answer(request, inputs)
        if self.changeable:
            inputs = inputs[:, : inputs.shape[1] - len(self._changing.rulers)]
        reply: m.Reply
        match request:
            case m.GetWording():
                places = self._phrases.look_up(inputs, request.cited[:, 0], request.cited[:, 1])
                codes, said = ([self._phrases.words[at][part] for at in places] for part in (0, 1))
                return m.Wording(codes=codes, texts=said)
            case m.GetShortfalls():
                points = self.learner.points(self.model, self._curves, inputs)
                reply = reasons.shortfalls(request.slots, self._curves, points)
                cited: m.Reasons | None = reply.reasons
            case m.GetPoints():
                limited = self.policy.limited(request, self.model.logits)
                reply = self.learner.explain(limited, self.model, inputs)
                cited = reply.adverse if isinstance(reply, m.Points) else None
            case _:
                return self.learner.explain(request, self.model, inputs)
        if cited:
            named = (cited.slots >= 0).nonzero()
            firsts = np.array([*map(request.slots.index, range(max(request.slots) + 1))], int)
            places = self._phrases.look_up(inputs, named[0], firsts[cited.slots[named]])
            used = np.bincount(places).nonzero()[0]  # the other wordings stay here
            wordings = cited.wordings = np.zeros(cited.slots.shape, np.int32)
            wordings[named] = used.searchsorted(places)
            words = [self._phrases.words[place] for place in used.tolist()]
            cited.codes, cited.texts = [code for code, _ in words], [text for _, text in words]
        return reply

    @cached_property
    def _changing(self) -> Changing:
        logits = self.learner.logits(self.model)
        return Changing(self.model, self._curves, logits, self.policy, self.changeable)

    @cached_property
    def _phrases(self) -> Phrasebook:
        return self.texts.of(self._curves)

    @cached_property
    def _curves(self) -> list[Curve]:
        return curves_of(self.model, self.learner.logits(self.model)) if self.model.columns else []
