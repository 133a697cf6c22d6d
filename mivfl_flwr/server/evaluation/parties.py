"""How much the model rests on each party."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from mivfl_flwr.protocol import messages as m
from mivfl_flwr.server.evaluation import scoring
from mivfl_flwr.server.evaluation.evidence import Metrics
from mivfl_flwr.server.evaluation.scoring import Bootstrap
from mivfl_flwr.server.method import method_of
from mivfl_flwr.server.model import ServerModel
from mivfl_flwr.server.state import ExplainedRows

FEWEST_ROWS = 20  # of the test rows, that a party must hold to be measured


def describe(model: ServerModel, explained: ExplainedRows) -> dict[str, Metrics]:
    """Return each party's share of the reasons' importance, and whose columns it repeats."""
    weights = (explained.importances * explained.given).ravel()
    totals = np.bincount(model.owners()[explained.slots.ravel()], weights, len(model.parties))
    metrics = {}
    for party, total in zip(model.parties, totals, strict=True):
        keepers = [model.columns[model.columns[i].keeper].party for i in model.positions(party)]
        others = [keeper for keeper in keepers if keeper != party]
        metrics[party] = {
            "share": float(total / (totals.sum() or 1)),
            "columns": len(keepers),
            "copies": len(others),
            "copy_of": list(dict.fromkeys(others)),
            "verdict": "copy" if others == keepers else None,
        }
    return metrics


def add_worth(
    parties: dict[str, Metrics],
    model: ServerModel,
    explained: ExplainedRows,
    truth: NDArray[Any],
    weights: scoring.RowWeights,
) -> None:
    """Say what the model's test score loses when a party's outputs are those of an average row.

    The model is not trained again. One that was would lose less, where other columns can stand in.
    """
    target, logits = model.target, explained.logits[m.ALL]
    whole, method = Bootstrap(target, logits, truth, weights), method_of(model.settings)
    for party, own in parties.items():
        if explained.count(party) < FEWEST_ROWS:
            continue
        without = Bootstrap(target, method.without(model, explained, party), truth, weights)
        own["worth"], own["interval"] = whole.less(without, scoring.headline(target))
        own["loss"], bounds = without.less(whole, scoring.error(target))
        own |= {"loss_interval": bounds, "without": without.scores}
        own["verdict"] = own["verdict"] or ("useful" if bounds and bounds[0] > 0 else "nothing")


def warnings(parties: dict[str, Metrics]) -> list[dict[str, str]]:
    return [
        {
            "kind": "party",
            "text": f"Party {party!r} adds nothing: each of its columns is a copy of one at "
            f"{' and '.join(map(repr, found['copy_of']))}.",
        }
        for party, found in parties.items()
        if found["verdict"] == "copy"
    ]
