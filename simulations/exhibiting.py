"""Draw a run's reasons on the parties' own images and texts. Nothing is sent anywhere."""

from collections.abc import Iterator, Mapping
from typing import Any

from mivfl_flwr.errors import PartyError
from mivfl_flwr.party.cuts import words_of
from mivfl_flwr.party.holding import Holding
from mivfl_flwr.party.images import Images
from mivfl_flwr.party.texts import Texts
from mivfl_flwr.report.exhibits import Exhibits, Passage, Picture, Reasons
from mivfl_flwr.results import Results
from mivfl_flwr.seeds import generator

ROWS = 10


def exhibits(results: Results, holdings: Mapping[str, Holding[Any]]) -> Exhibits:
    """Choose rows at random, and lay each party's reasons over its data."""
    explained = results.explanations
    ids = generator("exhibits").permutation(explained["id"].unique().tolist())[:ROWS].tolist()
    found: Exhibits = {id_: {} for id_ in ids}
    for party, data in holdings.items():
        if party not in results.metrics["parties"]:
            raise PartyError(party, "It took no part in this run.")
        if not isinstance(data, Images | Texts):
            raise PartyError(party, "Only images and texts can be shown. For a text, set --text.")
        own, held = explained[explained["party"] == party], set(data.ids())
        reasons = {
            id_: dict(own.loc[own["id"] == id_, ["feature", "effect"]].to_numpy())
            for id_ in ids
            if id_ in held
        }
        for id_, exhibit in zip(reasons, _drawn(data, reasons), strict=True):
            found[id_][party] = exhibit
    return found


def _drawn(data: Images | Texts, reasons: Mapping[str, Reasons]) -> Iterator[Picture | Passage]:
    if isinstance(data, Texts):
        for text, own in zip(data.texts([*reasons]), reasons.values(), strict=True):
            yield Passage.of(words_of(text, data.reading.words), own)
    else:
        boxes = data.grid().boxes()
        for image, own in zip(data.images([*reasons]), reasons.values(), strict=True):
            yield Picture.of(image, boxes, own)
