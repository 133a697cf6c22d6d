"""Grounds to believe a model and its explanations, from the test rows and their labels."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from mivfl_flwr import messages as m
from mivfl_flwr.maths import objectives
from mivfl_flwr.maths.descent import minimise
from mivfl_flwr.maths.selection import top_k_mask
from mivfl_flwr.maths.tensors import repeatable

from . import scoring
from .labels import Target
from .stages.explaining import chosen
from .stages.judging import FIXED, RANDOM, WITHOUT
from .state import State

BANDS = 10
FEWEST_ROWS = 20  # of the test rows, that a party must hold to be judged
MOST_MASKS = 20_000
LEAST_WORTH = 0.0005  # of the headline score: less is no gain, however certain
LEAST_LOSS_SHARE = 0.05  # or of the loss, for a score that is already at its ceiling

Figures = dict[str, Any]


def gather(state: State, truth: NDArray[Any]) -> Figures:
    """Return the `evidence` of metrics.json."""
    target, findings = state.model.target, state.findings
    intervals = {
        name: {
            key: scoring.interval(draws)
            for key, draws in scoring.resampled(target, findings.logits[name], truth).items()
        }
        for name in (m.ALL, m.SELECTED)
    }
    evidence: Figures = {
        "score": scoring.headline(target),
        "loss": scoring.error(target),
        "intervals": intervals,
        "calibration": calibration(target, findings.logits[m.ALL], truth),
        "faithfulness": None,
        "parties": _shares(state),
        "k_curve": [{"k": k, "loss": loss} for k, loss in sorted(state.learning.curve.items())],
    }
    if findings.judged:
        verdicts = {
            name: Verdict.of(target, logits, truth[findings.judged_rows])
            for name, logits in findings.judged.items()
        }
        evidence["faithfulness"] = _faithfulness(state, verdicts, truth)
        for party, figures in evidence["parties"].items():
            if findings.among(findings.judged_rows).count(party) >= FEWEST_ROWS:
                figures |= _worth(target, verdicts[m.ALL], verdicts[WITHOUT + party], figures)
    return evidence | {"warnings": _warnings(state, evidence)}


@dataclass(frozen=True)
class Verdict:
    """The judge's scores from one choice of columns."""

    scores: scoring.Scores
    draws: scoring.Draws

    @classmethod
    def of(cls, target: Target, logits: NDArray[Any], labels: NDArray[Any]) -> "Verdict":
        return cls(scoring.score(target, logits, labels), scoring.resampled(target, logits, labels))

    def less(self, other: "Verdict", name: str) -> tuple[float | None, list[float] | None]:
        """Return a score's lead over another verdict's, and its paired interval."""
        own, theirs = self.scores[name], other.scores[name]
        lead = None if own is None or theirs is None else own - theirs
        return lead, scoring.interval(self.draws[name] - other.draws[name])


