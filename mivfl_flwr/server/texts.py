"""All that differs at the server where features are words, which change from row to row."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.notes import Note, info
from mivfl_flwr.protocol import messages as m
from mivfl_flwr.server import terms
from mivfl_flwr.server.model import ServerModel
from mivfl_flwr.server.replies import BadReply
from mivfl_flwr.server.rows import HeldRows
from mivfl_flwr.server.state import ExplainedRows


class TextParties:
    """The parties that hold texts, and which of them are to name or to tag their best words."""

    def __init__(self, model: ServerModel, allowed: Mapping[str, m.Terms]) -> None:
        self._terms = allowed
        self._model, holders = model, {c.party for c in model.columns if c.type == "word"}
        self.parties = [party for party in allowed if party in holders]
        self.naming = [party for party in self.parties if allowed[party].words]
        self._willing = [party for party in self.parties if allowed[party].tags]
        wanted = len(self._willing) > 1 and model.settings.suppression != "none"
        self.tagging = self._willing if wanted else []

    def notes(self) -> list[Note]:
        """Say where a shared word cannot be found."""
        if self.parties and self._model.settings.suppression == "adversarial":
            raise MIVFLError("Adversarial suppression cannot read texts. Use sketches.")
        terms.share_a_key({party: self._terms[party] for party in self.tagging})
        text = "It tags no words, so one that others hold may count twice."
        untagged = [party for party in self.parties if party not in self._willing]
        return [info("policy", text, party=p) for p in untagged if len(self.parties) > 1]

    def check(self, party: str, reply: m.Scores) -> None:
        count = np.count_nonzero(reply.scores)
        if (party in self.naming and (reply.words is None or len(reply.words) != count)) or (
            party in self.tagging and (reply.tags is None or reply.tags.shape != (count,))
        ):
            raise BadReply(party, "Its words or their tags do not match its scores.")

    def candidates(self, rows: HeldRows, replies: Mapping[str, m.Scores]) -> pd.DataFrame:
        """List the scored words by row and slot, but for those that score higher elsewhere."""
        model, tables = self._model, []
        for party in self.parties:
            own, places = np.nonzero((reply := replies[party]).scores)
            table = {
                "row": np.flatnonzero(rows.held[party])[own],
                "slot": np.searchsorted(model.leads(), model.positions(party))[places],
                "score": reply.scores[own, places] * model.shares.get(party, 1),
                "word": reply.words if party in self.naming else "",
                "tag": reply.tags if party in self.tagging else 0,
            }
            tables.append(pd.DataFrame(table))
        ranked = pd.concat(tables).sort_values("score", ascending=False, kind="stable")
        return ranked[(ranked["tag"] == 0) | ~ranked.duplicated(["row", "tag"])]

    def eligible(self, rows: HeldRows, replies: Mapping[str, m.Scores]) -> NDArray[np.bool_]:
        """Rule out every word but the candidates: (n, S) bool."""
        columns = [self._model.columns[i].type != "word" for i in self._model.leads()]
        allowed = np.tile(columns, (len(rows.ids), 1))
        if self.parties:
            kept = self.candidates(rows, replies)
            allowed[kept["row"], kept["slot"]] = True
        return allowed

    def words(self, rows: ExplainedRows, replies: Mapping[str, m.Scores]) -> list[str]:
        """Return the word, or "", of each reason that was given, row by row."""
        if not self.parties:
            return []
        places, ranks = np.nonzero(rows.given)
        given = pd.MultiIndex.from_arrays([places, rows.slots[places, ranks]])
        words = self.candidates(rows, replies).set_index(["row", "slot"])["word"]
        return list(words.reindex(given, fill_value=""))


def comparable_slots(model: ServerModel) -> NDArray[np.int64]:
    """Map each slot to itself, but a text's to its first, since positions say nothing: (S,)."""
    leads = [model.columns[i] for i in model.leads()]
    places = [model.positions(c.party)[0] if c.type == "word" else c.lead for c in leads]
    return np.searchsorted(model.leads(), places)
