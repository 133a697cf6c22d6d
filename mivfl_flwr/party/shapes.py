"""What a party's own share of a model does with each of its columns. Nothing is sent."""

from pathlib import Path

import pandas as pd

from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.io import folders
from mivfl_flwr.models.points import to_points
from mivfl_flwr.party.curves import curves_of
from mivfl_flwr.party.imported import ImportedNetwork
from mivfl_flwr.party.model import PartyModel
from mivfl_flwr.party.state import PartyState
from mivfl_flwr.registry import learner_class


def find_model(folder: Path, party: str, model: str | None = None) -> PartyModel:
    """Load a party's share from its state folder, or from the run that simulated it."""
    if folders.server_model(folder).exists():
        folder = folders.party_folder(folder, party)
    held = sorted(p.name for p in folder.glob("*") if PartyState(folder, p.name, party).finished)
    if not held:
        raise MIVFLError(
            f"{folder} holds no finished model. Name the state folder of party {party!r}, or a "
            "run in which it was simulated."
        )
    if model is None and len(held) > 1:
        raise MIVFLError(f"{folder} holds models {', '.join(held)}. Choose one with --model.")
    return PartyState(folder, model or held[0], party).model()


def shapes(model: PartyModel, network: str | None = None) -> pd.DataFrame:
    """Give a line to each knot, code and category of the columns that the model uses.

    A line's `effect` is how far that value moves the party's logit, with its other columns at
    their average. A scorecard's lines also have `points`, and with several classes a `class`.
    """
    if not model.columns:
        raise MIVFLError(f"Party {model.party!r} has {model.kind}, and so no columns to draw.")
    if model.own_network and not network:
        raise MIVFLError(f"Party {model.party!r} trained a network of its own. Give --network.")
    body = ImportedNetwork(network) if network and model.own_network else None
    learner, parts = learner_class(model.method)(body), []
    for place, curve in enumerate(curves_of(model, learner.logits(model))):
        for number, effects in enumerate(curve.effects.T if place not in model.muted else ()):
            lines = {"feature": curve.encoder.name, "value": curve.values, "effect": effects}
            lines |= {"points": to_points(effects)} if learner.in_points else {}
            lines |= {"kind": curve.kinds} | ({"class": number} if model.logits > 1 else {})
            parts.append(pd.DataFrame(lines | {"share": curve.shares.round(6)}))
    if not parts:
        raise MIVFLError(f"Other parties' columns stand in for all those of {model.party!r}.")
    return pd.concat(parts, ignore_index=True)
