"""shapes.html: a party's own view of its share of a model."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from mivfl_flwr.io.storage import write_atomically
from mivfl_flwr.io.tables.cells import without_bidi
from mivfl_flwr.io.tables.writing import write_csv
from mivfl_flwr.report import reasons
from mivfl_flwr.report.charts import BOTTOM, LEFT, RIGHT, TOP, Axis
from mivfl_flwr.report.rendering import render

MOST_FLAGS = 40  # categories and codes of one column, on the page
LABELS = 5  # along a curve
WORDS = {"missing": "missing", "other": "any other category"}


@dataclass(frozen=True)
class Shape:
    """One column. Each of its lines has a `label`, a `share` and `sizes`, one for each class."""

    name: str
    knots: list[dict[str, Any]]
    flags: list[dict[str, Any]]
    unlisted: int
    reach: float  # from its lowest size to its highest

    @classmethod
    def of(cls, name: str, classes: list[pd.DataFrame], size: str) -> "Shape":
        sizes = zip(*(own[size] for own in classes), strict=True)
        knots: list[dict[Any, Any]] = []
        flags: list[dict[Any, Any]] = []
        for line, own in zip(classes[0].to_dict("records"), sizes, strict=True):
            share = None if pd.isna(line["share"]) else line["share"]
            listed = line | {"label": _label(line, classes[0]), "share": share, "sizes": own}
            (knots if line["kind"] == "knot" else flags).append(listed)
        unlisted = max(0, len(flags) - MOST_FLAGS)
        del flags[MOST_FLAGS - 2 : MOST_FLAGS - 2 + unlisted]  # the last two catch all the rest
        reach = max(own[size].max() - own[size].min() for own in classes)
        return cls(without_bidi(name), knots, flags, unlisted, reach)

    @property
    def x(self) -> Axis:
        """Knots lie evenly, so that a long tail does not squeeze the values of most rows."""
        return Axis([-0.5, len(self.knots) - 0.5], LEFT, RIGHT)

    @property
    def labelled(self) -> list[int]:
        most = LABELS if max(len(knot["label"]) for knot in self.knots) < 10 else 3
        return reasons.spaced(pd.Series(range(len(self.knots))), most).tolist()


def write_shapes(
    table: pd.DataFrame, pairs: pd.DataFrame | None, folder: Path, **about: str
) -> None:
    """Write the page, and for a scorecard its points. `about` is its party, model and outcome."""
    size = "points" if "points" in table else "effect"
    if size == "points":
        write_csv(table, folder / "scorecard.csv")
    if pairs is not None:
        write_csv(pairs, folder / "pairs.csv")
    table = table if "class" in table else table.assign(**{"class": 0})
    drawn = table[table["class"] < len(reasons.PALETTE)]
    shapes = [
        Shape.of(str(name), [own for _, own in lines.groupby("class")], size)
        for name, lines in drawn.groupby("feature", sort=False)
    ]
    page = render(
        "shapes",
        **about,
        rated="bad_rate" in table,
        pairs=[]
        if pairs is None
        else [*map(_grid, pairs.groupby(["feature", "other_feature"], sort=False))],
        size=size,
        classes=table["class"].nunique(),
        palette=reasons.PALETTE,
        shapes=sorted(shapes, key=lambda shape: -shape.reach),
        y=Axis.around([0, *drawn[size]], BOTTOM, TOP, least=int(size == "points")),
        largest=drawn[size].abs().max() or 1,
    )
    write_atomically(folder / "shapes.html", page.encode())


def _grid(pair: tuple[Any, pd.DataFrame]) -> dict[str, Any]:
    names, cells = pair
    across = cells["other_band"].unique()
    points = cells["points"].to_numpy().reshape(-1, len(across))
    down = cells["band"][:: len(across)]
    lines = [*zip(down, points.tolist(), strict=True)]
    return {"names": names, "across": across, "lines": lines, "largest": abs(points).max() or 1}


def _label(line: dict[Any, Any], column: pd.DataFrame) -> str:
    if line["kind"] == "band":
        first, second, *_ = column["value"]
        return f"below {second}" if line["value"] == first else f"from {line['value']}"
    if line["kind"] == "knot":
        with suppress(ValueError):  # a date stays as it is
            value = float(line["value"])
            return f"{value:.4g}" if abs(value) < 1000 else f"{value:.0f}"
    exactly = "exactly " if line["kind"] == "code" else ""
    return WORDS.get(line["kind"]) or exactly + without_bidi(line["value"])
