"""What an experiment shows: tables whose cells are means over trials, and pictures."""

import statistics
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from matplotlib.figure import Figure

from simulations.experiments.lab import Figures, Lab, Trial


@dataclass(frozen=True)
class Mean:
    """One figure, over every seed of a trial."""

    trials: Sequence[Trial]
    figure: str


Cell = Mean | float | None  # a bare number is a published figure


def means(trials: Sequence[Trial], figures: Iterable[str]) -> list[Cell]:
    return [Mean(trials, figure) for figure in figures]


@dataclass(frozen=True)
class ResultTable:
    """Named rows of cells."""

    title: str
    columns: Sequence[str]
    rows: Mapping[str, Sequence[Cell]]
    digits: int | Sequence[int]  # for all columns, or for each

    def trials(self) -> Iterator[Trial]:
        for cells in self.rows.values():
            yield from (trial for cell in cells if isinstance(cell, Mean) for trial in cell.trials)

    def as_json(self, lab: Lab) -> dict[str, Any]:
        """Return each cell's mean, standard deviation and values."""
        rows = {
            name: dict(zip(self.columns, (_summary(cell, lab) for cell in cells), strict=True))
            for name, cells in self.rows.items()
        }
        return {"title": self.title, "rows": rows}

    def as_text(self, lab: Lab) -> list[list[str]]:
        """Return the rows as they are printed, each led by its name."""
        rows = self.as_json(lab)["rows"]
        digits = [self.digits] * len(self.columns) if isinstance(self.digits, int) else self.digits
        return [[name, *map(self._text, cells.values(), digits)] for name, cells in rows.items()]

    @staticmethod
    def _text(summary: dict[str, Any] | None, digits: int) -> str:
        if summary is None:
            return ""
        spread = "" if summary.get("sd") is None else f" ± {summary['sd']:.{digits}f}"
        return f"{summary['mean']:,.{digits}f}{spread}"


@dataclass(frozen=True)
class Picture:
    """One panel of a paper's figure, drawn from the results of named trials."""

    letter: str
    sources: Mapping[str, Trial]
    draw: Callable[[dict[str, Figures]], Figure]

    def trials(self) -> Iterator[Trial]:
        return iter(self.sources.values())

    def figure(self, lab: Lab) -> Figure:
        return self.draw({name: lab.result(trial) for name, trial in self.sources.items()})


def _summary(cell: Cell, lab: Lab) -> dict[str, Any] | None:
    if not isinstance(cell, Mean):
        return None if cell is None else {"mean": cell, "published": True}
    values = [v for t in cell.trials if (v := lab.result(t).get(cell.figure)) is not None]
    if not values:
        return None
    spread = statistics.stdev(values) if len(values) > 1 else None
    return {"mean": statistics.fmean(values), "sd": spread, "values": values}
