"""What a party's own share of a model does with each of its columns. Nothing is sent."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.io import folders
from mivfl_flwr.methods.scorecard import card
from mivfl_flwr.models.bins import UNKNOWN
from mivfl_flwr.models.points import POINT
from mivfl_flwr.party.encoders.columns import Categorical, Numeric
from mivfl_flwr.party.imported import ImportedNetwork
from mivfl_flwr.party.model import PartyModel
from mivfl_flwr.party.state import PartyState
from mivfl_flwr.protocol import messages as m
from mivfl_flwr.registry import learner_class

GRID = 21  # values at which a column without bins or a profile is tried

Logits = Callable[[NDArray[Any]], NDArray[Any]]
"""From a party's inputs (n, P) to its own logits (n, C)."""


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
    exact = model.method == "scorecard"
    logits = _points(model) if exact else _network(model, network)
    groups, parts = model.groups(), []
    average = np.full((1, len(groups)), UNKNOWN if model.bins else 0.0)
    base = logits(average)
    for place, encoder in enumerate(model.columns):
        if place in model.muted:
            continue
        lines = _of_numbers(encoder) if isinstance(encoder, Numeric) else _of_categories(encoder)
        inputs = average.repeat(len(lines), 0)
        inputs[:, groups == place] = encoder.encode(lines.pop("read").to_numpy(float))
        for number, moved in enumerate((logits(inputs) - base).T):
            sizes = {"effect": POINT * moved, "points": moved}
            parts.append(
                lines.assign(feature=encoder.name, **(sizes if exact else {"effect": moved}))
            )
            if model.logits > 1:
                parts[-1]["class"] = number
    if not parts:
        raise MIVFLError(f"Other parties' columns stand in for all those of {model.party!r}.")
    table = pd.concat(parts, ignore_index=True)
    order = ("feature", "value", "effect", "points", "kind", "class", "share")
    return table[[name for name in order if name in table]]


def _points(model: PartyModel) -> Logits:
    columns, table = model.bins, model.networks[m.ALL]["points"]
    return lambda inputs: card.cell_points(columns, table, inputs).sum(1)


def _network(model: PartyModel, network: str | None) -> Logits:
    if model.own_network and not network:
        raise MIVFLError(f"Party {model.party!r} trained a network of its own. Give --network.")
    body = ImportedNetwork(network) if network and model.own_network else None
    builder = learner_class(model.method)(body).builder(model)
    predictor = builder.without_contrasts().eval()
    return lambda inputs: builder.rows(inputs).outputs(predictor)[:, : model.logits].numpy()


def _of_numbers(encoder: Numeric) -> pd.DataFrame:
    """List the values to try as the encoder `read`s them, with the `share` of rows at each."""
    if bins := encoder.bins:
        knots, codes = bins.knots, bins.codes
        shares = np.append(bins.shares, [0.0] * (not bins.flags_missing))
    else:
        (knots, near), codes = _usual_values(encoder), np.array(encoder.special)
        shares = np.append(near, [np.nan] * (len(codes) + 1))
    return pd.DataFrame(
        {
            "kind": ["knot"] * len(knots) + ["code"] * len(codes) + ["missing"],
            "value": [*(_written(value, encoder.dates) for value in (*knots, *codes)), ""],
            "read": [*knots, *codes, np.nan],
            "share": shares.round(6),
        }
    )


def _usual_values(encoder: Numeric) -> tuple[NDArray[Any], NDArray[Any]]:
    """Cover a column that has no bins. Models of format 1 know only its range."""
    if encoder.is_flag:
        return np.array([0.0, 1.0]), np.array([1 - encoder.mean, encoder.mean])
    low, high = np.linspace(encoder.low, encoder.high, 6)[2:4]  # what the clipped range is around
    if (profile := encoder.profile) is None:
        return np.linspace(low, high, GRID), np.full(GRID, np.nan)
    values, places = np.unique([*profile.edges, max(high, profile.edges[-1])], return_inverse=True)
    return values, np.bincount(places, profile.shares)


def _of_categories(encoder: Categorical) -> pd.DataFrame:
    """Rare and unseen categories are `other`. Missing cells are too, unless they are common."""
    levels = encoder.levels
    shares = encoder.bins.shares if encoder.bins else encoder.centre
    lines: list[tuple[str, str, float, float]] = [
        ("category" if level else "missing", level, number, shares[number])
        for number, level in enumerate(levels)
    ]
    lines.append(("other", "", np.nan, shares[len(levels) :].sum() if encoder.bins else np.nan))
    if "" not in levels:
        lines.append(("missing", "", np.nan, np.nan))
    return pd.DataFrame(lines, columns=["kind", "value", "read", "share"]).round({"share": 6})


def _written(value: float, is_date: bool) -> str:
    """Write a value in full, since a code must be met exactly.

    >>> _written(9999999999.0, False), _written(0.1, False), _written(365.0, True)
    ('9999999999', '0.1', '1971-01-01')
    """
    if is_date:
        moment = np.datetime64(round(value * 86_400), "s")
        return str(moment).removesuffix("T00:00:00")
    return repr(float(value)).removesuffix(".0")
