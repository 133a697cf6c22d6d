"""The geometry of the report's line charts. The template draws them as SVG."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

LEFT, RIGHT, TOP, BOTTOM = 58, 380, 12, 196  # the plot's edges, in a picture of 400 by 240

Point = tuple[float, float]


@dataclass(frozen=True)
class Axis:
    """A scale with round ticks, from values to places in the picture."""

    ticks: list[float]
    start: float
    end: float

    @classmethod
    def around(cls, values: Sequence[float], start: float, end: float, least: float = 0) -> "Axis":
        """Cover the values in about four steps, of at least `least`.

        >>> Axis.around([3, 37], 0, 1).ticks
        [0, 10, 20, 30, 40]
        """
        low, high = min(values), max(values)
        rough = max((high - low) / 5, least, abs(high) * 1e-4, 1e-9)
        unit = 10 ** math.floor(math.log10(rough))
        step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= rough)
        first = math.floor(low / step)
        last = max(math.ceil(high / step), first + 1)
        return cls([i * step for i in range(first, last + 1)], start, end)

    def __call__(self, value: float) -> float:
        share = (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])
        return round(self.start + share * (self.end - self.start), 1)


@dataclass(frozen=True)
class Chart:
    x: Axis
    y: Axis
    lines: Mapping[str, Sequence[Point]]

    @classmethod
    def of(cls, lines: Mapping[str, Sequence[Point]], *, counted: bool = False) -> "Chart":
        """Fit axes to the lines. `counted` keeps the ticks of x whole."""
        xs, ys = zip(*(point for line in lines.values() for point in line), strict=True)
        return cls(Axis.around(xs, LEFT, RIGHT, int(counted)), Axis.around(ys, BOTTOM, TOP), lines)
