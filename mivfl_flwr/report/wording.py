"""How metrics are put into words, for the report and the terminal alike."""

from collections.abc import Mapping
from typing import Any

from mivfl_flwr.notes import Note

Metrics = Mapping[str, Any]

SCORES = {
    "auroc": "AUROC",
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
CHOICES = {
    "selected": "each row's reasons",
    "random": "{k} at random",
    "best_fixed": "the best fixed list of {k}",
    "unselected": "all but the reasons",
    "all_features": "all columns",
}
VERDICTS = {"useful": "useful", "nothing": "adds nothing", "copy": "a copy", None: "not measured"}


def number(value: float | None, digits: int = 4) -> str:
    """Write a score, or an amount of any size.

    >>> number(0.78812), number(12345.678), number(None)
    ('0.7881', '12,345.7', 'n/a')
    """
    if value is None:
        return "n/a"
    return f"{value:z.{digits}f}" if abs(value) < 100 else f"{value:,.1f}"


def percent(share: float | None) -> str:
    return "n/a" if share is None else f"{share:z.1%}"


def span(bounds: list[float] | None, digits: int = 4) -> str:
    return " to ".join(number(bound, digits) for bound in bounds) if bounds else "n/a"


def scores_by_source(metrics: Metrics, comparison: Metrics | None = None) -> dict[str, Metrics]:
    """Name each predictor's test scores, and after them any reference's."""
    prefix, test = "MI-VFL, " if comparison else "", metrics["test"]
    named = {prefix + PREDICTORS[name].format(**metrics): test[name] for name in test}
    for status, scores in metrics.get("test_by_status", {}).items():
        named[f"{prefix}all columns, {status} rows"] = scores
    if then := metrics.get("training_test"):
        named["all columns, on training's test rows"] = then
    if comparison:
        named |= {f"{party} alone": scores for party, scores in comparison["alone"].items()}
        for key, text in REFERENCES.items():
            named[text.format(**comparison["isi"])] = comparison["test"][key]
    return named


def prediction(metrics: Metrics, row: Mapping[Any, Any]) -> str:
    """Say what a scored line of predictions.csv predicts."""
    if metrics["task"] == "regression":
        text = f"{row['prediction']:.6g}"
    else:
        text = f"{row['prediction']} (probability {row['p_' + row['prediction']]:.3f})"
    return text + (f"; reasons toward {metrics['toward']} only" if metrics.get("toward") else "")


def effect_unit(metrics: Metrics) -> str:
    """Say what a positive effect raises."""
    if metrics["task"] == "regression":
        return str(metrics["target"])
    named = metrics["positive_class"] or metrics.get("toward")
    return f"log-odds of {metrics['target']} = {named}" if named else "log-odds of that class"


def rows(metrics: Metrics) -> str:
    """Count the rows that were used, and those that were not."""
    count = metrics["rows"]
    text = f"{count['aligned']:,} rows aligned, {count['dropped']:,} dropped as a party lacks them"
    if count["partial"]:
        text += f", {count['partial']:,} used without some party"
    if count.get("unlabelled"):
        text += f", {count['unlabelled']:,} without a label"
    return text


def leaving(terms: Metrics) -> str:
    """List what a party's policy lets the server see."""
    sketches = "keyed sketches" if terms["sketch_key"] else "sketches without a key"
    named = {"embeddings": "embeddings", "effects": "effects", "sketches": sketches}
    named |= {"tags": "the tags of any words", "words": "any words"}
    return ", ".join(["logits", "scores", *(name for key, name in named.items() if terms[key])])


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


def drift(metrics: Metrics) -> str | None:
    if not (moved := metrics.get("drift")):
        return None
    text = f"Against training's test rows, the scores' stability index is {moved['scores']:.3f}"
    if moved["reasons"] is not None:
        text += f", and {moved['reasons']:.1%} of the reasons have moved to other columns"
    return text + "."


def notes(metrics: Metrics, level: str) -> list[str]:
    return [str(Note(**note)) for note in metrics["note_details"] if note["level"] == level]


def warnings(metrics: Metrics) -> list[str]:
    found = metrics.get("evidence", {}).get("warnings", [])
    return notes(metrics, "warning") + [warning["text"] for warning in found]


def verdict(metrics: Metrics) -> list[str]:
    """Say in a few sentences how good the model is, and whether its reasons hold."""
    count, evidence, sentences = metrics["rows"], metrics.get("evidence"), []
    if metrics["action"] == "explain":
        toward = f", with reasons toward {metrics['toward']!r} only" if metrics["toward"] else ""
        lost = f" {count['dropped']:,} could not be scored." if count["dropped"] else ""
        sentences += [f"{count['aligned']:,} rows were scored and explained{toward}.{lost}"]
    if evidence:
        name = evidence["score"]
        score, bounds = metrics["test"]["all_features"][name], evidence["intervals"]["all_features"]
        sentences.append(
            f"On {count['test']:,} {'held-out' if metrics['action'] == 'train' else 'labelled'} "
            f"rows the model's {SCORES[name]} is {number(score, 3)} (95% interval "
            f"{span(bounds[name], 3)}), where chance is {0.5 if name == 'auroc' else 0}."
        )
    if evidence and (fidelity := evidence.get("fidelity")):
        sentences.append(_fidelity(metrics, fidelity))
    if evidence and (judged := evidence.get("faithfulness")):
        sentences.append(_faithfulness(metrics["k"], judged))
    if evidence and "parties" in evidence:
        sentences.append(_parties(metrics))
    if metrics.get("decisions"):
        sentences.append(_decisions(metrics["decisions"]))
    return [sentence for sentence in (*sentences, drift(metrics)) if sentence]


def _fidelity(metrics: Metrics, fidelity: Metrics) -> str:
    text = (
        f"Each row's {metrics['k']} reasons account for {fidelity['selected']:.0%} of how the "
        "model's scores differ between rows"
    )
    fixed = fidelity["best_fixed"]
    return text + ("." if fixed is None else f"; the best fixed list, for {fixed:.0%}.")


def _faithfulness(k: int, judged: Metrics) -> str:
    def compared(other: str) -> str:
        low, high = judged[other]["excess_interval"]
        return "better than" if low > 0 else "worse than" if high < 0 else "about as well as"

    return (
        f"To an independent judge, each row's own top {k} predict {compared('random')} a random "
        f"choice of columns, and {compared('best_fixed')} the best fixed list."
    )


def _parties(metrics: Metrics) -> str:
    """Give each party's worth as a size with its interval, the largest first."""
    parties, score = metrics["evidence"]["parties"], SCORES[metrics["evidence"]["score"]]
    key, bounds, change = "worth", "interval", f"{score} falls"
    if not any(found.get(key) is not None for found in parties.values()):
        key, bounds, change = "loss", "loss_interval", "log loss rises"
    measured = {party: found for party, found in parties.items() if found.get(key) is not None}
    if not measured:
        return "There are too few test rows to say what each party is worth."
    sizes = (
        f"{number(found[key], 3)} for {party!r} ({span(found[bounds], 3)})"
        for party, found in sorted(measured.items(), key=lambda pair: -pair[1][key])[:5]
    )
    return f"With one party's columns hidden from it, the model's {change} by {', '.join(sizes)}."


def _decisions(found: Metrics) -> str:
    text = (
        f"The cut-off of {found['cutoff']:.3f} flags {found['flagged_share'] or 0:.1%} of the rows."
    )
    if None in (rates := (found.get("bad_rate_flagged"), found.get("bad_rate_passed"))):
        return text
    return text + " The bad rate is {:.1%} among those, and {:.1%} among the rest.".format(*rates)
