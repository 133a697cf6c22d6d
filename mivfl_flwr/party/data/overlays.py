"""Draw a run's reasons on the parties' own images and texts. Nothing is sent anywhere."""

from collections.abc import Iterator, Mapping
from typing import Any

from mivfl_flwr.errors import PartyError
from mivfl_flwr.io.results import Results
from mivfl_flwr.party.data.base import PartyData
from mivfl_flwr.party.data.images import ImageData
from mivfl_flwr.party.data.texts import TextData
from mivfl_flwr.party.encoders.vocabulary import words_of
from mivfl_flwr.report.overlays import ImageOverlay, Overlays, Reasons, TextOverlay
from mivfl_flwr.seeds import generator

ROWS = 10


def overlays(results: Results, parties: Mapping[str, PartyData[Any]]) -> Overlays:
    """Choose rows at random, and lay each party's reasons over its data."""
    explained = results.explanations
    ids = generator("exhibits").permutation(explained["id"].unique().tolist())[:ROWS].tolist()
    found: Overlays = {id_: {} for id_ in ids}
    for party, data in parties.items():
        if party not in results.metrics["parties"]:
            raise PartyError(party, "It took no part in this run.")
        if not isinstance(data, ImageData | TextData):
            raise PartyError(party, "Only images and texts can be shown. For a text, set --text.")
        own, held = explained[explained["party"] == party], set(data.ids())
        reasons = {
            id_: dict(own.loc[own["id"] == id_, ["feature", "effect"]].to_numpy())
            for id_ in ids
            if id_ in held
        }
        for id_, overlay in zip(reasons, _drawn(data, reasons), strict=True):
            found[id_][party] = overlay
    return found


def _drawn(
    data: ImageData | TextData, reasons: Mapping[str, Reasons]
) -> Iterator[ImageOverlay | TextOverlay]:
    if isinstance(data, TextData):
        for text, own in zip(data.texts([*reasons]), reasons.values(), strict=True):
            yield TextOverlay.of(words_of(text, data.reading.words), own)
    else:
        boxes = data.grid().boxes()
        for image, own in zip(data.images([*reasons]), reasons.values(), strict=True):
            yield ImageOverlay.of(image, boxes, own)
