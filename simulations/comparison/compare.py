"""Add the references to a finished run."""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from mivfl_flwr.config.run import RunConfig
from mivfl_flwr.errors import PartyError
from mivfl_flwr.io.results import Results
from mivfl_flwr.io.tables.writing import read_csv, write_csv
from mivfl_flwr.party.data.opening import kind_of
from mivfl_flwr.party.data.tables import TableData
from mivfl_flwr.progress import OnProgress, Progress
from mivfl_flwr.protocol.messages import ALL, SELECTED
from mivfl_flwr.report import wording
from mivfl_flwr.report.page import write_report
from mivfl_flwr.server.evaluation import scoring
from simulations.comparison import references
from simulations.comparison.pool import Pool
from simulations.engines.resources import Resources

WARNING = "The references pool the parties' columns and labels, so this is for simulations only."
LOOSEST = 50.0  # the ε at which a scorecard is trained again, to see what its noise cost


def require_tables(config: RunConfig) -> None:
    for party, file in zip(config.parties, config.data, strict=True):
        if (found := kind_of(file, config.file(party).reading)) is not TableData:
            raise PartyError(party, f"It holds {found.kind}, and the references read only tables.")


def compare(run: Path, config: RunConfig, resources: Resources, report: OnProgress) -> None:
    """Fit every reference as a Ray task on the run's split, and write the comparison there."""
    pool = Pool.of(run, config)
    tasks: list[Callable[[], Any]] = [
        partial(references.isi, pool),
        partial(references.boosting, pool),
        *(partial(references.retrained, pool, config, [party]) for party in config.parties),
    ]
    if pool.model.epsilon:
        tasks.append(partial(references.retrained, pool, config, config.parties, LOOSEST))
    results = {}
    with resources.cluster():
        for position, result in resources.run(tasks):
            results[position] = result
            report(Progress("Fitting the references", len(results), len(tasks)))
    isi, boosting, *alone = (results[position] for position in range(len(tasks)))
    noiseless = {"little_noise": alone.pop()} if pool.model.epsilon else {}

    own = json.loads((run / "metrics.json").read_text())["test"]
    rankings = _rankings(run, isi.readings.importance)
    comparison: dict[str, Any] = {
        "warning": WARNING,
        "test": {
            "mivfl": own[ALL],
            "mivfl_selected": own.get(SELECTED),
            "pooled_isi": isi.scores,
            "pooled_isi_shallow": isi.shallow_scores,
            "pooled_boosting": boosting,
            **noiseless,
        },
        "alone": dict(zip(config.parties, alone, strict=True)),
        "isi": {"shallow": isi.shallow, "alpha": isi.alpha, "chosen": isi.chosen},
        "agreement": agreement(rankings["mivfl"], rankings["isi"], pool.model.k),
    }
    comparison["verdict"] = verdict(comparison, scoring.headline(pool.model.target))
    (run / "comparison.json").write_text(json.dumps(comparison, indent=2, allow_nan=False) + "\n")
    write_csv(rankings.reset_index(), run / "rankings.csv")
    isi.readings.write(run)
    write_report(Results.read(run), run)


def verdict(comparison: dict[str, Any], score: str) -> list[str]:
    """Say what federating cost against pooling, what it gained, and how far ISI agrees."""
    test, name, agreed = comparison["test"], wording.SCORES[score], comparison["agreement"]
    sentences = []

    def beside(theirs: float | None) -> str:
        if theirs is None:
            return "cannot be compared with"
        return f"is {abs(ours - theirs):.3f} {'above' if ours >= theirs else 'below'}"

    if (ours := test["mivfl"][score]) is not None:
        alone = (f"{beside(own[score])} {party!r}" for party, own in comparison["alone"].items())
        sentences = [
            f"Against pooling the data, the federated {name} of {ours:.3f} "
            f"{beside(test['pooled_boosting'][score])} gradient boosting, and "
            f"{beside(test['pooled_isi'][score])} ISI.",
            f"Against each party alone, it {', and '.join(alone)}.",
        ]
        if (free := test.get("little_noise", {}).get(score)) is not None:
            sentences.append(
                f"The noise that protects the labels cost {free - ours:z.3f} {name}: at "
                f"ε = {LOOSEST:g}, which protects nothing, the same scorecard reaches {free:.3f}."
            )
    return [
        *sentences,
        f"ISI names {agreed['common_in_top_k']} of the same top {agreed['k']} columns, and the two "
        f"rankings' rank correlation is {wording.number(agreed['spearman'], 2)}.",
    ]


def agreement(left: pd.Series, right: pd.Series, k: int) -> dict[str, float | None]:
    """Return Spearman's correlation of two rankings, and how many of their top k are the same."""
    defined = left.nunique() > 1 and right.nunique() > 1
    leaders = (side[side > 0].nlargest(k).index for side in (left, right))
    return {
        "spearman": float(left.corr(right, "spearman")) if defined else None,
        "k": k,
        "common_in_top_k": len(next(leaders).intersection(next(leaders))),
    }


def _rankings(run: Path, isi: pd.Series) -> pd.DataFrame:
    """Put each column's share of MI-VFL's explanations beside its share of ISI's model."""
    reasons = read_csv(run / "explanations.csv", {"importance": float})
    totals = reasons.groupby(["party", "feature"])["importance"].sum()
    shares = (totals / (totals.sum() or 1)).reindex(isi.index, fill_value=0)
    return pd.DataFrame({"mivfl": shares, "isi": isi}).sort_values("mivfl", ascending=False)
