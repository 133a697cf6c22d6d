"""What the terminal says at the end of `worth` and of `what-if`."""

from pathlib import Path
from typing import Any

from mivfl_flwr.io.results import read_json
from mivfl_flwr.report import terminal


def summarise_worth(folder: Path) -> None:
    found = read_json(folder / "worth.json")
    labelled, lines = found["rows"]["labelled"], []
    for party, own in found["parties"].items():
        low, high = own["interval"] or (float("nan"),) * 2
        scores = (f"{own['with']:.3f}", f"{own['without']:.3f}", f"{own['gain']:+.3f}")
        verdict = "a sure gain" if low > 0 else "no sure gain"
        known = f"{own['knows'] / labelled:.0%}"
        lines.append([party, verdict, known, *scores, f"{low:+.3f} to {high:+.3f}"])
    terminal.show_notes([n["text"] for n in found["note_details"] if n["level"] == "warning"])
    score = "R²" if found["score"] == "r2" else "Gini"
    header = ["party", "verdict", "knows", "with", "without", "gain", "95% interval"]
    terminal.show(f"{score} on {found['rows']['test']:,} test rows", header, lines, left=2)
    for party, own in found["parties"].items():
        if "decisions" in own:
            terminal.say(_avoided(party, own["decisions"]))
    terminal.say(f"Wrote {folder / 'worth.json'}")


def summarise_changes(folder: Path) -> None:
    found = read_json(folder / "summary.json")
    rows, counts = found["rows"], found["changes"]
    terminal.show_notes(found["notes"])
    unscored = f" {rows['dropped']:,} could not be scored." if rows["dropped"] else ""
    terminal.say(
        f"Of {rows['aligned']:,} rows, {counts['flagged']:,} are flagged, and "
        f"{counts['passing']:,} of those would pass after a change.{unscored}"
    )
    terminal.say(f"Wrote {folder / 'changes.csv'}")


def _avoided(party: str, found: dict[str, Any]) -> str:
    return (
        f"With {found['approved']:.0%} approved, {party} avoids {found['bad_avoided']:z.0f} of the "
        f"{found['bad_without']:.0f} bad rows that would be approved without it."
    )
