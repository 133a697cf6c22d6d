"""What each side could learn: by the method, and as `mivfl audit` measured it."""

from pathlib import Path
from statistics import median
from typing import Literal

from mivfl_flwr.io.results import read_json
from mivfl_flwr.report import wording
from mivfl_flwr.report.wording import Metrics

# How far an attack may lie above its floor, and still count as little.
PARTY, MEDIAN_COLUMN, WORST_COLUMN = 0.02, 0.03, 0.08
LITTLE, MORE = "little more than the result itself tells", "more than the result itself tells"
FAILED = f"The audit found a side that could learn {MORE}."


def kind(metrics: Metrics) -> Literal["private", "unbounded", "open"]:
    """Say which terms hold. The release's scorecards hid the labels, but had no ε."""
    if metrics["privacy"].get("label_delta"):
        return "private"
    return "unbounded" if wording.method(metrics) == "scorecard" else "open"


def in_brief(metrics: Metrics) -> str:
    epsilon = metrics["privacy"]["label_epsilon"]
    if kind(metrics) == "private":
        return f"Partners saw no label, only noisy sums of labels (ε = {epsilon:g})."
    if kind(metrics) == "unbounded":
        return "Partners saw no label, but each row's score, and sums of labels with no stated ε."
    noise = "" if epsilon == "off" else f", randomised at ε = {epsilon:g}"
    return f"Partners saw every training label{noise}. The label holder could infer their columns."


def unfit(metrics: Metrics) -> list[str]:
    name = wording.method(metrics) or "model's"
    text = f"The {name} method is unfit between organisations that may not share labels."
    return [text] if kind(metrics) == "open" else []


def read_audit(run: Path, metrics: Metrics) -> Metrics:
    """Return the audit of a run, or of the model that scored it. It is empty if there was none."""
    return read_json(run / "audit.json") or metrics.get("audit") or {}


def audited(audit: Metrics) -> str:
    if all(little for _, little in attacks(audit)):
        return f"The audit found that each side could learn {LITTLE}."
    return FAILED


def warnings(audit: Metrics) -> list[str]:
    return [FAILED] if audited(audit) == FAILED else []


def attacks(audit: Metrics) -> list[tuple[str, bool]]:
    """Return each attack in words, and whether it gained little over its floor."""
    found = []
    if labels := audit.get("labels"):
        little = labels["recovered"] - labels["floor"] <= PARTY
        rare = labels.get("rare_class")
        text = (
            f"Of the labels, a party could learn {LITTLE if little else MORE}: {labels['party']} "
            f"reached {measure(labels)} {_against(labels['recovered'], labels['floor'])}."
        )
        if rare:
            text += (
                f" For the rare class {rare['name']!r}, of {rare['rows']:,} rows, it reached "
                f"{_against(rare['recovered'], rare['floor'])}."
            )
        found.append((text, little))
    if columns := audit.get("columns"):
        for phase in (p for p in ("training", "explaining", "drift") if p in columns[0]):
            tries = [column | column[phase] for column in columns]
            found.append(_on_columns(f"From {phase}, the label holder", tries, WORST_COLUMN))
    if tries := audit.get("between_parties", []):
        found.append(_on_columns("Of other parties' columns, a party", tries, PARTY))
    return found


def _on_columns(who: str, tries: list[Metrics], most: float) -> tuple[str, bool]:
    gains = [attack["inferred"] - attack["floor"] for attack in tries]
    worst = tries[gains.index(max(gains))]
    by = f", as {worst['attacker']} inferred it" if "attacker" in worst else ""
    little = median(gains) <= MEDIAN_COLUMN and max(gains) <= most
    text = (
        f"{who} could learn {LITTLE if little else MORE}. Furthest over its floor was "
        f"{worst['feature']} at {worst['party']}{by}: {measure(worst)} "
        f"{_against(worst['inferred'], worst['floor'])}."
    )
    return text, little


def measure(attack: Metrics) -> str:
    return wording.SCORES.get(attack["measure"]) or str(attack["measure"])


def _against(achieved: float, floor: float) -> str:
    return f"{achieved:z.3f}, against a floor of {floor:z.3f}"
