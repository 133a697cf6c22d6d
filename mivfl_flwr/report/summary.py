"""What the `mivfl` command says of a finished run."""

import math
from pathlib import Path

import pandas as pd

from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.io.results import FILES, Results, read_json, read_metrics
from mivfl_flwr.io.tables.ids import canonical
from mivfl_flwr.io.tables.writing import read_csv
from mivfl_flwr.report import disclosure, predictions, verdict, wording
from mivfl_flwr.report.terminal import say, show, show_notes
from mivfl_flwr.report.wording import Metrics

MOST_LINES = 20


def summarise(out: Path) -> None:
    """Show a run's rows, scores, verdict and one explained row, or all that a dry run found."""
    metrics = read_metrics(out)
    dry = metrics["action"] == "dry-run"
    for text in verdict.drift_warnings(metrics):  # first, since all that follows may be wrong
        say(f"Warning: {text}", "bold yellow")
    _show_rows(metrics)
    if metrics["action"] != "explain":
        _show_columns(read_csv(out / FILES["columns"], {"missing": float}), each=dry)
        suppression = metrics.get("settings", {}).get("suppression")
        _show_overlaps(read_csv(out / FILES["overlaps"], {}), suppression)
    if metrics.get("test"):
        _show_scores(metrics)
    if not dry:
        first = Results.read(out, lines=50 * metrics["k"])
        if len(explained := first.explanations["id"]):
            _show_reasons(first, explained[0], MOST_LINES)
    say("")
    audit = read_json(out / "audit.json")
    for topic, text in {} if dry else verdict.findings(metrics, audit=audit).items():
        say(f"{topic}: {text}")
    if rates := wording.label_rates(metrics):
        say(rates)
    for text in verdict.warnings(metrics) + disclosure.warnings(audit):
        say(f"Warning: {text}", "yellow")
    show_notes(wording.notes(metrics, "info"))
    ending = "Nothing was trained or stored." if dry else f"Open {out / 'report.html'}"
    say(
        f"{metrics['round_trips']} round trips, {metrics['bytes'] / 1e6:.1f} MB, "
        f"{metrics['seconds']:.1f} s. {ending}"
    )


def summarise_comparison(out: Path) -> None:
    """Show a comparison's scores, and how far MI-VFL and ISI agree on the columns."""
    metrics, found = read_metrics(out), read_json(out / "comparison.json")
    _show_scores(metrics, found)
    rankings = read_csv(out / "rankings.csv", {"mivfl": float, "isi": float})
    lines = [
        [r["party"], r["feature"], f"{r['mivfl']:.1%}", f"{r['isi']:.1%}"]
        for _, r in rankings.head(min(metrics["k"], MOST_LINES)).iterrows()
    ]
    show("The leading columns' shares", ["party", "column", "MI-VFL", "ISI"], lines, left=2)
    say(f"\n{wording.ISI}")
    for sentence in found.get("verdict") or [wording.agreement(found)]:
        say(sentence)
    show_notes(metrics["notes"])
    say(found["warning"], "yellow")
    say(f"Open {out / 'report.html'}")


def show_row(run: Path, id_: str) -> None:
    """Show one ID's prediction and reasons."""
    results = Results.read(run, only={id_, canonical(id_, loose=read_metrics(run)["loose_ids"])})
    if results.split is not None and results.predictions.empty and len(results.split):
        raise MIVFLError(
            f"{run} has no line for ID {id_!r}, because the model learnt from that row. "
            "`mivfl explain` scores it."
        )
    if results.predictions.empty:
        raise MIVFLError(
            f"{run} has no line for ID {id_!r}, and does not know it. Check its spelling, or score "
            "it with `mivfl explain`."
        )
    _show_reasons(results, results.predictions["id"][0])


def _show_rows(metrics: Metrics) -> None:
    lines = [
        [party, metrics["formats"][party], *(f"{count:,}" for count in counts.values())]
        for party, counts in metrics["parties"].items()
    ]
    show(wording.rows(metrics), ["party", "file", "holds", "lacks", "not used"], lines, left=2)


