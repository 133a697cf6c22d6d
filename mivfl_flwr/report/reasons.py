"""The explanations of many rows, summed up by column and laid out by row."""

import colorsys
from itertools import chain, count

import numpy as np
import pandas as pd

from mivfl_flwr.io.results import Results

KEY = ["party", "feature"]
# Okabe and Ito's colours, which stay apart for colour-blind readers.
PALETTE = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#8c7a00", "#5e3c99")
SAMPLED = 100_000  # rows, among which those of the heat map are chosen
GOLDEN_ANGLE = 0.382  # of a turn, by which further hues never repeat


def colours(parties: list[str]) -> dict[str, str]:
    """Give each party a colour of its own."""
    hues = (colorsys.hls_to_rgb(i * GOLDEN_ANGLE % 1, 0.3 + i % 3 / 6, 0.5) for i in count())
    more = ("#" + bytes(round(255 * part) for part in rgb).hex() for rgb in hues)
    return dict(zip(parties, chain(PALETTE, more), strict=False))


def ranking(predictions: pd.DataFrame, explanations: pd.DataFrame) -> pd.DataFrame:
    """Rank the columns by `effect`: the mean size of theirs over all scored rows.

    `rows` is the share of rows that name one, and `share` its share of all importance. That
    decides the order if a party withholds its effects, in which case every `effect` is NaN.
    """
    return ranked([by_column(explanations)], predictions["prediction"].count())


def ranked(parts: list[pd.DataFrame], rows: int) -> pd.DataFrame:
    """Rank by the totals of a batch's parts, each from `by_column` or each from `by_party`."""
    both = pd.concat(parts)
    totals = both.groupby(level=[*both.index.names], sort=False).sum()
    table = pd.DataFrame(
        {
            "effect": np.nan if both["effect"].hasnans else totals["effect"] / rows,
            "share": totals["importance"] / (totals["importance"].sum() or 1),
            "rows": totals["rows"] / rows,
        }
    )
    return table.sort_values(["effect", "share"], ascending=False).reset_index()


def by_column(explanations: pd.DataFrame) -> pd.DataFrame:
    """Add up each column's sizes of effect, its importance and its rows."""
    lines = explanations.assign(effect=explanations["effect"].abs(), rows=1)
    totals = lines.groupby(KEY, sort=False)[["effect", "importance", "rows"]].sum()
    return totals.assign(effect=np.nan) if lines["effect"].hasnans else totals


def by_party(explanations: pd.DataFrame) -> pd.DataFrame:
    """Add up each party's likewise. Within a row, the effects of its columns may cancel out."""
    owners, parties = pd.factorize(explanations["party"])
    rows = (explanations["rank"] == 1).to_numpy().cumsum()
    sums = np.zeros((rows.max(initial=0) + 1, len(parties)))
    np.add.at(sums, (rows, owners), explanations["effect"].to_numpy())
    totals = {
        "effect": abs(sums).sum(0),
        "importance": np.bincount(owners, explanations["importance"]),
        "rows": np.count_nonzero(sums, 0),
    }
    return pd.DataFrame(totals, parties.rename("party"))


def notices(results: Results) -> pd.DataFrame:
    """Return each notice's reasons, with any code in its `text`. The release wrote no `effect`."""
    if (table := results.notices) is None or table.empty:
        return results.explanations[:0].assign(text="")
    if "effect" not in table:
        table = table.merge(results.explanations[["id", *KEY, "effect"]], "left")
    return table.assign(text=table["text"] + (" (" + table["code"] + ")").replace(" ()", ""))


def matrix(explanations: pd.DataFrame, values: str) -> pd.DataFrame:
    """Lay "importance" or "effect" out by ID and (party, feature), with zero for no reason."""
    rows, ids = pd.factorize(explanations["id"])
    places, columns = pd.MultiIndex.from_frame(explanations[KEY]).factorize()
    table = np.zeros((len(ids), len(columns)))
    np.add.at(table, (rows, places), explanations[values].to_numpy())
    return pd.DataFrame(table, ids.rename("id"), pd.MultiIndex.from_tuples([*columns], names=KEY))


def sample(
    predictions: pd.DataFrame, explanations: pd.DataFrame, rows: int
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return both tables' lines for some rows that have reasons, by rising prediction."""
    step = 1 + len(predictions) // SAMPLED
    scored = predictions.merge(explanations.loc[explanations["rank"] == 1, ["id"]].iloc[::step])
    order = ["prediction", *[name for name in scored.columns if name.startswith("p_")][-1:]]
    ids = spaced(scored.sort_values(order, kind="stable")["id"], rows)
    return scored.loc[ids.index], explanations[explanations["id"].isin(ids)]


def heat(
    predictions: pd.DataFrame, explanations: pd.DataFrame, rows: int, columns: int
) -> pd.DataFrame:
    """Return the importances of the leading columns, by party, in such a sample."""
    scored, own = sample(predictions, explanations, rows)
    leaders = ranking(scored, own).head(columns).sort_values("party", kind="stable")
    return matrix(own, "importance").loc[scored["id"], pd.MultiIndex.from_frame(leaders[KEY])]


def spaced(values: pd.Series, most: int) -> pd.Series:
    """Keep at most so many values, evenly spaced."""
    return values.iloc[np.linspace(0, len(values) - 1, min(most, len(values))).round().astype(int)]


def stand_ins(overlaps: pd.DataFrame | None) -> dict[tuple[str, str], str]:
    """Say, for each shared column that another speaks for, which that is."""
    words: dict[tuple[str, str], str] = {}
    for _, group in overlaps.groupby("group") if overlaps is not None else ():
        kept = group[group["kept"]]
        if len(kept) == 1:
            text = f"moves closely with {kept['feature'].iloc[0]} at party {kept['party'].iloc[0]}"
        else:  # the adversarial model finds shared columns, but cannot pair them
            text = "seems to be held by another party too"
        words |= dict.fromkeys(zip(*(group[~group["kept"]][k] for k in KEY), strict=True), text)
    return words


def grids(ranked: pd.DataFrame, columns: pd.DataFrame | None) -> dict[str, pd.DataFrame]:
    """Lay each image party's shares of importance out as its patches lie."""
    if columns is None:
        return {}
    patches = columns[columns["type"] == "patch"].merge(ranked, "left", KEY).fillna({"share": 0})
    places = patches["feature"].str.extract(r"r(?P<down>\d+) c(?P<across>\d+)").astype(int)
    return {
        str(party): own.pivot_table("share", "down", "across")
        for party, own in patches.join(places).groupby("party", sort=False)
        if own["share"].any()
    }
