"""What `mivfl versus` says."""

import pandas as pd

from mivfl_flwr.report import wording
from mivfl_flwr.report.terminal import say, show
from mivfl_flwr.report.wording import Metrics, number

MOST_MOVES, MOST_IDS = 10, 5


def summarise_versus(found: Metrics, changes: pd.DataFrame) -> None:
    for side in ("first", "second"):
        say(f"The {side} is {found[side]['folder']}, model {found[side]['model']}.")
    for text in found["warnings"]:
        say(f"Warning: {text}", "yellow")
    lines = [
        [
            wording.SCORES[name],
            *(number(own[key]) for key in ("first", "second", "difference")),
            wording.span(own["interval"]),
        ]
        for name, own in found["scores"].items()
    ]
    header = ["", "first", "second", "second less first", "paired 95% interval"]
    show(f"Scores on the {found['rows']['labelled']:,} labelled rows of both", header, lines)
    say("\n" + _winner(found["scores"]))
    if reasons := found["reasons"]:
        say(
            f"Of each row's top {reasons['k']} reasons, {reasons['in_common']:.0%} are the same in "
            f"both. The first reason is the same in {reasons['same_first']:.0%} of the rows."
        )
    if decisions := found["decisions"]:
        _show_changes(decisions, found["rows"]["shared"], changes)


def _winner(scores: Metrics) -> str:
    name = "r2" if "r2" in scores else "auroc"
    low, high = scores[name]["interval"] or (0, 0)
    if low <= 0 <= high:
        return f"These rows do not show which model has the higher {wording.SCORES[name]}."
    return f"The {'second' if low > 0 else 'first'} has the higher {wording.SCORES[name]}."


def _show_changes(decisions: Metrics, rows: int, changes: pd.DataFrame) -> None:
    what = "The decision at the cut-off" if decisions["by"] == "flagged" else "The predicted class"
    title = f"{what} changes in {decisions['changed']:,} of {rows:,} rows"
    if changes.empty:
        say(f"{title}.")
        return
    lines = []
    for move in decisions["moves"][:MOST_MOVES]:
        own = changes[(changes["first"] == move["first"]) & (changes["second"] == move["second"])]
        ids = ", ".join(own["id"].head(MOST_IDS))
        lines.append([move["first"], move["second"], ids, f"{move['rows']:,}"])
    show(title, ["first", "second", "such as", "rows"], lines, left=3)
