"""Each experiment, as the tables that it fills. "Published" columns quote the paper."""

from collections.abc import Callable, Sequence
from typing import Any

from simulations.experiments.lab import Seeds
from simulations.experiments.mivfl_paper import baselines, published
from simulations.experiments.mivfl_paper.trials import VerticalTrial
from simulations.experiments.tables import Cell, Mean, ResultTable

REPEATS = 3
NAMES = {"fia": "FIA (%)", "rr": "RR (%)", "auroc": "AUROC", "auprc": "AUPRC"}


def _runs(data: str, seeds: range, overlap: int = 0, **settings: Any) -> list[VerticalTrial]:
    fixed = tuple(sorted(settings.items()))
    return [VerticalTrial(data, seed, overlap=overlap, settings=fixed) for seed in seeds]


def _pooled(data: str, seeds: range, kind: Any) -> list[VerticalTrial]:
    return [VerticalTrial(data, seed, kind) for seed in seeds]


def table2(seeds: range) -> list[ResultTable]:
    """Feature identification on the synthetic sets."""
    baselines.require_libraries()
    methods = ["fast", "paper", "Deep SHAP", "LIME", "Saliency"]

    def row(data: str, figure: str) -> list[Cell]:
        pooled = _pooled(data, seeds, "attributions")
        return [
            Mean(_runs(data, seeds), figure),
            Mean(_runs(data, seeds[:1], method="paper"), figure),
            *(Mean(pooled, f"{name}.{figure}") for name in ("shap", "lime", "saliency")),
        ]

    def quality(data: str) -> list[Cell]:
        pooled = Mean(_pooled(data, seeds, "attributions"), "auroc")
        return [*row(data, "all_features.auroc")[:2], pooled]

    sets = published.TABLE_2
    return [
        ResultTable(
            "Table II: FIA (%)",
            ["published", "published baseline", *methods],
            {data: [*figures, *row(data, "fia")] for data, figures in sets.items()},
            1,
        ),
        ResultTable(
            "Picks that are relevant or the switch (%)",
            methods,
            {data: row(data, "fia_with_switch") for data in ("D3-2", "D3-5")},
            1,
        ),
        ResultTable(
            "AUROC of the model that is explained",
            ["fast", "paper", "pooled network"],
            {data: quality(data) for data in sets},
            4,
        ),
    ]


def _suppression(
    title: str, table: dict[tuple[str, int], dict[str, Any]], seeds: range
) -> list[ResultTable]:
    """Compare the ways to suppress shared columns. Only the default gets every seed."""
    rivals = {
        f"paper, {suppression}": {"method": "paper", "suppression": suppression}
        for suppression in ("none", "adversarial")
    }

    def row(data: str, overlap: int, name: str) -> list[Cell]:
        figure = f"selected.{name}" if name in ("auroc", "auprc") else name
        return [
            *table[data, overlap][name],
            Mean(_runs(data, seeds), figure),
            Mean(_runs(data, seeds, overlap), figure),
            *(Mean(_runs(data, seeds[:1], overlap, **rival), figure) for rival in rivals.values()),
        ]

    header = ["published, none", "published, adversarial", "fast, no overlap", "fast, sketches"]
    return [
        ResultTable(
            f"{title}: {NAMES[name]}",
            [*header, *rivals],
            {f"{data}, {overlap} shared": row(data, overlap, name) for data, overlap in table},
            1 if name in ("fia", "rr") else 4,
        )
        for name in next(iter(table.values()))
    ]


def table3(seeds: range) -> list[ResultTable]:
    """Shared columns in the synthetic sets."""
    return _suppression("Table III", published.TABLE_3, seeds)