def calibration(target: Target, logits: NDArray[Any], labels: NDArray[Any]) -> Figures:
    """Set what was predicted beside what happened, in bands of equally many rows.

    With several classes that is the predicted class's probability, and how often it is right.
    """
    values = scoring.predicted(target, logits)
    if target.task == "regression":
        said, seen = values[:, 0], labels
    elif target.task == "binary":
        said, seen = (
            values[:, target.classes.index(target.positive or "")],
            labels == target.positive,
        )
    else:
        said, seen = values.max(1), np.array(target.classes, object)[values.argmax(1)] == labels
    order = np.argsort(said, kind="stable")
    bands = [
        {
            "rows": len(rows),
            "predicted": float(said[rows].mean()),
            "observed": float(seen[rows].mean()),
        }
        for rows in np.array_split(order, int(np.clip(len(order) // 20, 1, BANDS)))
    ]
    gap = sum(band["rows"] * abs(band["predicted"] - band["observed"]) for band in bands)
    return {"error": gap / len(order), "bands": bands}


def _faithfulness(state: State, verdicts: dict[str, Verdict], truth: NDArray[Any]) -> Figures:
    model, loss = state.model, scoring.error(state.model.target)
    figures: Figures = {"rows": len(state.findings.judged_rows)}
    for name in (m.SELECTED, RANDOM, FIXED, m.UNSELECTED, m.ALL):
        excess, bounds = verdicts[name].less(verdicts[m.SELECTED], loss)
        figures[name] = verdicts[name].scores | {"excess_loss": excess, "excess_interval": bounds}
    fixed = (model.columns[model.leads()[slot]] for slot in state.learning.fixed)
    figures[FIXED]["columns"] = [{"party": c.party, "feature": c.reason} for c in fixed]
    figures["mask_alone"] = scoring.score(model.target, _from_masks(state), truth)
    return figures


def _from_masks(state: State) -> NDArray[Any]:
    """Predict the test rows from which slots were chosen, and from no value."""
    model, learning, task = state.model, state.learning, state.model.target.task
    with repeatable(model.settings.seed % 2**63):
        rows = np.flatnonzero(learning.training)
        rows = rows[torch.randperm(len(rows))[:MOST_MASKS].numpy()]
        masks = top_k_mask(torch.tensor(learning.scores[rows]), model.k).float()
        targets = torch.tensor(learning.targets[rows])
        base = objectives.base_logits(task, targets)
        network = nn.Sequential(nn.Linear(masks.shape[1], 32), nn.SiLU(), nn.Linear(32, len(base)))

        def loss(batch: torch.Tensor) -> torch.Tensor:
            return objectives.loss(task, base + network(masks[batch]), targets[batch])

        steps = int(np.clip(len(rows) / 40, 30, 300))
        minimise(network, loss, rows=len(rows), batch=512, steps=steps, rate=0.02, decay=0.1)
        return np.asarray((base + network(chosen(state).float())).double().numpy(force=True))


def _shares(state: State) -> dict[str, Figures]:
    """Return each party's share of the reasons' importance, and whose columns it repeats."""
    model, findings = state.model, state.findings
    owners = np.array([model.parties.index(model.columns[i].party) for i in model.leads()])
    weights = (findings.importances * findings.given).ravel()
    totals = np.bincount(owners[findings.slots.ravel()], weights, len(model.parties))
    figures = {}
    for party, total in zip(model.parties, totals, strict=True):
        keepers = [model.columns[model.columns[i].keeper].party for i in model.positions(party)]
        others = [keeper for keeper in keepers if keeper != party]
        figures[party] = {
            "share": float(total / (totals.sum() or 1)),
            "columns": len(keepers),
            "copies": len(others),
            "copy_of": list(dict.fromkeys(others)),
            "verdict": "copy" if others == keepers else None,
        }
    return figures


def _worth(target: Target, whole: Verdict, without: Verdict, figures: Figures) -> Figures:
    """Say what the judge loses without the columns that a party keeps."""
    worth, bounds = whole.less(without, scoring.headline(target))
    _, harm = without.less(whole, loss := scoring.error(target))
    useful = (bounds and bounds[0] > 0 and (worth or 0) >= LEAST_WORTH) or (
        harm and harm[0] > LEAST_LOSS_SHARE * (whole.scores[loss] or 0)
    )
    verdict = figures["verdict"] or ("useful" if useful else "nothing")
    return {"worth": worth, "interval": bounds, "without": without.scores, "verdict": verdict}


def against_chance(evidence: Figures) -> list[dict[str, str]]:
    """Warn unless the headline score's interval lies above chance."""
    score = evidence["score"]
    if (bounds := evidence["intervals"][m.ALL][score]) and bounds[0] > 0.5 * (score == "auroc"):
        return []
    text = "The model is no better than chance on the test rows, so its reasons mean nothing."
    return [{"kind": "chance", "text": text}]


def _warnings(state: State, evidence: Figures) -> list[dict[str, str]]:
    warnings = against_chance(evidence)
    if (found := evidence["faithfulness"]) is None:
        why = "a party's policy withholds effects" if state.model.settings.judge else "it is off"
        text = f"The explanations are untested: there is no judge, because {why}."
        warnings.append({"kind": "unjudged", "text": text})
    elif (bounds := found[FIXED]["excess_interval"])[0] <= 0:
        how, theirs = ("worse", "better than") if bounds[1] < 0 else ("no better", "as well as")
        text = (
            f"The explanations are {how} than a fixed list: the same columns for everyone "
            f"predict {theirs} each row's own."
        )
        warnings.append({"kind": "fixed_list", "text": text})
    for party, figures in evidence["parties"].items():
        if figures["verdict"] == "copy":
            holders = " and ".join(map(repr, figures["copy_of"]))
            text = (
                f"Party {party!r} adds nothing: each of its columns is a copy of one at {holders}."
            )
            warnings.append({"kind": "party", "text": text})
        elif figures["verdict"] == "nothing":
            text = (
                f"Party {party!r} adds nothing to the others, as far as "
                f"{found['rows']:,} test rows can show."
            )
            warnings.append({"kind": "party", "text": text})
    return warnings
