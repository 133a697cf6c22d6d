"""How metrics are put into words, for the report and the terminal alike."""

import math
from collections.abc import Mapping
from datetime import datetime
from typing import Any

import numpy as np

from mivfl_flwr.notes import Note

Metrics = Mapping[str, Any]

SCORES = {
    "auroc": "AUROC",
    "gini": "Gini",
    "auprc": "AUPRC",
    "accuracy": "accuracy",
    "log_loss": "log loss",
    "r2": "R²",
    "rmse": "RMSE",
}
PREDICTORS = {
    "all_features": "all columns",
    "selected": "the {k} selected",
    "unselected": "the rest",
}
REFERENCES = {
    "pooled_isi": "pooled ISI ({chosen} model chosen)",
    "pooled_isi_shallow": "pooled ISI, {shallow} model",
    "pooled_boosting": "pooled gradient boosting",
}
ISI = (
    "ISI (Interactive Stepwise Influence) is a network that is trained through a shallow model "
    "which explains it; it needs all columns in one place, so it shows what pooling would give."
)


def number(value: float | None, digits: int = 4) -> str:
    """Write a score, or an amount of any size.

    >>> number(0.78812), number(12345.678), number(None)
    ('0.7881', '12,345.7', 'n/a')
    """
    if value is None:
        return "n/a"
    return f"{value:z.{digits}f}" if abs(value) < 100 else f"{value:,.1f}"


def amount(value: float, digits: int) -> str:
    """Write some significant digits, and all that stand before the point.

    >>> amount(0.012345, 3), amount(-1234567.8, 3)
    ('0.0123', '-1,234,568')
    """
    return f"{value:z,.0f}" if abs(value) >= 10 ** (digits - 1) else f"{value:z,.{digits}g}"


def tick(value: float) -> str:
    """Label an axis briefly.

    >>> tick(0.25), tick(2500), tick(150_000), tick(-2e6)
    ('0.25', '2500', '150k', '-2M')
    """
    for size, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if abs(value) >= max(size, 1e4):
            return f"{value / size:.5g}{suffix}"
    return f"{value:.5g}"


def percent(share: float | None) -> str:
    return "n/a" if share is None else f"{share:z.1%}"


def chance(probability: float) -> str:
    """Write a probability, and never as a certainty.

    >>> chance(0.25), chance(0.99996), chance(0)
    ('25.0%', 'over 99.9%', 'under 0.1%')
    """
    text = f"{probability:z.1%}"
    return {"100.0%": "over 99.9%", "0.0%": "under 0.1%"}.get(text, text)


def multiplies(metrics: Metrics) -> bool:
    """Whether effects are logarithms of an amount, which readers are shown as factors."""
    return bool(metrics.get("scale", {}).get("link") == "log")


def effect(metrics: Metrics, size: float) -> str:
    if math.isnan(size):
        return "withheld"
    if multiplies(metrics):
        return f"\N{MULTIPLICATION SIGN}{amount(math.exp(size), 3)}"
    return f"+{amount(size, 3)}" if size > 0 else amount(size, 3)


def span(bounds: list[float] | None, digits: int = 4) -> str:
    return " to ".join(number(bound, digits) for bound in bounds) if bounds else "n/a"


def with_gini(scores: Metrics) -> Metrics:
    """Put Gini, which is 2 AUROC - 1, after AUROC. This takes scores or their intervals.

    >>> with_gini({"auroc": 0.75, "accuracy": 0.9})
    {'auroc': 0.75, 'gini': 0.5, 'accuracy': 0.9}
    """
    if "auroc" not in scores:
        return scores
    auroc = scores["auroc"]
    gini = None if auroc is None else (2 * np.array(auroc) - 1).tolist()
    return {"auroc": auroc, "gini": gini, **scores}


