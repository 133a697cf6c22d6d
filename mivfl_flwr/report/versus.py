"""What `mivfl versus` writes and says."""

import json
from pathlib import Path

import pandas as pd

from mivfl_flwr.io.storage import write_atomically
from mivfl_flwr.io.tables.writing import write_csv
from mivfl_flwr.report import disclosure, wording
from mivfl_flwr.report.rendering import render
from mivfl_flwr.report.terminal import say
from mivfl_flwr.report.wording import Metrics, number


def write_versus(found: Metrics, changes: pd.DataFrame, runs: list[Metrics], folder: Path) -> None:
    (folder / "versus.json").write_text(json.dumps(found, indent=2, allow_nan=False) + "\n")
    if found["decisions"]:
        write_csv(changes, folder / "changes.csv")
    values = {"found": found, "changes": changes, "runs": runs, "findings": _findings(found)}
    page = render("versus", **values, disclosure=disclosure)
    write_atomically(folder / "versus.html", page.encode())


def summarise_versus(found: Metrics) -> None:
    say(f"The first is {found['first']['folder']}, and the second {found['second']['folder']}.")
    for text in found["warnings"]:
        say(f"Warning: {text}", "bold yellow")
    for topic, text in _findings(found).items():
        say(f"{topic}: {text}")


def _findings(found: Metrics) -> dict[str, str]:
    topics = {"Scores": _winner(found["scores"])}
    if decisions := found["decisions"]:
        what = "decision at the cut-off" if decisions["by"] == "flagged" else "predicted class"
        count = f"{decisions['changed']:,} of {found['rows']['shared']:,}"
        topics["Decisions"] = f"The {what} changes in {count} rows."
    if reasons := found["reasons"]:
        topics["Reasons"] = (
            f"Of each row's top {reasons['k']}, {reasons['in_common']:.0%} are the same in both. "
            f"The leading one is the same in {reasons['same_first']:.0%} of the rows."
        )
    return topics


def _winner(scores: Metrics) -> str:
    name, own = next((wording.SCORES[key], own) for key, own in scores.items())
    figures = (
        f"The first has {number(own['first'], 3)} and the second {number(own['second'], 3)} "
        f"(95% interval of the second's lead: {wording.span(own['interval'], 3)})."
    )
    low, high = own["interval"] or (0, 0)
    if low <= 0 <= high:
        return f"These rows do not show which model has the higher {name}. {figures}"
    return f"The {'second' if low > 0 else 'first'} has the higher {name}. {figures}"
