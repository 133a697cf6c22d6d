"""Each experiment, as its tables or pictures. "Published" columns quote the paper."""

from collections.abc import Callable, Sequence

from simulations.datasets.pooled import MIXTURES
from simulations.experiments.isi_paper import pictures
from simulations.experiments.isi_paper.methods import SHALLOW
from simulations.experiments.isi_paper.trials import ReadingTrial, Scoring
from simulations.experiments.lab import Seeds
from simulations.experiments.tables import Cell, Mean, Picture, ResultTable

REPEATS = {"mixture": 100, "wide-mixture": 100, "credit-card": 5, "mnist": 3}
SCORES = ("auprc", "auroc")
PICTURE_ROWS = 10_000

# AUPRC and AUROC, from Zhang, Liu, Ji, Caverlee and Hu.
TABLE_2 = {
    "LR": (0.8567, 0.8850),
    "DT": (0.7200, 0.7357),
    "SVM": (0.8731, 0.9018),
    "LASSO": (0.8802, 0.9082),
}
# NM and NP.
TABLE_3 = {"LASSO": (18, 0.20), "MIMIC + LASSO": (22, 0.26), "ISI + LASSO": (3, 0.03)}
# AUPRC and AUROC. MIMIC and ISI have the shallow models that the paper names.
TABLE_4: dict[str, dict[str, tuple[float | None, float | None]]] = {
    "mnist": {
        "LR": (0.8159, 0.9589),
        "DT": (0.7570, 0.9189),
        "SVM": (None, None),
        "ANN": (0.9726, 0.9946),
        "CNN": (0.9894, 0.9982),
        "MIMIC + SVM": (0.7219, 0.9261),
        "ISI + LASSO": (0.8722, 0.9710),
    },
    "credit-card": {
        "LR": (0.5954, 0.6482),
        "DT": (0.5177, 0.5321),
        "SVM": (0.5349, 0.5661),
        "ANN": (0.6792, 0.6133),
        "MIMIC + LASSO": (0.5446, 0.5790),
        "ISI + LR": (0.6066, 0.6553),
    },
    "wide-mixture": {
        "LR": (0.8721, 0.9007),
        "DT": (0.8595, 0.8128),
        "SVM": (0.8626, 0.8944),
        "ANN": (0.8891, 0.9119),
        "MIMIC + LASSO": (0.8789, 0.9062),
        "ISI + LASSO": (0.8802, 0.9082),
    },
}


def _means(data: str, method: str, seeds: Seeds, figures: Sequence[str]) -> list[Cell]:
    trials = [Scoring(data, seed, method) for seed in seeds(REPEATS[data])]
    return [Mean(trials, figure) for figure in figures]


def table2(seeds: Seeds) -> list[ResultTable]:
    """ISI with each shallow model, on both synthetic sets."""
    rows = {
        name: [
            *TABLE_2[name],
            *(c for d in MIXTURES for c in _means(d, f"ISI + {name}", seeds, SCORES)),
        ]
        for name in SHALLOW
    }
    header = [f"{source}, {s.upper()}" for source in ("published", *MIXTURES) for s in SCORES]
    return [ResultTable("ISI Table 2: shallow models", header, rows, 4)]


def table3(seeds: Seeds) -> list[ResultTable]:
    """How much noise each method selects."""
    figures = {"any_noise": "NM (%)", "noise": "NP", "true_order": "true order (%)"}
    return [
        ResultTable(
            f"ISI Table 3: noise columns kept, on {data}",
            ["published NM (%)", "published NP", *figures.values()],
            {name: [*TABLE_3[name], *_means(data, name, seeds, [*figures])] for name in TABLE_3},
            2,
        )
        for data in MIXTURES
    ]


def table4(seeds: Seeds) -> list[ResultTable]:
    """ISI beside the baselines."""
    return [
        ResultTable(
            f"ISI Table 4: {data}",
            ["published AUPRC", "published AUROC", "AUPRC", "AUROC"],
            {name: [*pair, *_means(data, name, seeds, SCORES)] for name, pair in methods.items()},
            4,
        )
        for data, methods in TABLE_4.items()
    ]


def figure2(seeds: Seeds) -> list[Picture]:
    """The synthetic sets, and each method's account of them."""
    methods = ("LR", "DT", "SVM", "LASSO", "MIMIC + LASSO", "ISI + LASSO")
    fits = {name: Scoring("wide-mixture", 0, name) for name in methods}
    return [Picture("a", {}, pictures.classes), Picture("b", fits, pictures.contributions)]


def figure3(seeds: Seeds) -> list[Picture]:
    """Weights through training, on synthetic and credit-card data."""
    synthetic = {"ISI": ReadingTrial("wide-mixture", 0, "ISI + LASSO")}
    credit = {"ISI": ReadingTrial("credit-card", 0, "ISI + LR")}
    return [
        Picture("ab", synthetic, pictures.adaptability),
        Picture("c", credit, pictures.payments),
        Picture("d", credit, pictures.adaptability),
    ]


def figure4(seeds: Seeds) -> list[Picture]:
    """MNIST's weights as images. The paper's penalties are on another scale than ours."""

    def fit(alpha: float, units: int = 100) -> ReadingTrial:
        parameters = (("alpha", alpha), ("hidden_units", units))
        return ReadingTrial("mnist", 0, "ISI + LASSO", parameters, PICTURE_ROWS)

    fits = {f"alpha {alpha}": fit(alpha) for alpha in (0.05, 0.02, 0.008, 0.002)}
    return [
        Picture("a", {**fits, "alpha 0.002,\n500 units": fit(0.002, 500)}, pictures.digits),
        Picture("b", {"ISI": fit(0.008)}, pictures.digits_in_training),
    ]


EXPERIMENTS: dict[str, Callable[[Seeds], Sequence[ResultTable | Picture]]] = {
    f"isi-{experiment.__name__}": experiment
    for experiment in (table2, table3, table4, figure2, figure3, figure4)
}