def scores_by_source(metrics: Metrics, comparison: Metrics | None = None) -> dict[str, Metrics]:
    """Name each predictor's test scores, and after them any reference's."""
    name = "Scorecard, " if method(metrics) == "scorecard" else "MI-VFL, "
    prefix, test = name if comparison else "", metrics["test"]
    named = {prefix + PREDICTORS[name].format(**metrics): test[name] for name in test}
    for status, scores in metrics.get("test_by_status", {}).items():
        named[f"{prefix}all columns, {status} rows"] = scores
    if then := metrics.get("training_test"):
        named["all columns, on training's test rows"] = then
    if comparison:
        named |= {f"{party} alone": scores for party, scores in comparison["alone"].items()}
        for key, text in REFERENCES.items():
            named[text.format(**comparison["isi"])] = comparison["test"][key]
    return {source: with_gini(scores) for source, scores in named.items()}


def method(metrics: Metrics) -> str | None:
    """Name the method. What the first release wrote on explaining does not say."""
    name: str | None = metrics.get("method") or metrics.get("settings", {}).get("method")
    return name


def moment(stamp: str | None) -> str:
    """Shorten a time in UTC.

    >>> moment("2026-03-01T09:30:05+00:00")
    '2026-03-01 09:30 UTC'
    """
    return f"{datetime.fromisoformat(stamp):%Y-%m-%d %H:%M} UTC" if stamp else "not recorded"


def title(metrics: Metrics) -> str:
    """Tell a run from others of the same target, and from other uses of the same model."""
    done = "trained" if metrics["action"] == "train" else "scored"
    parts = [
        f"{name} method" if (name := method(metrics)) else None,
        f"{done} {moment(metrics['finished'])}" if "finished" in metrics else done,
        f"data set {metrics['dataset']}" if metrics["dataset"] else None,
        f"reasons toward {metrics['toward']}" if metrics.get("toward") else None,
        f"model {metrics['model']}",
    ]
    return ", ".join(filter(None, parts))


def effect_unit(metrics: Metrics) -> str:
    """Say what a positive effect raises."""
    if metrics["task"] == "regression":
        return f"predicted {metrics['target']}"
    named = metrics["positive_class"] or metrics.get("toward")
    return (
        f"log-odds of {metrics['target']} = {named}" if named else "log-odds of the likeliest class"
    )


def worths(metrics: Metrics) -> tuple[str, dict[str, tuple[float, list[float] | None]]]:
    """Return what changes without a party, and each measured one's size and interval."""
    evidence = metrics.get("evidence", {})
    parties, score = evidence.get("parties", {}), SCORES.get(evidence.get("score"))
    key, bounds, change = "worth", "interval", f"{score} falls"
    if all(found.get(key) is None for found in parties.values()):
        key, bounds, change = "loss", "loss_interval", "log loss rises"
    sizes = {p: (own[key], own[bounds]) for p, own in parties.items() if own.get(key) is not None}
    return change, dict(sorted(sizes.items(), key=lambda pair: -pair[1][0]))


def agreement(comparison: Metrics) -> str:
    found = comparison["agreement"]
    return (
        f"The rankings share {found['common_in_top_k']} of their top {found['k']} columns, and "
        f"their rank correlation is {number(found['spearman'], 2)}."
    )


def rows(metrics: Metrics) -> str:
    """Count the rows that were used, and those that were not."""
    count = metrics["rows"]
    text = f"{count['aligned']:,} rows aligned, {count['dropped']:,} dropped as a party lacks them"
    if count["partial"]:
        text += f", {count['partial']:,} used without some party"
    if count.get("unlabelled"):
        text += f", {count['unlabelled']:,} without a label"
    return text


def label_rates(metrics: Metrics) -> str | None:
    """Compare the labels of matched and unmatched rows, if there are both."""
    rates, positive = metrics.get("label_rates"), metrics["positive_class"]
    if not rates or not all(part["rows"] for part in rates.values()):
        return None

    def rate(part: Metrics) -> str:
        if "mean" in part:
            return f"a mean of {part['mean']:.6g}"
        names = [positive] if positive else list(part["shares"])[:5]
        return ", ".join(f"{part['shares'].get(name, 0):.1%} {name!r}" for name in names)

    matched, rest = rates["matched"], rates["unmatched"]
    return (
        f"The {matched['rows']:,} labelled rows that every party holds have {rate(matched)}, "
        f"and the other {rest['rows']:,} have {rate(rest)}."
    )


def notes(metrics: Metrics) -> list[str]:
    """List the remarks that are no warnings."""
    return [str(Note(**note)) for note in metrics["note_details"] if note["level"] == "info"]
