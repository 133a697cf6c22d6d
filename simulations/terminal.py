"""What the `mivfl` command shows. Users' text is never read as markup or control codes."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich import box
from rich import progress as bars
from rich.console import Console
from rich.table import Table
from rich.text import Text

if TYPE_CHECKING:
    import pandas as pd

    from strategies.job import Progress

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
SCORES = {"auroc": "AUROC", "auprc": "AUPRC", "r2": "R²", "rmse": "RMSE", "log_loss": "log loss"}


def say(text: str, style: str = "", *, error: bool = False) -> None:
    """Print a line of plain text."""
    Console(stderr=error).print(_plain(text, style), soft_wrap=True)


def show(title: str, header: list[str], rows: list[list[str]], *, left: int = 1) -> None:
    """Print a table whose first `left` columns hold text and whose others hold figures."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for position, name in enumerate(header):
        justify: Any = "left" if position < left else "right"
        table.add_column(_plain(name), justify=justify, overflow="fold")
    for row in rows:
        table.add_row(*map(_plain, row))
    say("\n" + title, "bold")
    Console().print(table)


def show_notes(notes: list[str]) -> None:
    for note in notes:
        say(f"Note: {note}", "yellow")


@contextmanager
def progress_bars() -> Iterator["Callable[[Progress], None]"]:
    """Yield a function that moves one bar for each stage."""
    display = bars.Progress(
        bars.TextColumn("{task.description}"),
        bars.BarColumn(24),
        bars.MofNCompleteColumn(),
        bars.SpinnerColumn(),
        console=Console(stderr=True),
    )
    tasks: dict[str, bars.TaskID] = {}

    def report(progress: "Progress") -> None:
        if progress.stage not in tasks:
            tasks[progress.stage] = display.add_task(progress.stage)
        display.update(tasks[progress.stage], completed=progress.done, total=progress.total)
        display.update(waiting, visible=False)

    with display:
        waiting = display.add_task("Starting", total=None)
        try:
            yield report
        finally:
            display.update(waiting, visible=False)


def summarise(out: Path) -> None:
    """Show a finished run's rows, scores and one explained row."""
    trained = (out / "metrics.json").exists()
    figures = json.loads((out / ("metrics.json" if trained else "summary.json")).read_text())
    _show_rows(figures)
    if trained:
        _show_columns(_read(out / "columns.csv"))
        _show_overlaps(_read(out / "overlaps.csv"), figures["settings"]["suppression"])
        _show_scores(figures, _own_scores(figures))
    _show_reasons(figures, out)
    say("")
    show_notes(figures["notes"])
    say(
        f"{figures['round_trips']} round trips, {figures['bytes'] / 1e6:.1f} MB, "
        f"{figures['seconds']:.1f} s. Results are in {out}"
    )


def summarise_comparison(out: Path) -> None:
    """Show a comparison's scores, and how far MI-VFL and ISI agree on the columns."""
    figures, found = (
        json.loads((out / f"{n}.json").read_text()) for n in ("metrics", "comparison")
    )
    alone = {f"{party} alone": scores for party, scores in found["alone"].items()}
    pooled = {text.format(**found["isi"]): found["test"][k] for k, text in REFERENCES.items()}
    _show_scores(figures, _own_scores(figures, "MI-VFL, ") | alone | pooled)
    lines = [
        [r["party"], r["feature"], f"{float(r['mivfl']):.1%}", f"{float(r['isi']):.1%}"]
        for _, r in _read(out / "rankings.csv", min(figures["k"], 20)).iterrows()
    ]
    show("The leading columns' shares", ["party", "column", "MI-VFL", "ISI"], lines, left=2)
    agreement = found["agreement"]
    spearman = "n/a" if agreement["spearman"] is None else f"{agreement['spearman']:.2f}"
    say(
        f"\nThe rankings share {agreement['common_in_top_k']} of their top {agreement['k']} "
        f"columns, and their rank correlation is {spearman}."
    )
    show_notes(figures["notes"])
    say(found["warning"], "yellow")
    say(f"Results are in {out}")


def _show_rows(figures: dict[str, Any]) -> None:
    rows = figures["rows"]
    title = f"{rows['aligned']:,} rows aligned, {rows['dropped']:,} dropped as a party lacks them"
    if rows.get("unlabelled"):
        title += f", {rows['unlabelled']:,} without a label"
    lines = [
        [
            party,
            figures["formats"][party],
            *(f"{counts[key]:,}" for key in ("rows", "lacked", "dropped")),
        ]
        for party, counts in figures["parties"].items()
    ]
    show(title, ["party", "file", "holds", "lacks", "not used"], lines, left=2)


def _show_columns(columns: "pd.DataFrame", most: int = 3) -> None:
    kinds = columns["read_as"].str.replace(r"^\d+ ", "", regex=True)
    lines = []
    for (party, kind), names in columns.groupby(["party", kinds], sort=False)["feature"]:
        more = f" and {len(names) - most} more" if len(names) > most else ""
        lines.append([str(party), str(kind), ", ".join(names.iloc[:most]) + more])
    show(
        "How columns were read (all are in columns.csv)", ["party", "as", "columns"], lines, left=3
    )


def _show_overlaps(overlaps: "pd.DataFrame", suppression: str, most: int = 8) -> None:
    lines = []
    for _, group in overlaps.groupby("group", sort=False):
        names, kept = group["feature"] + " (" + group["party"] + ")", group["kept"] == "True"
        lines.append([", ".join(names[kept]), ", ".join(names[~kept])])
    if len(lines) > most:
        lines[most:] = [[f"{len(lines) - most} more in overlaps.csv", ""]]
    if lines and suppression == "adversarial":  # it finds shared columns, but cannot pair them
        show("Columns that seem to be shared", ["kept", "suppressed"], lines, left=2)
    elif lines:
        show("Columns that count once", ["named as", "also stands for"], lines, left=2)


def _show_scores(figures: dict[str, Any], rows: dict[str, dict[str, float | None]]) -> None:
    names = list(figures["test"]["all_features"])
    lines = [
        [label, *("n/a" if scores[name] is None else f"{scores[name]:.4f}" for name in names)]
        for label, scores in rows.items()
    ]
    title = f"Scores on {figures['rows']['test']:,} test rows ({figures['task']})"
    show(title, ["predicted from", *(SCORES.get(name, name) for name in names)], lines)


def _own_scores(figures: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    return {prefix + text.format(**figures): figures["test"][k] for k, text in PREDICTORS.items()}


def _show_reasons(figures: dict[str, Any], out: Path) -> None:
    row = _read(out / "predictions.csv", 1).iloc[0]
    if figures["task"] == "regression":
        verdict, toward = f"{float(row['prediction']):.6g}", figures["target"]
    else:
        chance = row.iloc[2:].astype(float).max()
        verdict = f"{row['prediction']} (probability {chance:.3f})"
        toward = f"log-odds of {figures['positive_class'] or row['prediction']}"
    lines = [
        [r["party"], r["feature"], f"{float(r['importance']):.1%}", f"{float(r['effect']):+.3g}"]
        for _, r in _read(out / "explanations.csv", min(figures["k"], 20)).iterrows()
    ]
    title = f"Why ID {row['id']} is predicted as {verdict}"
    show(title, ["party", "column", "importance", f"effect on {toward}"], lines, left=2)


def _read(path: Path, rows: int | None = None) -> "pd.DataFrame":
    import pandas as pd

    return pd.read_csv(path, dtype=str, keep_default_na=False, nrows=rows)


def _plain(text: str, style: str = "") -> Text:
    return Text(re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", "\ufffd", text), style)
