"""The server's model on torch: its heads, and the parties' features joined into slots."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from mivfl_flwr.config.settings import Task
from mivfl_flwr.methods.networks import objectives
from mivfl_flwr.methods.networks.head import Head, NetworkHead, ProductHead
from mivfl_flwr.methods.networks.own_head import OwnHead
from mivfl_flwr.methods.networks.tensors import aside, loaded, weights_of
from mivfl_flwr.records import Weights
from mivfl_flwr.server.model import ServerModel
from mivfl_flwr.server.rows import ByParty, HeldRows
from mivfl_flwr.server.state import ExplainedRows, State, TrainingSet


def head(model: ServerModel, weights: Weights | None = None) -> Head:
    kind = Head if not model.embedding else ProductHead if model.products else NetworkHead
    shape = len(model.parties), model.target.logits, model.embedding, model.for_absence
    with aside(weights is not None):
        built = OwnHead(*shape, network) if (network := model.head_network()) else kind(*shape)
    return built if weights is None else loaded(built, weights)


def finished_head(model: ServerModel, name: str) -> Head:
    """Return a trained head in double precision. It is built once."""
    built: dict[str, Head] = model.built
    if name not in built:
        built[name] = head(model, model.heads[name]).double()
    return built[name]


def new_head(state: State) -> Weights:
    """Return an untrained head that predicts the base rate of the training rows."""
    built, targets = head(state.model), state.training.targets[state.training.is_train]
    built.bias.copy_(objectives.base_logits(state.model.target.task, torch.tensor(targets)))
    return weights_of(built)


def loss(training: TrainingSet, task: Task, rows: Any, logits: Tensor) -> Tensor:
    """Return the weighted loss of some rows' logits."""
    weights = None if training.weights is None else torch.tensor(training.weights[rows])
    return objectives.mean_loss(task, logits, torch.tensor(training.targets[rows]), weights)


def in_order(model: ServerModel, arrays: ByParty, rows: Any = slice(None)) -> list[Tensor]:
    """Return the parties' arrays as tensors, in the order of the parties."""
    return [torch.tensor(arrays[party][rows]) for party in model.parties]


def thin(outputs: Sequence[Tensor], rows: HeldRows) -> list[Tensor]:
    """Zero the outputs of those who do not count as holding the rows."""
    pairs = zip(outputs, rows.held.values(), strict=True)
    return [h if held.all() else h * torch.tensor(held[:, None]) for h, held in pairs]


def whole(rows: HeldRows, party: str, values: NDArray[Any] | None, *shape: int) -> Tensor:
    """Fill in zeros, in double precision so that no row's result depends on its batch."""
    if values is None:
        return torch.zeros(len(rows.ids), *shape, dtype=torch.float64)
    return torch.tensor(rows.spread(party, values), dtype=torch.float64)


def by_slot(model: ServerModel, values: Tensor) -> Tensor:
    """Add up the columns of each slot: (n, D) -> (n, S)."""
    return values.new_zeros(len(values), len(model.leads())).index_add(1, _slots(model), values)


def joined(state: State, values: ByParty) -> Tensor:
    """Add up, by slot, what the parties sent of their features in the explained rows: (n, S)."""
    model, rows = state.model, state.explained
    parts = [whole(rows, p, values.get(p), len(model.positions(p))) for p in model.parties]
    return by_slot(model, torch.cat(parts, 1))


def lifts(model: ServerModel) -> Tensor:
    """Return the part of each slot's score that no single party can measure: (1, S)."""
    return by_slot(model, torch.tensor([[column.lift for column in model.columns]]))


def by_party(model: ServerModel, mask: Tensor) -> dict[str, Tensor]:
    """Turn a mask of slots (n, S) into each party's mask of features (n, d)."""
    slots = _slots(model)
    return {party: mask[:, slots[model.positions(party)]] for party in model.parties}


def available(model: ServerModel, held: Mapping[str, NDArray[Any]]) -> Tensor:
    """Mark the slots of which some party can speak in each row: (n, S) bool."""
    live = [[c.party == party and not c.muted for c in model.columns] for party in held]
    holding = torch.tensor(np.stack([*held.values()], 1))
    return holding.float() @ by_slot(model, torch.tensor(live).float()) > 0


def chosen(explained: ExplainedRows, slots: int) -> Tensor:
    """Mark the slots that were given as reasons: (n, S) bool."""
    marks = torch.zeros(len(explained.ids), slots, dtype=torch.bool)
    return marks.scatter_(1, torch.tensor(explained.slots), torch.tensor(explained.given))


def _slots(model: ServerModel) -> Tensor:
    leads = torch.tensor([column.lead for column in model.columns])
    return torch.searchsorted(torch.tensor(model.leads()), leads)
