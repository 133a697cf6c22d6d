"""The job that measures what each party adds, by training with it and without it on one split."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.io import folders
from mivfl_flwr.io.results import Results
from mivfl_flwr.protocol import messages as m
from mivfl_flwr.server import cutoffs
from mivfl_flwr.server.evaluation import scoring
from mivfl_flwr.server.jobs.training import Training
from mivfl_flwr.server.labels.splits import TEST, Split
from mivfl_flwr.server.labels.target import Target
from mivfl_flwr.server.method import Stages
from mivfl_flwr.server.model import ServerModel
from mivfl_flwr.server.output import metrics
from mivfl_flwr.server.stages.stage import Stage
from mivfl_flwr.server.state import State


class Discard(Stage[m.Present]):
    title = "Removing the trial's model"
    reply = m.Present

    def requests(self, state: State) -> Mapping[str, m.Request]:
        return dict.fromkeys(state.model.parties, m.Discard())

    def check(self, state: State, party: str, reply: m.Present) -> None:
        """The reply says nothing."""

    def absorb(self, state: State, replies: Mapping[str, m.Present]) -> bool:
        return True


class Worth(Training):
    """The parties encode the test rows too, so each fit ends with those rows' scores."""

    contents = folders.WORTH

    def fingerprint(self) -> str:
        return "worth-" + super().fingerprint()

    def conclude(self) -> Results:
        state, found = self.state, metrics.of_matching(self.state, self.labels, "worth")
        model, tested = state.model, ~state.training.is_train
        amounts = model.target.task == "regression"
        target = Target(name=model.target.name, task="regression") if amounts else model.target
        truth, weights = self.labels.of(state.explained.ids), state.training.weights_at(tested)
        scores = {
            party: scoring.Bootstrap(target, own[tested], truth, weights)
            for party, own in state.refits.items()
        }
        name, factor = scoring.headline(target), 1 if amounts else 2  # Gini is 2·AUROC - 1
        if (whole := scores[""].scores[name]) is None:
            raise MIVFLError("The test rows' labels are all alike, so no gain can be measured.")
        for party, own in found["parties"].items():
            gain, interval = scores[""].less(scores[party], name)
            own |= {
                "knows": state.alignment.count(party),
                "with": (best := factor * whole - (factor - 1)),
                "without": best - factor * (gain or 0),
                "gain": factor * (gain or 0),
                "interval": interval and [factor * end for end in interval],
            }
            if model.settings.decides:
                own["decisions"] = self._decisions(party, truth == target.positive)
        found["rows"] |= {"labelled": len(state.alignment.ids), "test": len(truth)}
        return Results(found | {"score": "r2" if amounts else "gini"})

    def write(self, folder: Path) -> None:
        text = json.dumps(self.results().metrics, indent=2, allow_nan=False)
        (folder / "worth.json").write_text(text + "\n")

    def _stages(self, model: ServerModel) -> Stages:
        return [*self._method.refitting(model.parties), Discard()]

    def _prepared(self, split: Split) -> NDArray[np.bool_]:
        return np.asarray(
            super()._prepared(split) & np.isin(split, self._learns_from()) | (split == TEST)
        )

    def _decisions(self, party: str, bad: NDArray[np.bool_]) -> dict[str, Any]:
        """Count the bad test rows that each model approves, when both approve equally many."""
        training, whole = self.state.training, self.state.refits[""]
        taught, tested = training.is_train, ~training.is_train
        curve = cutoffs.Cutoffs.of(
            whole[taught], training.targets[taught], training.weights_at(taught)
        )
        cutoff = cutoffs.chosen(self.state.model.settings, curve) or 0.5
        weights = np.ones(len(bad)) if training.weights is None else training.weights[tested]
        approved = weights[~cutoffs.flagged(whole[tested], cutoff)].sum()
        counts = []
        for logits in (whole, self.state.refits[party]):
            _, ties = np.unique(
                logits[tested, 0], return_inverse=True
            )  # which share the last places
            rows, bads = (
                np.append(0, np.bincount(ties, w).cumsum()) for w in (weights, weights * bad)
            )
            counts.append(float(np.interp(approved, rows, bads)))
        return {
            "approved": float(approved / weights.sum()),
            "bad_with": counts[0],
            "bad_without": counts[1],
            "bad_avoided": counts[1] - counts[0],
        }
