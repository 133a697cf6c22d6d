"""Each experiment, as the tables that it fills."""

from collections.abc import Callable, Sequence
from typing import Any

from simulations.experiments.assurance.decisions import LendingTrial
from simulations.experiments.assurance.faithfulness import JudgeTrial
from simulations.experiments.assurance.leakage import AuditTrial
from simulations.experiments.assurance.notices import NoticeTrial
from simulations.experiments.lab import Seeds
from simulations.experiments.mivfl_paper import baselines
from simulations.experiments.tables import ResultTable, means

CREDIT, DRUG = "credit-card", "drug-persistency"
HARD_CASES: list[tuple[str, str, Any]] = [
    ("400 rows, 30 columns at a party", DRUG, "small"),
    ("1,000 rows", CREDIT, "short"),
    ("a class of 1%", CREDIT, "rare"),
]


def privacy(seeds: Seeds) -> list[ResultTable]:
    scorecard, first = (("method", "scorecard"),), seeds(1)[:1]
    cases = {
        "scorecard": [AuditTrial(CREDIT, seed, settings=scorecard) for seed in seeds(3)],
        "scorecard, a lender and one partner": [
            AuditTrial(CREDIT, seed, settings=scorecard, case="own") for seed in seeds(3)
        ],
        "fast": [AuditTrial(CREDIT, seed) for seed in first],
        "fast, ε = 2": [AuditTrial(CREDIT, s, settings=(("label_epsilon", 2),)) for s in first],
        **{
            f"scorecard, {name}": [
                AuditTrial(data, s, settings=scorecard, case=case) for s in first
            ]
            for name, data, case in HARD_CASES
        },
    }
    labels = ["auroc", "labels.training", "labels.retraining"]
    attacks = {
        "training": "server, training",
        "explaining": "server, explaining",
        "parties": "a party",
    }
    columns = {"floor": "median floor", "median": "median over it", "worst": "most over it"}
    return [
        ResultTable(
            "Labels",
            ["test AUROC", "over the floor", "after retrainings"],
            {name: means(trials, labels) for name, trials in cases.items()},
            3,
        ),
        *(
            ResultTable(
                f"Columns: {title}",
                [*columns.values()],
                {
                    n: means(trials, [f"{attack}.{c}" for c in columns])
                    for n, trials in cases.items()
                },
                3,
            )
            for attack, title in attacks.items()
        ),
    ]


def lending(seeds: Seeds) -> list[ResultTable]:
    trials = [LendingTrial(CREDIT, seed) for seed in seeds(3)]
    lists = {"unsigned top 4": "unsigned", "top 4 toward default": "toward"}
    runs = {"complete": "complete", "30% removed": "patchy", "without that party": "without"}
    return [
        ResultTable(
            "The riskiest fifth",
            ["adverse reasons", "predicted risk", "with its reasons made typical"],
            {n: means(trials, [f"{k}.adverse", "risk", f"{k}.risk"]) for n, k in lists.items()},
            3,
        ),
        ResultTable(
            "Rows that one party lacks",
            ["share scored", "AUROC on removed rows", "AUROC on the others"],
            {
                n: means(trials, [f"{k}.scored", f"{k}.lacked", f"{k}.held"])
                for n, k in runs.items()
            },
            4,
        ),
    ]


def notices(seeds: Seeds) -> list[ResultTable]:
    scorecard = (("method", "scorecard"),)
    cases = {
        "scorecard, arrears rising": [
            NoticeTrial(CREDIT, seed, settings=scorecard, rising=True) for seed in seeds(3)
        ],
        "scorecard": [NoticeTrial(CREDIT, seed, settings=scorecard) for seed in seeds(3)],
        "fast": [NoticeTrial(CREDIT, seed) for seed in seeds(3)],
    }
    figures = {
        "AUROC": "auroc",
        "notices citing arrears that are none (%)": "unfounded",
        "citing noise (%)": "noise",
        "rows whose risk falls with more arrears (%)": "lowered",
        "reasons that survive retraining (%)": "same",
        "those in notices (%)": "same_notices",
    }
    rows = {name: means(trials, figures.values()) for name, trials in cases.items()}
    return [ResultTable("Notices", [*figures], rows, (4, 1, 1, 1, 1, 1))]


def faithfulness(seeds: Seeds) -> list[ResultTable]:
    baselines.require_libraries()
    cases = {
        f"{data}, k = {k}": [JudgeTrial(data, seed, settings=(("k", k),)) for seed in seeds(3)]
        for data, k in ((CREDIT, 4), (CREDIT, 8), (DRUG, 5), (DRUG, 20))
    }
    figures = {
        "ours": "selected",
        "random": "random",
        "best fixed": "best_fixed",
        "fixed less ours, from": "low",
        "to": "high",
        "pooled SHAP": "shap",
        "all columns": "all_features",
    }
    rows = {name: means(trials, figures.values()) for name, trials in cases.items()}
    return [ResultTable("The judge's log loss", [*figures], rows, 4)]


EXPERIMENTS: dict[str, Callable[[Seeds], Sequence[ResultTable]]] = {
    "privacy": privacy,
    "lending": lending,
    "notices": notices,
    "faithfulness": faithfulness,
}
