"""What a party's own share of a model does with each of its columns. Nothing is sent."""

from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.io import folders
from mivfl_flwr.models import evidence
from mivfl_flwr.models.bins import MIX_SCALE
from mivfl_flwr.models.points import to_points
from mivfl_flwr.party.curves import Curve, curves_of
from mivfl_flwr.party.imported import ImportedNetwork
from mivfl_flwr.party.model import PartyModel
from mivfl_flwr.party.state import PartyState
from mivfl_flwr.protocol.messages import ALL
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
    their average. A scorecard's lines also have `points`. With several classes they have a
    `class`, and with two the figures of `evidence.by_band`.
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
            flat = bool(curve.encoder.bins and curve.encoder.bins.flat)
            kinds = np.where(flat & (curve.kinds == "knot"), "band", curve.kinds)
            lines |= {"kind": kinds} | ({"class": number} if model.logits > 1 else {})
            table = pd.DataFrame(lines | {"share": curve.shares.round(6)})
            parts.append(table.join(_evidence(model, place)))
    if not parts:
        raise MIVFLError(f"Other parties' columns stand in for all those of {model.party!r}.")
    return pd.concat(parts, ignore_index=True)


def pairs(model: PartyModel) -> pd.DataFrame:
    """Give a line to each cell of a scorecard's pairs, whose points come on top of the columns'."""
    curves, lines = curves_of(model, learner_class(model.method)().logits(model)), []
    grids = model.by_term(model.networks[ALL]["points"][:, 0])[len(model.columns) :]
    for pair, grid in zip(model.pairs, grids, strict=True):
        sides = [_bands(curves[c], own) for c, own in zip(pair.columns, pair.bands, strict=True)]
        first, second = (model.columns[c].name for c in pair.columns)
        for (down, across), points, share in zip(
            product(*sides), grid, pair.bins.shares, strict=True
        ):
            lines.append((first, down, second, across, points, round(share, 6)))
    return pd.DataFrame(
        lines, columns=["feature", "band", "other_feature", "other_band", "points", "share"]
    )


def _bands(curve: Curve, by_point: NDArray[Any]) -> list[str]:
    """Word each band of one side of a pair."""
    worded, knots = [], int((curve.kinds == "knot").sum())
    for band in range(by_point.max() + 1):
        first, *_, last = np.flatnonzero(by_point == band).repeat(2)
        if first >= knots:
            own = np.flatnonzero(by_point == band)
            worded.append(", ".join(curve.values[at] or curve.kinds[at] for at in own))
            continue
        ends = [f"from {curve.values[first]}"] * bool(first)
        ends += [f"below {curve.values[last + 1]}"] * bool(last + 1 < knots)
        worded.append(", ".join(ends) or "any amount")
    return worded


def _evidence(model: PartyModel, place: int) -> pd.DataFrame:
    if not (kept := model.label_sums):
        return pd.DataFrame()
    bins, first = model.bins[place], sum(bins.sums for bins in model.bins[:place])
    own = slice(first, first + bins.sums)
    shift = model.rows * bins.shares * (kept.mean - kept.own_mean)  # to sums of y - own_mean
    sums = kept.sums[own] + (shift if bins.mix is None else shift @ bins.mix / MIX_SCALE)
    found = evidence.by_band(bins, model.rows, sums, kept.noise[own], kept.own_mean)
    return pd.DataFrame(found).round(4)
