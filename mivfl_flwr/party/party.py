"""One party: it turns an instruction into a reply, with all its state on its own disk.

A deployed party pays for its imports with every message, so torch and pandas are
imported only by the steps that use them.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mivfl_flwr import messages as m
from mivfl_flwr import psi
from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.party import words
from mivfl_flwr.party.cuts import Vocabulary
from mivfl_flwr.party.keys import SharedKey
from mivfl_flwr.party.model import EncodedRows, PartyModel, PreparedRows, Shelf, Snapshot
from mivfl_flwr.party.policy import Policy, refuse
from mivfl_flwr.reading import Reading
from mivfl_flwr.seeds import derive, generator
from mivfl_flwr.sources import Source, modified
from mivfl_flwr.tables.ids import commonest_shape

if TYPE_CHECKING:
    from mivfl_flwr.maths.networks import Body
    from mivfl_flwr.party.holding import Holding


@dataclass
class Party:
    """A party's name, tables, state folder, and how it computes."""

    name: str
    sources: Mapping[str | None, Source]  # by the name of the data set; None is the usual one
    state_dir: Path
    id_column: str | None
    reading: Reading
    network: "Body | None"
    device: str | None
    policy: Policy
    key: SharedKey | None
    # What a process that outlives a message need not read again.
    _shelves: dict[str, Shelf] = field(default_factory=dict, init=False)
    _tables: dict[tuple[object, ...], "Holding[Any]"] = field(default_factory=dict, init=False)

    def obey(self, instruction: m.Instruction) -> m.Reply:
        """Carry out one step."""
        if (shelf := self._shelves.get(instruction.model)) is None:
            shelf = Shelf(self.state_dir, instruction.model, self.name)
            self._shelves = {instruction.model: shelf}
        request = instruction.request
        if instruction.party not in (None, self.name) or (
            isinstance(request, m.Hello | m.RollCall) and self.name not in request.parties
        ):
            return m.Declined()
        self.policy.admit(request, by_position=self.id_column is None, keyed=bool(self.key))
        match request:
            case m.RollCall():
                return m.Present()
            case m.Hello():
                return self._welcome(instruction, request, shelf)
            case m.Predict() | m.Nominate() | m.Justify():
                return self._explain(instruction, request, shelf)
            case _ if shelf.finished:
                raise MIVFLError(f"Model {instruction.model} is finished and cannot be changed.")
            case m.Prepare():
                return self._prepare(instruction, request, shelf)
            case _ if shelf.rows().policy != self.policy.digest():
                raise MIVFLError("Its policy has changed during training. Start afresh.")
            case _:
                from mivfl_flwr.party import steps

                return steps.train(instruction, request, shelf, self.network, self.device)

    def modified(self, dataset: str | None) -> str | None:
        """Return the date of a data set's file."""
        return modified(self.sources.get(dataset))

    def options(self) -> int:
        """Return a digest of how the party reads its tables."""
        reading = self.reading.model_dump_json(exclude_defaults=True)
        return derive(self.id_column or "", reading)

    def _data(self, instruction: m.Instruction) -> "Holding[Any]":
        from mivfl_flwr.party.opening import open_data

        if (name := instruction.dataset) not in self.sources:
            declared = ", ".join(repr(other) for other in self.sources if other) or "none"
            raise MIVFLError(
                f"It has declared no data set {name!r} (it has {declared}). "
                f"Its --node-config needs data-{name}='FILE'."
            )
        if (key := (name, self.modified(name), self.policy.digest())) not in self._tables:
            data = open_data(self.sources[name], self.id_column, self.reading, self.policy)
            self._tables = {key: data}
        return self._tables[key]

    def _model(self, shelf: Shelf) -> PartyModel:
        model = shelf.model()
        if model.own_network != (self.network is not None):
            had = "with" if model.own_network else "without"
            raise MIVFLError(f"Its model was trained {had} a `network` of its own. Use the same.")
        self.policy.admit_model(model)
        return model

    def _welcome(self, instruction: m.Instruction, request: m.Hello, shelf: Shelf) -> m.Welcome:
        if request.action == "explain":
            self._model(shelf)
        data = self._data(instruction)
        ids = data.ids()
        welcome = m.Welcome(
            rows=len(ids),
            id_shape=commonest_shape(ids),
            format=data.format,
            by_position=self.id_column is None,
            terms=self.policy.terms(self.key.fingerprint(instruction.model) if self.key else None),
        )
        if request.blinded is None:
            welcome.ids = ids
        else:
            welcome.reblinded, welcome.blinded = psi.answer(request.blinded, ids)
        return welcome

    def _prepare(self, instruction: m.Instruction, request: m.Prepare, shelf: Shelf) -> m.Reply:
        from mivfl_flwr.maths.sketches import Sketcher

        data, training_ids = self._data(instruction), list(compress(request.ids, request.training))
        encoders, notes = data.fit_encoders(
            training_ids, request.target, request.split_column, request.exclude
        )
        ids, sketcher = training_ids, None
        if request.sketched is not None:
            ids, seed = list(compress(request.ids, request.sketched)), request.seed
            random = self.key.generator(seed) if self.key else generator(seed, "sketch")
            sketcher = Sketcher(len(ids), random)
        reply = m.Prepared(
            features=data.features(encoders, ids, sketcher),
            excluded=[name for name in request.exclude if data.named(name)],
            notes=notes + data.remarks(encoders, data.ids()),
        )
        if request.dry:
            return reply
        background, weights = data.background(encoders, training_ids)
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
        if self.network is not None:
            from mivfl_flwr.party.workbench import Workbench

            Workbench(model, self.network).try_out()
        inputs, policy = data.encode(encoders, request.ids), self.policy.digest()
        shelf.start(PreparedRows(inputs=inputs, training=request.training, policy=policy))
        shelf.after(instruction.step, Snapshot(best=model))
        return reply

    def _explain(
        self, instruction: m.Instruction, request: m.Predict | m.Nominate | m.Justify, shelf: Shelf
    ) -> m.Reply:
        """The first of these three steps encodes the rows, and the last throws them away."""
        from mivfl_flwr.party import steps

        first, notes = isinstance(request, m.Predict), []
        named = derive(instruction.dataset or "", *request.ids)
        if isinstance(request, m.Predict) and request.save:
            steps.save(instruction, shelf, self.network, tested=named)
        model, date = self._model(shelf), self.modified(instruction.dataset)
        if named != model.tested or "train" not in self.policy.actions:
            self.policy.admit_rows(len(set(request.ids)))
        key = derive(named, date or "", self.options(), self.policy.digest())
        if first or (rows := shelf.recall(key)) is None:
            if (data := self._data(instruction)).kind != model.kind:
                raise MIVFLError(f"Its model reads {model.kind}, but it now has {data.kind}.")
            rows = EncodedRows(inputs=data.encode(model.encoders, request.ids))
            if (cap := self.policy.max_scored) is not None and not shelf.count(request.ids, cap):
                refuse(f"more than {cap:,} rows to be scored by one model", "max-scored")
            if isinstance(request, m.Predict) and not request.save:  # training has remarked
                notes = data.remarks(model.encoders, request.ids)
        if first and date:
            shelf.remember(key, rows)
        try:
            reply = steps.explain(request, model, rows, notes, self.network)
        finally:
            if isinstance(request, m.Justify) or getattr(request, "signed", False):
                shelf.forget(key)
        match request, reply, model.encoders:
            case m.Nominate() as asked, m.Scores() as scores, Vocabulary() as vocabulary:
                words.disclose(asked, scores, vocabulary, rows.inputs, self.key, model.model)
        return reply
