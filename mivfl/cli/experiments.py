"""The commands that measure the product."""

from importlib import import_module
from pathlib import Path
from typing import Annotated, Literal

import typer

from mivfl.cli.options import PublicData, Quick, with_resources
from simulations.engines.resources import Resources


@with_resources
def reproduce(
    name: Annotated[
        str,
        typer.Argument(
            help="table2 to table5, mnist, imdb, departures, fate, privacy, lending, notices, "
            "faithfulness, isi-table2 to isi-table4, or isi-figure2 to isi-figure4."
        ),
    ],
    out: Annotated[Path, typer.Option(help="The folder for results. Reuse it to resume.")],
    data: PublicData = Path("data"),
    quick: Quick = False,
    trials: Annotated[
        int | None, typer.Option(min=1, help="Seeds for each figure. Default: by data set.")
    ] = None,
    *,
    resources: Resources,
) -> None:
    """Measure a table or figure of the MI-VFL or ISI paper, beside what was published."""
    from simulations.experiments.lab import Lab
    from simulations.experiments.reproduce import reproduce

    reproduce(name, Lab(data.absolute(), out, quick, resources), trials)


def benchmark(
    name: Literal["tables", "rounds", "explain", "scale", "deployed", "serve"],
    out: Annotated[Path, typer.Option(help="The folder for results. Reuse it to resume.")] = Path(
        "runs/benchmarks"
    ),
    data: PublicData = Path("data"),
    quick: Quick = False,
) -> None:
    """Measure accuracy, round trips, speed, scale, a deployment or serving, beside the peers."""
    from simulations.experiments.lab import Lab
    from simulations.experiments.reproduce import conduct

    lab = Lab(data.absolute(), out, quick)
    conduct(name, import_module(f"simulations.benchmarks.{name}").outputs(lab), lab)
