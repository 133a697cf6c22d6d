"""A run's findings in plain words, for the page's first screen, the terminal and a notebook."""

import pandas as pd

from mivfl_flwr.notes import CHANGES
from mivfl_flwr.report import disclosure, wording
from mivfl_flwr.report.wording import SCORES, Metrics, number, percent, span

MOST_NAMED = 5  # columns or parties, in a sentence
MEANINGS = {
    "binary": "A perfect ranking of the rows gives 1, and chance 0.5",
    "multiclass": "A perfect ranking of the rows for each class gives 1, and chance 0.5",
    "regression": "Exact predictions give 1, and guessing the mean gives 0",
}


def findings(
    metrics: Metrics, ranking: pd.DataFrame | None = None, audit: Metrics | None = None
) -> dict[str, str]:
    """Say what there is to say on each topic."""
    topics = {
        "Rows": _rows(metrics),
        "How good it is": _quality(metrics),
        "Decisions": _decisions(metrics),
        "Fairness": _fairness(metrics),
        "Drift": _drift(metrics),
        "Columns": _columns(metrics, ranking),
        "Partners": _parties(metrics),
        "Reasons": _reasons(metrics),
        "Who learns what": disclosure.by_method(metrics),
        "Audit": "\n".join(disclosure.outcome(audit or {})),
    }
    return {topic: text for topic, text in topics.items() if text}


def drift_warnings(metrics: Metrics) -> list[str]:
    return [_worded(note) for note in _warned(metrics) if note["kind"] in CHANGES]


def warnings(metrics: Metrics) -> list[str]:
    """List all that is wrong, but for drift, which is shown before all else."""
    found = [warning["text"] for warning in metrics.get("evidence", {}).get("warnings", [])]
    return found + [_worded(note) for note in _warned(metrics) if note["kind"] not in CHANGES]


def _warned(metrics: Metrics) -> list[Metrics]:
    return [note for note in metrics["note_details"] if note["level"] == "warning"]


def _worded(note: Metrics) -> str:
    return f"Party {note['party']!r}: {note['text']}" if note["party"] else str(note["text"])


def _rows(metrics: Metrics) -> str | None:
    if metrics["action"] != "explain":
        return None
    count = metrics["rows"]
    toward = f", with reasons toward {metrics['toward']!r} only" if metrics["toward"] else ""
    lost = f" {count['dropped']:,} could not be scored." if count["dropped"] else ""
    return f"{count['aligned']:,} rows were scored and explained{toward}.{lost}"


def _quality(metrics: Metrics) -> str | None:
    if not (evidence := metrics.get("evidence")):
        return None
    name = evidence["score"]
    score, bounds = metrics["test"]["all_features"][name], evidence["intervals"]["all_features"]
    rows = "rows that it never saw" if metrics["action"] == "train" else "labelled rows"
    return (
        f"On {metrics['rows']['test']:,} {rows}, the model's {SCORES[name]} is {number(score, 3)} "
        f"(95% interval {span(bounds[name], 3)}). {MEANINGS[metrics['task']]}."
    )


def _decisions(metrics: Metrics) -> str | None:
    if not (found := metrics.get("decisions")):
        return None
    text = (
        f"The cut-off of {found['cutoff']:.1%} flags {percent(found['flagged_share'])} of the rows."
    )
    flagged, passed = found.get("bad_rate_flagged"), found.get("bad_rate_passed")
    if flagged is None or passed is None:
        return text
    return (
        f"{text} Of those, {flagged:.1%} had {metrics['target']} = {metrics['positive_class']}, "
        f"against {passed:.1%} of the rest."
    )


def _fairness(metrics: Metrics) -> str:
    sentences = []
    for column, groups in metrics.get("fairness", {}).items():
        shares = {g: s for g, own in groups.items() if (s := own["flagged_share"]) is not None}
        if len(shares) > 1:
            low, *_, high = (
                f"{shares[group]:.1%} ({group!r}, {groups[group]['rows']:,} rows)"
                for group in sorted(shares, key=shares.__getitem__)
            )
            sentences.append(f"By {column!r}, the flagged share runs from {low} to {high}.")
    return " ".join(sentences)


def _drift(metrics: Metrics) -> str | None:
    if not (moved := metrics.get("drift")):
        return None
    text = (
        f"Against training's test rows, the scores' stability index is {moved['scores']:.3f} "
        "(0 is no change, and over 0.25 a large one)"
    )
    if moved["reasons"] is not None:
        text += f", and {moved['reasons']:.1%} of the reasons have moved to other columns"
    return text + "."


def _columns(metrics: Metrics, ranking: pd.DataFrame | None) -> str | None:
    if ranking is None or not ranking["share"].any():
        return None
    leaders = (
        ranking[ranking["share"] > ranking["share"].max() / 100].head(MOST_NAMED).to_dict("records")
    )
    listed = ", ".join(f"{c['feature']} at {c['party']} ({c['share']:.0%})" for c in leaders)
    toward = f" toward {metrics['toward']!r}" if metrics.get("toward") else ""
    return f"By their share of importance, the leading reasons{toward} are {listed}."


def _parties(metrics: Metrics) -> str | None:
    if "parties" not in metrics.get("evidence", {}):
        return None
    change, worths = wording.worths(metrics)
    if not worths:
        return "What each party is worth could not be measured."
    sizes = ", ".join(
        f"{number(size, 3)} for {party} ({span(bounds, 3)})"
        for party, (size, bounds) in [*worths.items()][:MOST_NAMED]
    )
    return f"{wording.worth(metrics)}, the {change} by {sizes}."


def _reasons(metrics: Metrics) -> str:
    """Lead with fidelity, which needs no label and so has far more power than the judge."""
    evidence, k, sentences = metrics.get("evidence", {}), metrics["k"], []
    if fidelity := evidence.get("fidelity"):
        fixed = fidelity["best_fixed"]
        sentences.append(
            f"Each row's top {k} account for {fidelity['selected']:.0%} of how the model's scores "
            "differ between rows"
            + ("." if fixed is None else f"; the best list that is the same for all, {fixed:.0%}.")
        )
    if judged := evidence.get("faithfulness"):
        random, fixed = (_compared(judged[key]) for key in ("random", "best_fixed"))
        sentences.append(
            f"To an independent judge, a row's own reasons predict {random} random columns, "
            f"and {fixed} the best fixed list."
        )
    return " ".join(sentences)


def _compared(other: Metrics) -> str:
    low, high = other["excess_interval"]
    return "better than" if low > 0 else "worse than" if high < 0 else "about as well as"