def table4(seeds: range) -> list[ResultTable]:
    """Prediction on real data, from all features and from the selected ones."""
    sets: dict[str, tuple[str, dict[str, int]]] = {name: (name, {}) for name in published.TABLE_4}
    sets["w8a, k = 30"] = ("w8a", {"k": 30})

    def ours(data: str, settings: dict[str, Any], figures: Sequence[str]) -> list[Cell]:
        runs = _runs(data, seeds, **settings), _runs(data, seeds[:1], method="paper", **settings)
        return [Mean(trials, figure) for trials in runs for figure in figures]

    def row(data: str, settings: dict[str, int], name: str) -> list[Cell]:
        return [
            *((None, None) if settings else published.TABLE_4[data][name]),
            *ours(data, settings, [f"all_features.{name}", f"selected.{name}"]),
            Mean(_pooled(data, seeds, "boosting"), name),
        ]

    sources = ("published", "fast", "paper")
    header = [f"{source}, {part}" for source in sources for part in ("all", "selected")]
    return [
        *(
            ResultTable(
                f"Table IV: {NAMES[name]}",
                [*header, "pooled boosting"],
                {label: row(*case, name) for label, case in sets.items()},
                4,
            )
            for name in ("auroc", "auprc")
        ),
        ResultTable(
            "Cost of a run on the local engine",
            [f"{method}, {cost}" for method in sources[1:] for cost in ("round trips", "seconds")],
            {label: ours(*case, ["round_trips", "seconds"]) for label, case in sets.items()},
            0,
        ),
    ]


def table5(seeds: range) -> list[ResultTable]:
    """Shared columns in real data. Scores are from the selected features."""
    return _suppression("Table V", published.TABLE_5, seeds)


def departures(seeds: range) -> list[ResultTable]:
    """What each departure from the paper is worth."""
    literal = {"sampler": "maximum", "contributions": "per-row", "hinge": True, "warm_start": False}
    changes: dict[str, dict[str, Any]] = {
        "defaults": {},
        **{f"{name} = {value}": {name: value} for name, value in literal.items()},
        "all four as published": literal,
        "head = interaction": {"head": "interaction"},
    }
    sets, first = ("D2-2", "D3-2"), seeds[:1]
    adversarial: dict[str, Any] = {"method": "paper", "suppression": "adversarial"}
    suppressions = {
        "none": adversarial | {"suppression": "none"},
        "as published": adversarial | {"same_row": False},
        "with the same-row term": adversarial,
        "none, fast method": {"suppression": "none"},
        "with the same-row term, fast method": {"suppression": "adversarial"},
    }
    return [
        ResultTable(
            "FIA (%) of the paper method",
            sets,
            {
                name: [Mean(_runs(data, first, method="paper", **change), "fia") for data in sets]
                for name, change in changes.items()
            },
            1,
        ),
        ResultTable(
            "Adversarial suppression on D2-2 with 2 shared columns",
            [NAMES["fia"], NAMES["rr"]],
            {
                name: [Mean(_runs("D2-2", first, 2, **how), figure) for figure in ("fia", "rr")]
                for name, how in suppressions.items()
            },
            1,
        ),
    ]


def fate(seeds: range) -> list[ResultTable]:
    """FATE's guest and host examples."""
    scores = {"breast": "auroc", "vehicle_scale": "accuracy", "motor": "r2"}
    rows: dict[str, Sequence[Cell]] = {
        f"{data}, {score}": [
            *(Mean(_runs(data, seeds), f"{part}.{score}") for part in ("all_features", "selected")),
            Mean(_pooled(data, seeds, "boosting"), score),
        ]
        for data, score in scores.items()
    }
    return [ResultTable("FATE's examples", ["all", "5 selected", "pooled boosting"], rows, 4)]


def _repeated(
    experiment: Callable[[range], list[ResultTable]],
) -> Callable[[Seeds], list[ResultTable]]:
    return lambda seeds: experiment(seeds(REPEATS))


EXPERIMENTS = {
    experiment.__name__: _repeated(experiment)
    for experiment in (table2, table3, table4, table5, departures, fate)
}
