"""Words as reasons. Unlike columns, they differ from row to row."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from mivfl_flwr import messages as m

from ..state import State
from .stage import BadReply


def asked(state: State, party: str) -> tuple[bool, bool]:
    """Say whether a party is to name its nominated words, and whether to tag them."""
    terms, writers = state.alignment.terms, state.model.writers()
    taggers = [other for other in writers if other in terms and terms[other].tags]
    wanted = len(taggers) > 1 and state.model.settings.suppression != "none"
    return party in writers and terms[party].words, wanted and party in taggers


def check(state: State, party: str, reply: m.Scores) -> None:
    count, (named, tagged) = np.count_nonzero(reply.scores), asked(state, party)
    if (named and (reply.words is None or len(reply.words) != count)) or (
        tagged and (reply.tags is None or reply.tags.shape != (count,))
    ):
        raise BadReply(party, "Its words or their tags do not match its scores.")


def eligible(state: State, replies: Mapping[str, m.Scores]) -> Tensor:
    """Rule out padding, and a word that scores higher at another party: (n, S) bool."""
    model, nominees = state.model, _nominees(state, replies)
    allowed = np.ones((len(state.findings.ids), len(model.leads())), bool)
    allowed[:, [model.columns[i].type == "word" for i in model.leads()]] = False
    if nominees is not None:
        ranked = nominees.sort_values("score", ascending=False, kind="stable")
        kept = ranked[(ranked["tag"] == 0) | ~ranked.duplicated(["row", "tag"])]
        allowed[kept["row"], kept["slot"]] = True
    return torch.from_numpy(allowed)


def names(state: State, replies: Mapping[str, m.Scores]) -> list[str]:
    """Return the word, or "", of each reason that was given, row by row."""
    if (nominees := _nominees(state, replies)) is None:
        return []
    rows, ranks = np.nonzero(state.findings.given)
    given = pd.MultiIndex.from_arrays([rows, state.findings.slots[rows, ranks]])
    return list(nominees.set_index(["row", "slot"])["word"].reindex(given, fill_value=""))


def _nominees(state: State, replies: Mapping[str, m.Scores]) -> pd.DataFrame | None:
    model, tables = state.model, []
    for party in (party for party in model.writers() if party in replies):
        reply, (named, tagged) = replies[party], asked(state, party)
        rows, places = np.nonzero(reply.scores)
        table = {
            "row": np.flatnonzero(state.findings.held[party])[rows],
            "slot": np.searchsorted(model.leads(), model.positions(party))[places],
            "score": reply.scores[rows, places] * model.shares.get(party, 1),
            "word": reply.words if named else "",
            "tag": reply.tags if tagged else 0,
        }
        tables.append(pd.DataFrame(table))
    return pd.concat(tables, ignore_index=True) if tables else None
