"""What a validator needs in order to know how a run was made."""

import re
from pathlib import PureWindowsPath

from mivfl_flwr.config.files import LABELS
from mivfl_flwr.config.settings import Settings
from mivfl_flwr.report import wording
from mivfl_flwr.report.wording import Metrics

UNKNOWN = "not recorded"


def facts(metrics: Metrics) -> dict[str, str]:
    used, usual = settings(metrics), Settings().model_dump(mode="json")
    changed = {key: value for key, value in used.items() if value != usual.get(key)}
    listed = {
        "Finished": wording.moment(metrics.get("finished")),
        "Model": metrics["model"],
        "Version": f"mivfl-flwr {metrics['version']}" if "version" in metrics else UNKNOWN,
        "Method": wording.method(metrics) or UNKNOWN,
        "Target": _target(metrics),
        "Seed": str(used.get("seed", UNKNOWN)),
        "Settings": options(changed),
        "Rows": f"{wording.rows(metrics)}. {wording.label_rates(metrics) or ''}",
        "Split": _split(metrics) if metrics["action"] == "train" else None,
        "Excluded": _excluded(metrics),
        "Away": ", ".join(metrics["away"]),
        "Cost": f"{metrics['round_trips']:,} round trips, {metrics['bytes'] / 1e6:,.1f} MB",
    }
    return {name: text for name, text in listed.items() if text}


def settings(metrics: Metrics) -> Metrics:
    """Return the settings that the run had a use for, with the values that it chose if unset."""
    chosen = {
        "k": metrics["k"],
        "task": metrics["task"],
        "positive": metrics["positive_class"],
        "head": metrics.get("head"),
        "link": metrics.get("scale", {}).get("link") if not metrics["classes"] else None,
        "alignment": metrics["privacy"]["alignment"],
        "label_epsilon": metrics["privacy"]["label_epsilon"],
        "cutoff": metrics.get("decisions", {}).get("cutoff"),
    }
    values = metrics.get("settings", {}) | {key: own for key, own in chosen.items() if own}
    return {key: own for key, own in values.items() if key not in metrics.get("unused", ())}


def files(metrics: Metrics) -> list[dict[str, str]]:
    """Describe each file. Its path stays with whoever holds it."""
    dates = metrics["file_dates"]["parties"] | metrics["file_dates"]
    names = [LABELS] * (LABELS in dates) + [*metrics["parties"]]
    return [
        {
            "name": name,
            "format": metrics["formats"].get(name, ""),
            "changed": wording.moment(dates.get(name)),
            "options": options(metrics["options"].get(name, {})),
        }
        for name in names
    ]


def options(values: Metrics) -> str:
    """Write the settings or input options that are set, under the names of their flags.

    >>> options({"cutoff_share": 0.2, "head": None, "drop": ["a", "b"], "reasons": "in/x.csv"})
    'cutoff-share = 0.2; drop = a, b; reasons = x.csv'
    """
    given = {key: own for key, own in values.items() if own not in (None, [])}
    if "reasons" in given:
        given["reasons"] = PureWindowsPath(given["reasons"]).name  # it knows both kinds of slash
    return "; ".join(f"{key.replace('_', '-')} = {_value(own)}" for key, own in given.items())


def without_folders(text: str) -> str:
    """Shorten a path in a note to the file's name, since the page is passed on.

    >>> without_folders("It comes from /home/ann/.mivfl/secret. Keep it.")
    'It comes from secret. Keep it.'
    """
    return re.sub(r"(?<!\S)(/|[A-Z]:\\)\S.*[/\\]", "", text)


def _value(value: object) -> str:
    if isinstance(value, list):
        return ", ".join(map(_value, value))
    return f"{value:g}" if isinstance(value, float) else str(value)


def _target(metrics: Metrics) -> str:
    kinds = {
        "regression": "an amount",
        "binary": f"two classes, of which {metrics['positive_class']} is the positive one",
        "multiclass": f"{len(metrics['classes'])} classes",
    }
    return f"{metrics['target']}: {kinds[metrics['task']]}"


def _split(metrics: Metrics) -> str:
    settings, count = metrics["settings"], metrics["rows"]
    how = "At random" + (
        ", with the same mix of classes in each part" if metrics["classes"] else ""
    )
    if settings["split_column"]:
        cuts = f", at {_value(settings['split_at'])}" if settings["split_at"] else ""
        how = f"By the label file's column {settings['split_column']!r}{cuts}"
    return (
        f"{how}: {count['train']:,} rows for training, {count['validation']:,} for validation "
        f"and {count['test']:,} for the test."
    )


def _excluded(metrics: Metrics) -> str:
    if "excluded" not in metrics:
        return ", ".join(metrics.get("settings", {}).get("exclude", []))
    pairs = metrics["excluded"].items()
    return "; ".join(f"{', '.join(names)} at {party}" for party, names in pairs if names)
