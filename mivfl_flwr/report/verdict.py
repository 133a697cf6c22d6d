"""A run's warnings, and its findings in a line each, for the terminal and a notebook."""

import pandas as pd

from mivfl_flwr.notes import CHANGES
from mivfl_flwr.report import disclosure, wording
from mivfl_flwr.report.wording import Metrics, number

MOST_NAMED = 5  # columns or parties, in a line


def warnings(metrics: Metrics, audit: Metrics) -> list[str]:
    """List all that is wrong. Drift comes first, since it puts every other figure in doubt."""
    notes = [note for note in metrics["note_details"] if note["level"] == "warning"]
    return [
        *(_worded(note) for note in notes if note["kind"] in CHANGES),
        *disclosure.unfit(metrics),
        *disclosure.warnings(audit),
        *(found["text"] for found in metrics.get("evidence", {}).get("warnings", [])),
        *(_worded(note) for note in notes if note["kind"] not in CHANGES),
    ]


def findings(metrics: Metrics, ranking: pd.DataFrame | None, audit: Metrics) -> dict[str, str]:
    topics = {
        "Rows": f"{wording.rows(metrics)}.",
        "Model": _quality(metrics),
        "Decisions": _decisions(metrics),
        "Partners": _partners(metrics),
        "Leading columns": None if ranking is None else _columns(ranking),
        "Privacy": disclosure.in_brief(metrics),
        "Audit": _audit(audit) if audit else None,
    }
    return {topic: text for topic, text in topics.items() if text}


def _worded(note: Metrics) -> str:
    return f"Party {note['party']!r}: {note['text']}" if note["party"] else str(note["text"])


def _audit(audit: Metrics) -> str:
    gains = [sentence for sentence, little in disclosure.attacks(audit) if not little]
    return " ".join(gains) or disclosure.audited(audit)


def _quality(metrics: Metrics) -> str | None:
    if not (evidence := metrics.get("evidence")):
        return None
    scores = wording.with_gini(metrics["test"]["all_features"])
    first, second = (f"{wording.SCORES[name]} {number(scores[name], 3)}" for name in [*scores][:2])
    bounds = wording.span(evidence["intervals"]["all_features"][evidence["score"]], 3)
    rows = "test" if metrics["action"] == "train" else "labelled"
    return f"{first} (95% interval {bounds}), {second}, on {metrics['rows']['test']:,} {rows} rows."


def _decisions(metrics: Metrics) -> str | None:
    if not (found := metrics.get("decisions")):
        return None
    share, cutoff = wording.percent(found["flagged_share"]), wording.chance(found["cutoff"])
    return f"{share} of the rows are flagged, at a cut-off of {cutoff}."


def _partners(metrics: Metrics) -> str | None:
    change, worths = wording.worths(metrics)
    sizes = [f"{number(size, 3)} without {party}" for party, (size, _) in worths.items()]
    return f"The {change} by {', '.join(sizes[:MOST_NAMED])}." if sizes else None


def _columns(ranking: pd.DataFrame) -> str | None:
    names = (ranking["feature"] + " at " + ranking["party"]).head(MOST_NAMED)
    return f"{', '.join(names)}." if len(names) else None
