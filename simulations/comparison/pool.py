"""All parties' columns in one table, read as a finished run read them."""

from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mivfl_flwr.config.files import LABELS
from mivfl_flwr.config.run import RunConfig
from mivfl_flwr.io import folders
from mivfl_flwr.io.tables.table import Table
from mivfl_flwr.party.data.tables import TableData
from mivfl_flwr.party.encoders.columns import Encoder
from mivfl_flwr.party.state import PartyState
from mivfl_flwr.server.evaluation import scoring
from mivfl_flwr.server.labels.labels import Labels
from mivfl_flwr.server.labels.splits import SPLIT_NAMES
from mivfl_flwr.server.model import ServerModel, load_model


@dataclass(frozen=True)
class Pool:
    """A run's rows and split, with a column for each of `model.columns` that is not muted."""

    model: ServerModel
    ids: list[str]
    split: NDArray[Any]  # (n,)
    labels: NDArray[Any]  # (n,)
    weights: NDArray[Any] | None  # (n,)
    days: NDArray[Any]  # (n,): the applicants' dates
    encoders: dict[int, Encoder]  # by position among the model's columns
    values: pd.DataFrame  # numbers, or the numbers of levels, under those positions

    @classmethod
    def of(cls, run: Path, config: RunConfig) -> Self:
        model, rows = load_model(run), Table.read_output(run / "split.csv")
        ids = rows.ids("id")
        own = config.file(LABELS)
        labels = Labels(
            config.labels or "", model.target.name, own.id, config.settings, own.reading
        )
        encoders, values, dates = {}, {}, labels.extras.dates
        for party, file in zip(config.parties, config.data, strict=True):
            data = TableData(file, config.file(party).id, config.file(party).reading)
            held = pd.Index(ids).isin(data.ids())
            if party in model.dated:
                data = data.before({id_: dates.by_id[id_] for id_ in compress(ids, held)})
            saved = PartyState(folders.party_folder(run, party), model.id, party).model()
            for position, encoder in zip(model.positions(party), saved.columns, strict=True):
                if not model.columns[position].muted:
                    encoders[position], values[position] = encoder, np.full(len(ids), np.nan)
                    values[position][held] = data.values(encoder, list(compress(ids, held)))
        split = np.array([SPLIT_NAMES.index(name) for name in rows.cells("split")])
        return cls(
            model,
            ids,
            split,
            labels.of(ids),
            labels.extras.weights(ids),
            dates.of(ids),
            encoders,
            pd.DataFrame(values),
        )

    def score(self, logits: NDArray[Any], part: int) -> scoring.Scores:
        rows = self.split == part
        weights = None if self.weights is None else self.weights[rows]
        return scoring.score(self.model.target, logits, self.labels[rows], weights)

    def inputs(self, values: pd.DataFrame) -> NDArray[Any]:
        """Encode rows of `values` as the parties do: (n, P)."""
        return np.hstack([e.plain(values[i].to_numpy()) for i, e in self.encoders.items()])

    def keepers(self) -> NDArray[Any]:
        """Return the position of the column that speaks for each input: (P,)."""
        keepers = [self.model.columns[i].lead for i in self.encoders]
        return np.repeat(keepers, [e.plain(np.empty(0)).shape[1] for e in self.encoders.values()])

    def names(self, positions: Any) -> pd.MultiIndex:
        columns = [self.model.columns[i] for i in positions]
        pairs = [(column.party, column.reason) for column in columns]
        return pd.MultiIndex.from_tuples(pairs, names=["party", "feature"])
