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
    groups = explanations.assign(effect=explanations["effect"].abs()).groupby(KEY, sort=False)
    totals, rows = groups[["effect", "importance"]].sum(), predictions["prediction"].count()
    table = pd.DataFrame(
        {
            "effect": np.nan if explanations["effect"].hasnans else totals["effect"] / rows,
            "share": totals["importance"] / (totals["importance"].sum() or 1),
            "rows": groups.size() / rows,
        }
    )
    return table.sort_values(["effect", "share"], ascending=False).reset_index()


def by_party(predictions: pd.DataFrame, explanations: pd.DataFrame) -> pd.DataFrame:
    """Rank the parties likewise. Within a row, the effects of a party's columns may cancel out."""
    owners, parties = pd.factorize(explanations["party"])
    rows = (explanations["rank"] == 1).to_numpy().cumsum()
    sums = np.zeros((len(predictions) + 1, len(parties)))
    np.add.at(sums, (rows, owners), explanations["effect"].to_numpy())
    shares = np.bincount(owners, explanations["importance"])
    effects = abs(sums).sum(0) / predictions["prediction"].count()
    table = pd.DataFrame(
        {"party": parties, "effect": effects, "share": shares / (shares.sum() or 1)}
    )
    return table.sort_values("share" if table["effect"].hasnans else "effect", ascending=False)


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


def heat(
    predictions: pd.DataFrame, explanations: pd.DataFrame, rows: int, columns: int
) -> pd.DataFrame:
    """Return the importances of the leading columns, by party, in rows of rising prediction."""
    step = 1 + len(predictions) // SAMPLED
    scored = predictions.merge(explanations.loc[explanations["rank"] == 1, ["id"]].iloc[::step])
    order = ["prediction", *[name for name in scored.columns if name.startswith("p_")][-1:]]
    ids = spaced(scored.sort_values(order, kind="stable")["id"], rows)
    own = explanations[explanations["id"].isin(ids)]
    leaders = ranking(scored, own).head(columns).sort_values("party", kind="stable")
    return matrix(own, "importance").loc[ids, pd.MultiIndex.from_frame(leaders[KEY])]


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
