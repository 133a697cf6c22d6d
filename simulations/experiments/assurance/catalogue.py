"""Each experiment, as the tables that it fills."""

from collections.abc import Callable, Sequence

from simulations.experiments.assurance.decisions import LendingTrial
from simulations.experiments.assurance.faithfulness import JudgeTrial
from simulations.experiments.assurance.leakage import SKETCHES, ColumnTrial, LabelTrial
from simulations.experiments.lab import Seeds
from simulations.experiments.mivfl_paper import baselines
from simulations.experiments.tables import ResultTable, means

CREDIT, DRUG = "credit-card", "drug-persistency"


def privacy(seeds: Seeds) -> list[ResultTable]:
    noises = {"off": (), **{str(e): (("label_epsilon", e),) for e in (4, 2, 1)}}
    channels = {
        False: ["label alone", "outputs", "scores", "effects", "everything", *SKETCHES],
        True: ["outputs", "scores", "everything"],
    }
    return [
        ResultTable(
            "Label noise",
            ["test AUROC", "labels sent true", "labels recovered", "by the prediction alone"],
            {
                f"ε = {name}": means(
                    [LabelTrial(CREDIT, seed, settings=noise) for seed in seeds(3)],
                    ["auroc", "told", "guessed", "predicted"],
                )
                for name, noise in noises.items()
            },
            3,
        ),
        ResultTable(
            "What the server infers",
            ["yes/no: AUROC", "numeric: median rank correlation", "numeric: highest"],
            {
                f"{'strictest' if strict else 'default'}: {channel}": means(
                    [ColumnTrial(CREDIT, seed, strict=strict) for seed in seeds(1)],
                    [f"{channel}.{key}" for key in ("flag.max", "amount.median", "amount.max")],
                )
                for strict, names in channels.items()
                for channel in names
            },
            2,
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
    "faithfulness": faithfulness,
}
