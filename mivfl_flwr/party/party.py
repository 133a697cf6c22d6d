"""One party: it turns an instruction into a reply, with all its state on its own disk.

A deployed party pays for its imports with every message, so torch and pandas are
imported only by the steps that use them.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from mivfl_flwr import messages as m
from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.party.model import EncodedRows, PartyModel, PreparedRows, Shelf, Snapshot
from mivfl_flwr.reading import Reading
from mivfl_flwr.seeds import derive, generator
from mivfl_flwr.sources import Source, modified

if TYPE_CHECKING:
    from mivfl_flwr.maths.networks import Body
    from mivfl_flwr.party.dataset import Dataset


@dataclass
class Party:
    """A party's name, tables, state folder, and how it computes."""

    name: str
    sources: Mapping[str | None, Source]  # by the name of the data set; None is the usual one
    state_dir: Path
    id_column: str | None
    reading: Reading
    network: "Body | None" = None
    device: str | None = None
    # What a process that outlives a message need not read again.
    _shelves: dict[str, Shelf] = field(default_factory=dict, init=False)
    _tables: dict[tuple[str | None, str | None], "Dataset"] = field(
        default_factory=dict, init=False
    )

    def obey(self, instruction: m.Instruction) -> m.Reply:
        """Carry out one step."""
        if (shelf := self._shelves.get(instruction.model)) is None:
            shelf = Shelf(self.state_dir, instruction.model, self.name)
            self._shelves = {instruction.model: shelf}
        match request := instruction.request:
            case _ if instruction.party not in (None, self.name):
                return m.Declined()
            case m.Hello() | m.RollCall() if self.name not in request.parties:
                return m.Declined()
            case m.RollCall():
                return m.Present()
            case m.Hello():
                if request.needs_model:
                    self._model(shelf)
                data = self._data(instruction)
                return m.Welcome(
                    ids=data.ids(), format=data.format, by_position=self.id_column is None
                )
            case m.Predict() | m.Nominate() | m.Justify():
                return self._explain(instruction, request, shelf)
            case _ if shelf.finished:
                raise MIVFLError(f"Model {instruction.model} is finished and cannot be changed.")
            case m.Prepare():
                return self._prepare(instruction, request, shelf)
            case _:
                from mivfl_flwr.party import steps

                return steps.train(instruction, request, shelf, self.network, self.device)

    def modified(self, dataset: str | None) -> str | None:
        """Return the date of a data set's file."""
        return modified(self.sources.get(dataset))

    def options(self) -> int:
        """Return a digest of how the party reads its tables."""
        return derive(self.id_column or "", self.reading.model_dump_json(exclude_defaults=True))

    def _data(self, instruction: m.Instruction) -> "Dataset":
        from mivfl_flwr.party.dataset import Dataset

        if (name := instruction.dataset) not in self.sources:
            declared = ", ".join(repr(other) for other in self.sources if other) or "none"
            raise MIVFLError(
                f"It has declared no data set {name!r} (it has {declared}). "
                f"Its --node-config needs data-{name}='FILE'."
            )
        if (key := (name, self.modified(name))) not in self._tables:
            self._tables = {key: Dataset(self.sources[name], self.id_column, self.reading)}
        return self._tables[key]

    def _model(self, shelf: Shelf) -> PartyModel:
        model = shelf.model()
        if model.own_network != (self.network is not None):
            had = "with" if model.own_network else "without"
            raise MIVFLError(f"Its model was trained {had} a `network` of its own. Use the same.")
        return model

    def _prepare(self, instruction: m.Instruction, request: m.Prepare, shelf: Shelf) -> m.Reply:
        from mivfl_flwr.maths.sketches import Sketcher

        data, training_ids = self._data(instruction), list(compress(request.ids, request.training))
        held_ids: m.RowIds = [id_ for id_ in training_ids if id_ is not None]
        encoders, notes = data.fit_encoders(held_ids, request.target)
        background, weights = data.background(encoders, held_ids)
        model = PartyModel(
            model=instruction.model,
            party=self.name,
            method=request.method,
            seed=request.seed,
            logits=request.logits,
            embedding=request.embedding,
            own_network=self.network is not None,
            encoders=encoders,
            background=background,
            background_weights=weights,
        )
        inputs, held = data.encode(encoders, request.ids), _held(request.ids)
        shelf.start(PreparedRows(inputs=inputs, held=held, training=request.training))
        shelf.after(instruction.step, Snapshot(best=model))
        random = generator(request.seed, "sketch")
        sketcher = Sketcher(len(training_ids), random) if request.sketch else None
        return m.Prepared(
            features=[data.describe(encoder, training_ids, sketcher) for encoder in encoders],
            notes=notes + data.remarks(encoders, [*data.ids()]),
        )

    def _explain(
        self, instruction: m.Instruction, request: m.Predict | m.Nominate | m.Justify, shelf: Shelf
    ) -> m.Reply:
        """The first of these three steps encodes the rows, and the last throws them away."""
        from mivfl_flwr.party import steps

        first, notes = isinstance(request, m.Predict), []
        if isinstance(request, m.Predict) and request.save:
            steps.save(instruction, shelf, self.network)
        model, date = self._model(shelf), self.modified(instruction.dataset)
        key = derive(instruction.dataset or "", date or "", self.options(), *map(str, request.ids))
        if first or (rows := shelf.recall(key)) is None:
            data = self._data(instruction)
            inputs = data.encode(model.encoders, request.ids)
            rows = EncodedRows(inputs=inputs, held=_held(request.ids))
            if isinstance(request, m.Predict) and not request.save:  # training has remarked
                notes = data.remarks(model.encoders, request.ids)
        if first and date:
            shelf.remember(key, rows)
        try:
            return steps.explain(request, model, rows, notes, self.network)
        finally:
            if isinstance(request, m.Justify):
                shelf.forget(key)


def _held(ids: m.RowIds) -> np.ndarray:
    return np.array([id_ is not None for id_ in ids])
