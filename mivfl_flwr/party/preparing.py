"""The step in which a party fits its encoders to the training rows, and describes its features."""

from itertools import compress
from typing import Any

import numpy as np

from mivfl_flwr.config.reading import DIRECTIONS, option
from mivfl_flwr.crypto import matching
from mivfl_flwr.crypto.keys import Key
from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.models import sketches
from mivfl_flwr.party.data.base import PartyData
from mivfl_flwr.party.keyring import Keyring
from mivfl_flwr.party.learner import Learner
from mivfl_flwr.party.model import PartyModel
from mivfl_flwr.protocol import messages as m
from mivfl_flwr.seeds import derive

FEWEST = 20  # rows, below which a description of the columns would describe single people


class Preparation:
    def __init__(self, request: m.Prepare, data: PartyData[Any], learner: Learner) -> None:
        directions = [name for name in DIRECTIONS if getattr(data.reading, name)]
        if directions and not learner.keeps_directions:
            raise MIVFLError(
                f"The {request.method} method cannot keep to {option(directions[0])}. "
                "Set method to scorecard, which does."
            )
        if data.reading.breaks and not learner.binning(request):
            raise MIVFLError(f"This {request.method} model has no bins for {option('breaks')}.")
        if directions and request.logits > 1:
            raise MIVFLError(f"With several classes, {option(directions[0])} has no meaning.")
        for rows in (request.training, request.sketched):
            if rows is not None and len(set(compress(request.ids, rows))) < FEWEST:
                raise MIVFLError(f"It describes and trains on no fewer than {FEWEST} rows.")
        self._request, self._data, self._learner = request, data, learner
        self._ids = list(compress(request.ids, request.training))
        self._encoders, self._notes = data.fit_encoders(
            self._ids, request.target, request.split_column, request.exclude
        )
        if binning := learner.binning(request):
            self._encoders = data.binned(self._encoders, self._ids, binning)

    def describe(self, blinding: Key) -> m.Prepared:
        request, data, encoders = self._request, self._data, self._encoders
        columns = encoders if isinstance(encoders, list) else []
        ids = self._ids if request.sketched is None else [*compress(request.ids, request.sketched)]
        reply = m.Prepared(
            features=data.features(encoders, ids),
            excluded=[name for name in request.exclude if data.named(name)],
            points=sum(encoder.bins.points for encoder in columns if encoder.bins),
            notes=self._notes + data.notes(encoders, data.ids()),
        )
        if request.sketched is not None:
            self._add_bands(reply, ids, blinding)
        return reply

    def model(self, id_: str, party: str, keyring: Keyring | None) -> PartyModel:
        request = self._request
        background, weights = self._data.background(self._encoders, self._ids)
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
            rows=len(self._ids),
            keyring=keyring,
            partial=request.partial,
        )

    def _add_bands(self, reply: m.Prepared, ids: list[str], blinding: Key) -> None:
        """Sketch the columns by public projections, and blind the sketches' bands."""
        request, data = self._request, self._data
        # Where a party may lack a row, half of a difference would be far worse than none.
        contrasts = self._learner.contrasts and not request.partial
        sketcher = sketches.Sketcher(len(ids), derive(request.seed, "sketch"), contrasts)
        made = data.sketches(self._encoders, ids, sketcher)
        if excluded := data.exclusions(request.exclude, ids):
            reply.sketched_exclusions = data.features(excluded, ids)
            made += data.sketches(excluded, ids, sketcher)
        for feature, own in zip(reply.features + reply.sketched_exclusions, made, strict=True):
            feature.sketches = [*own]
        cut = [sketches.bands(kind, bits) for own in made for kind, bits in own.items()]
        blinded = matching.blind([band for bands in cut for band in bands], blinding)
        by_sketch = np.split(blinded, np.cumsum([len(bands) for bands in cut], dtype=int))
        reply.bands = np.vstack([matching.shuffled(bands) for bands in by_sketch])
