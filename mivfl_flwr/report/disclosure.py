"""What each side could learn: by the method, and as `mivfl audit` measured it."""

from statistics import median

from mivfl_flwr.report import wording
from mivfl_flwr.report.wording import Metrics

# How far an attack may lie above its floor, and still count as little.
PARTY, MEDIAN_COLUMN, WORST_COLUMN = 0.02, 0.03, 0.08
LITTLE, MORE = "little more than the result itself tells", "more than the result itself tells"

SERVER_GETS = {
    "scorecard": "the sum of the parties' scores and each party's large reasons, which are "
    "themselves information about a person",
    "fast": "each party's outputs and scores for each row, from which it could infer their columns",
    "paper": "each party's outputs and slopes, from which it could read their rows",
    None: "each party's outputs for each row, from which it could infer their columns",
}


def by_method(metrics: Metrics) -> str:
    method, epsilon = wording.method(metrics), metrics["privacy"]["label_epsilon"]
    if metrics["privacy"].get("label_delta"):
        labels = f"saw no label or score, only sums of labels with noise for ε = {epsilon:g}"
    elif method == "scorecard":
        labels = "saw no label, only noisy sums of labels and the model's scores"
    elif epsilon == "off":
        labels = "saw the labels"
    else:
        labels = f"saw labels that were randomised at ε = {epsilon:g}"
    gets = SERVER_GETS.get(method, SERVER_GETS[None])
    return f"In training the parties {labels}. The label holder got {gets}."


def leaving(metrics: Metrics, terms: Metrics) -> str:
    """List what a party's policy and the method let the server see."""
    if wording.method(metrics) == "scorecard":
        named = {"effects": "its large reasons"}
        always = ["masked points"]
    else:
        named = {"embeddings": "embeddings", "effects": "effects"}
        named |= {"tags": "the tags of any words", "words": "any words"}
        always = ["logits", "scores"]
    named |= {"sketches": "which columns are close", "drift": "drift figures"}
    return ", ".join([*always, *(name for key, name in named.items() if terms.get(key, True))])


def outcome(audit: Metrics) -> list[str]:
    """Say in a sentence each what the attacks achieved."""
    return [sentence for sentence, _ in _attacks(audit)]


def warnings(audit: Metrics) -> list[str]:
    if all(little for _, little in _attacks(audit)):
        return []
    return [f"The audit found a side that could learn {MORE}."]


def _attacks(audit: Metrics) -> list[tuple[str, bool]]:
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
            attacks = [column | column[phase] for column in columns]
            found.append(_on_columns(f"From {phase}, the label holder", attacks, WORST_COLUMN))
    if attacks := audit.get("between_parties", []):
        found.append(_on_columns("Of other parties' columns, a party", attacks, PARTY))
    return found


def _on_columns(who: str, attacks: list[Metrics], most: float) -> tuple[str, bool]:
    gains = [attack["inferred"] - attack["floor"] for attack in attacks]
    worst = attacks[gains.index(max(gains))]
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