def _show_columns(columns: pd.DataFrame, *, each: bool, most: int = 3) -> None:
    if each:
        lines = [
            [c["party"], c["feature"], c["read_as"], c["group"], f"{c['missing']:.1%}"]
            for _, c in columns.iterrows()
        ]
        show("Columns on offer", ["party", "column", "read as", "group", "missing"], lines, left=4)
        return
    kinds, lines = columns["read_as"].str.replace(r"^\d+ ", "", regex=True), []
    for (party, kind), names in columns.groupby(["party", kinds], sort=False)["feature"]:
        more = f" and {len(names) - most} more" if len(names) > most else ""
        lines.append([str(party), str(kind), ", ".join(names.iloc[:most]) + more])
    title = "How columns were read (all are in columns.csv)"
    show(title, ["party", "as", "columns"], lines, left=3)


def _show_overlaps(overlaps: pd.DataFrame, suppression: str | None, most: int = 8) -> None:
    lines = []
    for _, group in overlaps.groupby("group", sort=False):
        names, kept = group["feature"] + " (" + group["party"] + ")", group["kept"] == "True"
        lines.append([", ".join(names[kept]), ", ".join(names[~kept])])
    if suppression and len(lines) > most:  # a dry run leaves no file to look in
        lines[most:] = [[f"{len(lines) - most} more in overlaps.csv", ""]]
    if lines and suppression == "adversarial":  # it finds shared columns, but cannot pair them
        show("Columns that seem to be shared", ["kept", "suppressed"], lines, left=2)
    elif lines:
        show("Columns that count once", ["named as", "moves closely with"], lines, left=2)


def _show_scores(metrics: Metrics, comparison: Metrics | None = None) -> None:
    names = list(metrics["test"]["all_features"])
    lines = [
        [label, *(wording.number(scores[name]) for name in names)]
        for label, scores in wording.scores_by_source(metrics, comparison).items()
    ]
    title = f"Scores on {metrics['rows']['test']:,} test rows ({metrics['task']})"
    show(title, ["predicted from", *map(wording.SCORES.__getitem__, names)], lines)


def _show_reasons(results: Results, id_: str, most: int | None = None) -> None:
    metrics, reasons = results.metrics, results.explanations
    if (lines := results.predictions[results.predictions["id"] == id_]).empty:
        return
    row = lines.iloc[0].to_dict()
    if pd.isna(row["prediction"]):
        say(f"ID {id_} was not scored ({row['status']}).")
        return
    own = reasons[reasons["id"] == id_]
    table = [
        [r["party"], r["feature"], f"{r['importance']:.1%}", *_signed(r["effect"])]
        for r in own.iloc[:most].to_dict("records")
    ]
    if "base" in row and own["effect"].notna().all():
        rest = row["other"] + own["effect"].iloc[len(table) :].sum()
        total = row["base"] + row["other"] + own["effect"].sum()
        table.append(["", "all else", "", *_signed(rest)])
        table.append(["", "an average row", "", wording.amount(row["base"], 3), ""])
        table.append(["", "in all", "", wording.amount(total, 3), ""])
    toward, unit = metrics.get("toward"), wording.effect_unit(metrics)
    title = f"{'ID' if toward else 'Why ID'} {id_} has {predictions.in_words(metrics, lines)[id_]}"
    title += "" if row["status"] == "ok" else f" ({row['status']})"
    title += f"; reasons toward {toward} only" if toward else ""
    show(title, ["party", "column", "importance", "effect", ""], table, left=2)
    legend = f"Effects move the {unit}. {wording.importance(metrics)}"
    say(legend if len(own) else "No column can be given as a reason.", "dim")
    if (notices := results.notices) is not None and len(given := notices[notices["id"] == id_]):
        say(f"Its notice gives: {'; '.join(given['text'])}")


def _signed(effect: float) -> list[str]:
    if math.isnan(effect):
        return ["withheld", ""]
    size = wording.amount(effect, 3)
    return [f"+{size}", "raises"] if effect > 0 else [size, "lowers" if effect else ""]
