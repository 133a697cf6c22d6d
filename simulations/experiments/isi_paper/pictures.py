"""Draw the ISI paper's figures from trials' results."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from isi import plots
from isi.base import Adaptability
from simulations.datasets.pooled import INFORMATIVE, MIXTURES, mixture
from simulations.experiments.lab import Figures

Results = dict[str, Figures]


def classes(results: Results) -> Figure:
    """Draw the first three columns of both synthetic sets."""
    figure = Figure(figsize=(10, 4.6))
    for place, (name, deviation) in enumerate(MIXTURES.items(), 1):
        x, labels = mixture(deviation, 0)
        axes = figure.add_subplot(1, 2, place, projection="3d", title=name)
        axes.set(xlabel="F1", ylabel="F2", zlabel="F3")
        for label in (1, 0):
            axes.scatter(*x[labels == label].to_numpy().T[:3], s=2)
    return figure


def contributions(results: Results) -> Figure:
    """Draw each method's shares of the informative columns, beside the true ones."""
    gaps = np.arange(INFORMATIVE, 0, -1) + 1
    shares = {"true": gaps / gaps.sum(), **{name: r["shares"] for name, r in results.items()}}
    table = pd.DataFrame(shares, [f"F{i + 1}" for i in range(INFORMATIVE)])
    figure = Figure(figsize=(9, 4), layout="constrained")
    axes = figure.add_subplot(ylabel="share of the model")
    table.plot.bar(ax=axes, rot=0, width=0.85).legend(frameon=False, ncols=2)
    return figure


def adaptability(results: Results) -> Figure:
    """Draw the weights of a binary model, and their rates of change."""
    weights = _weights(results)
    return plots.plot_adaptability(Adaptability(weights, weights.diff().iloc[1:]), INFORMATIVE)


def payments(results: Results) -> Figure:
    """Draw the final weight of each month's payment."""
    final = _weights(results).iloc[-1].filter(like="payment")
    figure = Figure(figsize=(7, 3), layout="constrained")
    final.plot.barh(ax=figure.add_subplot(xlabel="standardised weight toward default"))
    return figure


def digits(results: Results) -> Figure:
    """Draw each model's final weights for the ten digits."""
    rows = {name: np.array(result["weights"])[:, -1] for name, result in results.items()}
    return _images(rows, [str(digit) for digit in range(10)])


def digits_in_training(results: Results) -> Figure:
    """Draw five digits' weights at ten points of training."""
    (weights,) = (np.array(result["weights"]) for result in results.values())
    steps = np.linspace(0, weights.shape[1] - 1, 10).astype(int)
    rows = {f"digit {digit}": weights[digit, steps] for digit in range(5)}
    return _images(rows, [f"step {step}" for step in steps])


def _weights(results: Results) -> pd.DataFrame:
    (result,) = results.values()
    return pd.DataFrame(result["weights"][0], columns=result["features"])


def _images(rows: dict[str, np.ndarray], titles: list[str]) -> Figure:
    """Lay out weight images: light pixels speak for a digit, and dark ones against it."""
    figure = Figure(figsize=(11, 0.3 + len(rows)), layout="constrained")
    grid = figure.subplots(len(rows), len(titles), squeeze=False)
    for line, (name, images) in zip(grid, rows.items(), strict=True):
        limit = np.quantile(np.abs(images[images != 0]), 0.95) if images.any() else 1
        for axes, image in zip(line, images, strict=True):
            axes.imshow(image.reshape(28, 28), cmap="gray", vmin=-limit, vmax=limit)
            axes.set(xticks=[], yticks=[])
        line[0].set_ylabel(name, rotation=0, ha="right", va="center")
    for axes, title in zip(grid[0], titles, strict=True):
        axes.set_title(title, fontsize=10)
    return figure
