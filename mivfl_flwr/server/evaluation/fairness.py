"""How a model treats each group of a protected column. It measures, and certifies nothing."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mivfl_flwr.notes import Note, warning
from mivfl_flwr.server.evaluation import scoring
from mivfl_flwr.server.evaluation.decisions import share
from mivfl_flwr.server.evaluation.evidence import Metrics
from mivfl_flwr.server.labels.target import Target

FEWEST_ROWS = 30  # in the group that the others are compared with, if any has so many
FOUR_FIFTHS = 0.8
MORE_OFTEN, MOST_REASONS = 0.05, 5  # of a group's rows, and reasons that are listed for it


@dataclass(frozen=True)
class ScoredOutcomes:
    """Rows with their predictions, outcomes and reasons."""

    target: Target
    logits: NDArray[Any]  # (n, C)
    truth: NDArray[Any]  # (n,)
    weights: NDArray[Any]  # (n,)
    cutoff: float  # with two classes
    reasons: pd.DataFrame  # `row`, `party` and `feature`

    @property
    def chances(self) -> NDArray[Any]:
        """The probability of the positive class."""
        positive = self.target.classes.index(self.target.positive or "")
        return scoring.predicted(self.target, self.logits)[:, positive]


def measure(rows: ScoredOutcomes, groups: NDArray[Any]) -> dict[str, Metrics]:
    """Return each group's figures, and under `intervals` their 95% bootstrap intervals."""
    members = {str(name): groups == name for name in sorted(set(groups))}
    members = {name: own for name, own in members.items() if rows.weights[own].any()}
    found = {name: _scores(rows, own) for name, own in members.items()}
    if rows.target.task == "binary":
        _add_rates(rows, members, found)
    return found


def warnings(fairness: dict[str, dict[str, Metrics]]) -> list[Note]:
    """Warn of a group that is approved under four fifths as often as the best-treated one.

    Where few are flagged, that cannot happen, so a group that is surely flagged more is named too.
    """
    notes = []
    for column, groups in fairness.items():
        for group, found in groups.items():
            approved, flagged = (found["intervals"].get(n) for n in ("approval_ratio", "ratio"))
            if approved and approved[1] < 1 and found["approval_ratio"] < FOUR_FIFTHS:
                said = f"approved {found['approval_ratio']:.2f}"
            elif flagged and flagged[0] > 1 / FOUR_FIFTHS and found["ratio"]:
                said = f"flagged {found['ratio']:.2f}"
            else:
                continue
            text = f"rows with {column!r} = {group!r} are {said} times as often as the best-treated"
            notes.append(warning("fairness", f"{text} group.", column=column))
    return notes


def _scores(rows: ScoredOutcomes, own: NDArray[np.bool_]) -> Metrics:
    scored = scoring.Bootstrap(rows.target, rows.logits[own], rows.truth[own], rows.weights[own])
    return {
        "rows": int(own.sum()),
        "flagged_share": None,
        **scored.scores,
        "intervals": {name: scoring.interval(draws) for name, draws in scored.draws.items()},
        "reasons": _commoner_reasons(rows.reasons, own),
    }


def _add_rates(
    rows: ScoredOutcomes, members: dict[str, NDArray[np.bool_]], found: dict[str, Metrics]
) -> None:
    from sklearn.metrics import confusion_matrix  # slow to import

    chances, bad = rows.chances, rows.truth == rows.target.positive
    flagged, everyone = chances >= rows.cutoff, np.ones(len(bad), bool)
    rates = {  # each as what is averaged, and over whom
        "flagged_share": (flagged, everyone),
        "false_positive_rate": (flagged, ~bad),
        "false_negative_rate": (~flagged, bad),
        "predicted_rate": (chances, everyone),
        "observed_rate": (bad, everyone),
        "calibration_gap": (chances - bad, everyone),
    }
    draws: dict[tuple[str, str], list[NDArray[Any]]] = {(g, n): [] for g in members for n in rates}
    for block in scoring.resamples(len(bad), rows.weights):
        for (group, name), own in draws.items():
            values, among = rates[name]
            own.append(scoring.weighted_mean(block * (members[group] & among), values))
    for (group, name), own in draws.items():
        found[group][name] = share(rates[name][0], rows.weights * (members[group] & rates[name][1]))
        found[group]["intervals"][name] = scoring.interval(np.concatenate(own))
    large = [group for group in members if found[group]["rows"] >= FEWEST_ROWS] or [*members]
    best = min(large, key=lambda group: found[group]["flagged_share"])
    least, lowest = found[best]["flagged_share"], np.concatenate(draws[best, "flagged_share"])
    for group, member in members.items():
        now, drawn = found[group]["flagged_share"], np.concatenate(draws[group, "flagged_share"])
        for name, turn in (("ratio", 0), ("approval_ratio", 1)):
            found[group][name] = abs(turn - now) / abs(turn - least) if least != turn else None
            ratios = abs(turn - drawn) / np.where(lowest != turn, abs(turn - lowest), np.nan)
            found[group]["intervals"][name] = scoring.interval(ratios)
        table = confusion_matrix(
            bad[member], flagged[member], labels=[False, True], sample_weight=rows.weights[member]
        )
        found[group] |= {"best_treated": group == best, "confusion": table.tolist()}


def _commoner_reasons(reasons: pd.DataFrame, own: NDArray[np.bool_]) -> list[Metrics]:
    """List the reasons that a group is given clearly more often than the other rows are."""
    inside = own[reasons["row"].to_numpy(int)]
    sizes = [reasons["row"][side].nunique() for side in (inside, ~inside)]
    if not all(sizes):
        return []
    sides = pd.DataFrame({"share": inside / sizes[0], "others": ~inside / sizes[1]})
    table = sides.groupby([reasons["party"].to_numpy(), reasons["feature"].to_numpy()]).sum()
    errors = np.sqrt((table * (1 - table)).clip(lower=0).div(sizes).sum(axis=1))
    lead = table["share"] - table["others"]
    listed = lead[(lead > MORE_OFTEN) & (lead > 3 * errors)].nlargest(MOST_REASONS).index
    lines: Any = (
        table.loc[listed].rename_axis(["party", "feature"]).reset_index().to_dict("records")
    )
    return list(lines)
