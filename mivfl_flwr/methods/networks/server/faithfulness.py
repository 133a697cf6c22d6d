"""What the judge's test scores say of the reasons."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from mivfl_flwr.methods.networks import objectives
from mivfl_flwr.methods.networks.descent import minimise
from mivfl_flwr.methods.networks.selection import top_k_mask
from mivfl_flwr.methods.networks.server import joining
from mivfl_flwr.methods.networks.server.judge import FIXED, RANDOM
from mivfl_flwr.methods.networks.tensors import repeatable
from mivfl_flwr.protocol import messages as m
from mivfl_flwr.server.evaluation import scoring
from mivfl_flwr.server.evaluation.evidence import Metrics
from mivfl_flwr.server.evaluation.scoring import Bootstrap
from mivfl_flwr.server.model import ServerModel
from mivfl_flwr.server.state import ExplainedRows, JudgeResults, TrainingSet

MOST_MASKS = 20_000
CLEARLY = 0.01  # of the loss, by which a fixed list must surely be better to draw a warning


def of_reasons(model: ServerModel, found: JudgeResults, truth: NDArray[Any]) -> Metrics:
    """Set the judge's scores from the reasons against those from other columns."""
    target, metrics = model.target, dict[str, Any](rows=len(found.rows))
    names = (m.SELECTED, RANDOM, FIXED, m.UNSELECTED, m.ALL)
    scored = {name: Bootstrap(target, found.logits[name], truth[found.rows]) for name in names}
    for name, own in scored.items():
        excess, bounds = own.less(scored[m.SELECTED], scoring.error(target))
        metrics[name] = own.scores | {"excess_loss": excess, "excess_interval": bounds}
    metrics[FIXED]["columns"] = model.named(found.fixed)
    return metrics


def from_masks(model: ServerModel, training: TrainingSet, explained: ExplainedRows) -> NDArray[Any]:
    """Predict the test rows from which slots were chosen, and from no value."""
    task = model.target.task
    with repeatable(model.settings.seed % 2**63):
        rows = np.flatnonzero(training.is_train)
        rows = rows[torch.randperm(len(rows))[:MOST_MASKS].numpy()]
        masks = top_k_mask(torch.tensor(training.scores[rows]), model.k).float()
        targets = torch.tensor(training.targets[rows])
        base = objectives.base_logits(task, targets)
        network = nn.Sequential(nn.Linear(masks.shape[1], 32), nn.SiLU(), nn.Linear(32, len(base)))

        def loss(batch: Tensor) -> Tensor:
            return objectives.loss(task, base + network(masks[batch]), targets[batch])

        steps = int(np.clip(len(rows) / 40, 30, 300))
        minimise(network, loss, rows=len(rows), batch=512, steps=steps, rate=0.02, decay=0.1)
        logits = base + network(joining.chosen(explained, masks.shape[1]).float())
    return np.asarray(logits.double().numpy(force=True))


def warnings(faithfulness: Metrics | None, wanted: bool, loss: str) -> list[dict[str, str]]:
    if faithfulness is None:
        why = "a party's policy withholds effects" if wanted else "it is off"
        text = f"The explanations are untested: there is no judge, because {why}."
        return [{"kind": "unjudged", "text": text}]
    text = (
        "The explanations are worse than a fixed list: the same columns for everyone "
        "predict better than each row's own."
    )
    clearly = faithfulness[FIXED]["excess_interval"][1] < -CLEARLY * faithfulness[m.SELECTED][loss]
    return [{"kind": "fixed_list", "text": text}] if clearly else []
