"""The step in which a party fits its encoders to the training rows, and describes its features."""

from itertools import compress
from typing import Any

from mivfl_flwr.config.reading import DIRECTIONS, option
from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.models.sketches import Sketcher
from mivfl_flwr.party.data.base import PartyData
from mivfl_flwr.party.keyring import Keyring
from mivfl_flwr.party.keys import SharedKey
from mivfl_flwr.party.learners.learner import Learner
from mivfl_flwr.party.model import PartyModel
from mivfl_flwr.protocol import messages as m
from mivfl_flwr.seeds import generator


class Preparation:
    def __init__(
        self, request: m.Prepare, data: PartyData[Any], learner: Learner, keyring: Keyring | None
    ) -> None:
        directions = [name for name in DIRECTIONS if getattr(data.reading, name)]
        if directions and not learner.keeps_directions:
            raise MIVFLError(
                f"The {request.method} method cannot keep to {option(directions[0])}. "
                "Set method to scorecard, which does."
            )
        if directions and request.logits > 1:
            raise MIVFLError(f"With several classes, {option(directions[0])} has no meaning.")
        if learner.needs_keys and not (keyring or request.dry):
            raise MIVFLError("It was asked to train before the parties had agreed on keys.")
        self._request, self._data, self._learner, self._keyring = request, data, learner, keyring
        self._ids = list(compress(request.ids, request.training))
        self._encoders, self._notes = data.fit_encoders(
            self._ids, request.target, request.split_column, request.exclude
        )
        if binning := learner.binning(request):
            self._encoders = data.binned(self._encoders, self._ids, binning)

    def describe(self) -> m.Prepared:
        request, data, encoders = self._request, self._data, self._encoders
        ids, sketcher = self._sketching()
        columns = encoders if isinstance(encoders, list) else []
        reply = m.Prepared(
            features=data.features(encoders, ids, sketcher),
            excluded=[name for name in request.exclude if data.named(name)],
            points=sum(encoder.bins.points for encoder in columns if encoder.bins),
            sketched_exclusions=data.exclusions(request.exclude, ids, sketcher) if sketcher else [],
            notes=self._notes + data.notes(encoders, data.ids()),
        )
        if self._learner.needs_keys:  # it uses no such sketch, in which large values stand out
            for feature in reply.features + reply.sketched_exclusions:
                feature.amounts = None
        return reply

    def model(self, id_: str, party: str) -> PartyModel:
        request, (background, weights) = (
            self._request,
            self._data.background(self._encoders, self._ids),
        )
        return PartyModel(
            model=id_,
            party=party,
            method=request.method,
            seed=request.seed,
            logits=request.logits,
            embedding=request.embedding,
            own_network=self._learner.network is not None,
            encoders=self._encoders,
            background=background,
            background_weights=weights,
            keyring=self._keyring,
            partial=request.partial,
        )

    def _sketching(self) -> tuple[list[str], Sketcher | None]:
        """Return the rows to describe, and their projections. A private method's are keyed."""
        request, key = self._request, self._learner.key
        if self._keyring and not key:
            key = SharedKey(self._keyring.common_key.secret)
        if request.sketched is None or (self._learner.needs_keys and not key):
            return self._ids, None
        ids = list(compress(request.ids, request.sketched))
        random = key.generator(request.seed) if key else generator(request.seed, "sketch")
        return ids, Sketcher(len(ids), random)
