"""What the `mivfl` command says of a finished run."""

import math
from pathlib import Path
from typing import Any

import pandas as pd

from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.io.results import FILES, Results, read_json, read_metrics
from mivfl_flwr.io.tables.ids import canonical
from mivfl_flwr.io.tables.writing import read_csv
from mivfl_flwr.report import disclosure, predictions, reasons, verdict, wording
from mivfl_flwr.report.terminal import say, show, show_notes
from mivfl_flwr.report.wording import Metrics

MOST_READ = 100_000  # reasons. More take seconds to read back, so only the page ranks them.


def summarise(out: Path) -> None:
    """End a run with its notes, its warnings, a short verdict and the report's path."""
    metrics, ranking = read_metrics(out), None
    if metrics["action"] == "dry-run":
        _show_dry_run(out, metrics)
        return
    if metrics.get("lines", {}).get("explanations", 0) <= MOST_READ:
        results = Results.read(out)
        ranking = reasons.ranking(results.predictions, results.explanations)
    audit = disclosure.read_audit(out, metrics)
    say("")
    show_notes(wording.notes(metrics))
    for text in verdict.warnings(metrics, audit):
        say(f"Warning: {text}", "bold yellow")
    for topic, text in verdict.findings(metrics, ranking, audit).items():
        say(f"{topic}: {text}")
    say(f"Open {out / 'report.html'}", "bold")


def summarise_comparison(out: Path) -> None:
    """Show a comparison's scores, and then what they come to."""
    metrics, found = read_metrics(out), read_json(out / "comparison.json")
    sources = wording.scores_by_source(metrics, found)
    names = [*next(iter(sources.values()))]
    lines = [
        [source, *(wording.number(scores[name]) for name in names)]
        for source, scores in sources.items()
    ]
    header = ["predicted from", *(wording.SCORES[name] for name in names)]
    show(f"Scores on {metrics['rows']['test']:,} test rows", header, lines)
    say("")
    show_notes(metrics["notes"])
    say(found["warning"], "yellow")
    for sentence in found["verdict"]:
        say(sentence)
    say(f"Open {out / 'report.html'}", "bold")


def show_row(run: Path, typed: str) -> None:
    """Show one ID's prediction, its notice and its reasons."""
    results = _read_row(run, typed)
    metrics, row = results.metrics, results.predictions.iloc[0].to_dict()
    if pd.isna(row["prediction"]):
        say(f"ID {row['id']} was not scored ({row['status']}).")
        return
    said = predictions.in_words(metrics, results.predictions)[row["id"]]
    said += "" if row["status"] == "ok" else f" ({row['status']})"
    said += f"; reasons toward {metrics['toward']} only" if metrics.get("toward") else ""
    say(f"ID {row['id']} has {said}.", "bold")
    if "score" in row:
        say(f"Its score is {float(row['score']):g}. Higher is safer.")
    if len(cited := reasons.notices(results)):
        lines = [[r.text, r.party, wording.effect(metrics, r.effect)] for _, r in cited.iterrows()]
        show("Its notice", ["reason", "from", "effect"], lines, left=2)
    # A notice may cite a column that is not among the k reasons. It then comes out of `other`.
    listed = pd.concat([results.explanations, cited.dropna(subset="effect")], ignore_index=True)
    listed = listed[(listed.index < len(results.explanations)) | ~listed.duplicated(reasons.KEY)]
    if "other" in row:
        row["other"] -= listed["effect"].sum() - results.explanations["effect"].sum()
    _show_effects(metrics, row, listed.sort_values("effect", key=abs, ascending=False))


def _read_row(run: Path, typed: str) -> Results:
    """Read one ID's lines. Its letter case counts only where it tells two IDs apart."""
    id_ = canonical(typed, loose=read_metrics(run)["loose_ids"])
    results = Results.read(run, only={typed, id_})
    if len(results.predictions):
        return results
    if results.split is not None and len(results.split):
        raise MIVFLError(
            f"{run} has no line for ID {typed!r}, because the model learnt from that row. "
            "`mivfl explain` scores it."
        )
    ids = read_csv(run / FILES["split" if results.split is not None else "predictions"], {})["id"]
    if len(alike := set(ids[ids.str.lower() == id_.lower()]) - {typed}) == 1:
        return _read_row(run, alike.pop())
    raise MIVFLError(
        f"{run} has no line for ID {typed!r}, and does not know it. Check its spelling, or score "
        "it with `mivfl explain`."
    )


def _show_effects(metrics: Metrics, row: dict[Any, Any], listed: pd.DataFrame) -> None:
    """Show reasons, and how they lead from an average row to this one."""
    lines = [[r.feature, r.party, wording.effect(metrics, r.effect)] for _, r in listed.iterrows()]
    unit, factors = wording.effect_unit(metrics), wording.multiplies(metrics)
    if "base" in row and not listed["effect"].hasnans:
        base, total = row["base"], row["base"] + row["other"] + listed["effect"].sum()
        lines.append(["all else", "", wording.effect(metrics, row["other"])])
        if factors:
            if abs(exposure := math.log(row["prediction"]) - total) > 1e-3:
                lines.append(["its exposure", "", wording.effect(metrics, exposure)])
            base, total = math.exp(base), row["prediction"]
        lines.append(["an average row", "", wording.amount(base, 3)])
        lines.append(["in all", "", wording.amount(total, 3)])
    title = f"Factors, which multiply to the {unit}" if factors else f"Effects on the {unit}"
    show(title, ["column", "party", "effect"], lines, left=2)


def _show_dry_run(out: Path, metrics: Metrics) -> None:
    """Show all that it found, since it leaves no file to look in."""
    lines = [
        [party, metrics["formats"][party], *(f"{count:,}" for count in counts.values())]
        for party, counts in metrics["parties"].items()
    ]
    show(wording.rows(metrics), ["party", "file", "holds", "lacks", "not used"], lines, left=2)
    lines = [
        [c["party"], c["feature"], c["read_as"], c["group"], f"{c['missing']:.1%}"]
        for _, c in read_csv(out / FILES["columns"], {"missing": float}).iterrows()
    ]
    show("Columns on offer", ["party", "column", "read as", "group", "missing"], lines, left=4)
    lines = []
    for _, group in read_csv(out / FILES["overlaps"], {}).groupby("group", sort=False):
        names, kept = group["feature"] + " (" + group["party"] + ")", group["kept"] == "True"
        lines.append([", ".join(names[kept]), ", ".join(names[~kept])])
    if lines:
        show("Columns that count once", ["named as", "moves closely with"], lines, left=2)
    say(f"\n{wording.label_rates(metrics) or ''}".rstrip())
    show_notes(metrics["notes"])
    say("Nothing was trained or stored.")
