"""One party: it turns an instruction into a reply, with all its state on its own disk.

A deployed party pays for its imports with every message, so torch and pandas are
imported only by the steps that use them.
"""

import secrets
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from mivfl_flwr.config.locations import is_url
from mivfl_flwr.config.reading import Reading, option
from mivfl_flwr.config.settings import DEFAULT_ID
from mivfl_flwr.crypto import matching
from mivfl_flwr.crypto.keys import KEY_BYTES, Key, digest
from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.io.sources import Source, modified, version_of
from mivfl_flwr.io.tables.ids import commonest_shape
from mivfl_flwr.own_parts import Body
from mivfl_flwr.party.batches import Batch
from mivfl_flwr.party.drift import checks_of
from mivfl_flwr.party.keyring import KeyAgreement, PartySecret
from mivfl_flwr.party.keys import SharedKey
from mivfl_flwr.party.learner import Learner
from mivfl_flwr.party.model import PartyModel
from mivfl_flwr.party.policy import Policy, refuse
from mivfl_flwr.party.scoring import Scoring
from mivfl_flwr.party.state import PartyState, PreparedRows, Snapshot
from mivfl_flwr.party.wording import ReasonTexts
from mivfl_flwr.protocol import messages as m
from mivfl_flwr.registry import learner_class
from mivfl_flwr.seeds import derive

if TYPE_CHECKING:
    from mivfl_flwr.party.data.base import PartyData
    from mivfl_flwr.party.data.tables import TableData


@dataclass
class Party:
    """A party's name, tables, state folder, and how it computes."""

    name: str
    sources: Mapping[str | None, Source]  # by the name of the data set; None is the usual one
    state_dir: Path
    id_column: str | None
    reading: Reading
    network: Body | None
    device: str | None
    policy: Policy
    key: SharedKey | None
    simulated: bool = False
    on_node: bool = False  # a SuperNode with data of its own
    # What a process that outlives a message need not read again.
    _states: dict[str, PartyState] = field(default_factory=dict, init=False)
    _wordings: dict[object, ReasonTexts] = field(default_factory=dict, init=False)
    _tables: dict[tuple[object, ...], "PartyData[Any]"] = field(default_factory=dict, init=False)

    def handle(self, instruction: m.Instruction) -> m.Reply:
        """Carry out one step."""
        if (state := self._states.get(instruction.model)) is None:
            state = PartyState(self.state_dir, instruction.model, self.name)
            self._states = {instruction.model: state}
        request = instruction.request
        if instruction.party not in (None, self.name) or (
            isinstance(request, m.Hello | m.RollCall) and self.name not in request.parties
        ):
            return m.Declined()
        self.policy.admit(request, by_position=self.id_column is None, keyed=bool(self.key))
        match request:
            case m.RollCall():
                return m.Present()
            case m.Hello(action="serve"):
                raise MIVFLError("It scores live only under `mivfl serve-party`.")
            case m.Hello(simulation=True) if self.on_node:
                raise MIVFLError(
                    "It is a real node, and the run is a simulation, whose noise anyone can repeat "
                    "from the seed. Set `labels` and `target` in the run config, and no `data`."
                )
            case m.Hello():
                return self._welcome(instruction, request, state)
            case _ if isinstance(request, m.ExplainingRequest):
                reply = self._explain(instruction, request, state)
                if getattr(request, "save", False):  # training has no further use for its table
                    self._close_file(instruction)
                return reply
            case _ if state.finished:
                raise MIVFLError(f"Model {instruction.model} is finished and cannot be changed.")
            case m.Discard():
                state.discard()
                return m.Present()
            case m.Reblind():
                key = self._agreement(instruction.model, request.seed).blinding
                state.carry(instruction.step)
                return m.Reblinded(
                    bands={p: _reblind(own, key) for p, own in request.bands.items()}
                )
            case m.Prepare():
                reply = self._prepare(instruction, request, state)
                self._close_file(instruction)
                return reply
            case _ if state.rows().policy not in (None, self.policy.digest()):
                raise MIVFLError("Its policy has changed during training. Start afresh.")
            case _:
                snapshot = state.before(instruction.step)
                self.policy.admit_model(snapshot.best, self.reading)
                reply = self._learner(snapshot.best.method).train(
                    instruction, snapshot, state.rows()
                )
                self._check_mask(request, reply, state)
                state.after(instruction.step, snapshot)
                return reply

    def modified(self, dataset: str | None) -> str | None:
        """Return the date of a data set's file."""
        return modified(self.sources.get(dataset))

    @cached_property
    def options(self) -> int:
        """A digest of how the party reads its tables."""
        reading = self.reading.model_dump_json(exclude_defaults=True)
        return derive(self.id_column or "", reading)

    def _learner(self, method: str) -> Learner:
        learner: Learner = learner_class(method)(self.network, self.device, self.key)
        return learner

    def _data(self, instruction: m.Instruction) -> "PartyData[Any]":
        from mivfl_flwr.party.data.opening import open_data

        if (name := instruction.dataset) not in self.sources:
            declared = ", ".join(repr(other) for other in self.sources if other) or "none"
            raise MIVFLError(
                f"It has declared no data set {name!r} (it has {declared}). "
                f"Its --node-config needs data-{name}='FILE'."
            )
        if (
            key := (name, version_of(self.sources[name]), self.policy.digest())
        ) not in self._tables:
            data = open_data(self.sources[name], self.id_column, self.reading, self.policy)
            self._tables = {key: data}
            _release_memory()
        return self._tables[key].before(instruction.dates())

    def _close_file(self, instruction: m.Instruction) -> None:
        """Free a table that came from a file. Reading it again costs only time."""
        if self.modified(instruction.dataset):
            self._tables = {}
            _release_memory()

    def _model(self, state: PartyState) -> PartyModel:
        model = state.model()
        if model.own_network != (self.network is not None):
            had = "with" if model.own_network else "without"
            raise MIVFLError(f"Its model was trained {had} a `network` of its own. Use the same.")
        self.policy.admit_model(model, self.reading)
        return model

    def _welcome(
        self, instruction: m.Instruction, request: m.Hello, state: PartyState
    ) -> m.Welcome:
        if request.action == "explain":
            self._model(state)  # refuse before the rows are read
        data = self._data(instruction)
        welcome = m.Welcome(
            rows=len(data),
            format=data.format,
            notes=data.table_notes,
            worded=data.kind == "a table",
            by_position=self.id_column is None,
            dated=self.reading.time is not None,
            only_column=data.only_column() if request.action == "train" else None,
            terms=self._terms(self.key.fingerprint(instruction.model) if self.key else None),
        )
        if self.reading.reasons and not welcome.worded:
            raise MIVFLError(f"{option('reasons')} does not apply to {data.kind}.")
        self._check_names(lambda name: cast("TableData", data).has(name))
        if request.masks:
            welcome.public_key = self._agreement(instruction.model, request.seed).public_key()
        if request.blinded is None:
            welcome.plain = data.keys[:, None].view(np.uint8)
        else:
            key = Key(secrets.token_bytes(KEY_BYTES))
            welcome.id_shape = commonest_shape(map(bytes.decode, data.keys))
            welcome.reblinded = _reblind(request.blinded, key)
            welcome.blinded = matching.shuffled(matching.blind(data.keys.tolist(), key))
        return welcome

    def _check_names(self, has: Callable[[str], bool]) -> None:
        """A misspelt name would go unnoticed, as these options do not shape the model."""
        self._texts().check(has)
        if not all(any(map(has, self.reading.names_for(n))) for n in self.reading.changeable):
            raise MIVFLError(f"{option('changeable')} names a column that it does not have.")

    def _terms(self, sketch_key: str | None = None) -> m.Terms:
        return self.policy.terms(sketch_key, changeable=bool(self.reading.changeable))

    def _scoring(self, model: PartyModel) -> Scoring:
        learner = self._learner(model.method)
        changeable = [c for name in self.reading.changeable for c in self.reading.names_for(name)]
        return Scoring(model, learner, self.policy, self._texts(), changeable)

    def _agreement(self, model: str, seed: int) -> KeyAgreement:
        if self.simulated:  # so that a seed repeats a simulation; one machine holds all anyway
            secret = Key(b"simulation").derive(seed, self.name)
        else:
            secret = Key(bytes.fromhex(PartySecret.open(self.state_dir).key))
        return KeyAgreement(self.name, model, secret, self.key)

    def _rules(self) -> int:
        """Return a number that changes with the party's options and policy."""
        return derive(self.options, self.policy.digest())

    def _prepare(
        self, instruction: m.Instruction, request: m.Prepare, state: PartyState
    ) -> m.Reply:
        from mivfl_flwr.party.preparing import Preparation

        data, learner = self._data(instruction), self._learner(request.method)
        learner.admit(self.policy, data.kind)
        agreement = self._agreement(instruction.model, request.seed)
        keyring = agreement.keyring(request.keys) if request.keys else None
        preparation = Preparation(request, data, learner)
        reply = preparation.describe(agreement.blinding)
        if not request.dry:
            learner.start(model := preparation.model(instruction.model, self.name, keyring))
            model.id_column = self.id_column or DEFAULT_ID
            inputs, policy = data.encode(model.encoders, request.ids), self.policy.digest()
            rows = PreparedRows(inputs=inputs, training=request.training, policy=policy)
            learner.announce(model, rows, reply)
            state.start(rows)
            state.after(instruction.step, Snapshot(best=model))
        return reply

    def _explain(
        self, instruction: m.Instruction, request: m.ExplainingRequest, state: PartyState
    ) -> m.Reply:
        """The first step of explaining looks the rows up, and later ones see the same rows."""
        first, ticket = isinstance(request, m.GetOutputs | m.GetPoints), instruction.ticket or ""
        named = derive(instruction.dataset or "", *request.ids)
        saving = getattr(request, "save", False)
        if saving:
            self._finish(instruction, state, tested=named)
        model, checks = self._model(state), {}
        scoring = self._scoring(model)
        # The flagged rows that are asked about again are part of a batch that was admitted.
        tested = named == model.tested and "train" in self.policy.actions
        if not (tested or isinstance(request, m.GetShortfalls | m.GetChanges)):
            self.policy.admit_rows(len(set(request.ids)))
        # A file that changes stops the job. A database does not say when it has.
        lives, rules = is_url(self.sources.get(instruction.dataset)), self._rules()
        if first or (batch := state.shelf.get(ticket)) is None or batch.rules != rules:
            if lives and not first:
                raise MIVFLError("It no longer has the rows that it scored. Run again.")
            if (data := self._data(instruction)).kind != model.kind:
                raise MIVFLError(f"Its model reads {model.kind}, but it now has {data.kind}.")
            if is_part := getattr(request, "is_part", False):
                data.expect_parts()
            inputs = data.encode(scoring.encoders, request.ids)
            if first and not saving:  # training has made its notes
                checks = checks_of(data, model, request.ids, self.policy, drift=not is_part)
            batch = Batch(ids=request.ids, inputs=inputs, rules=rules)
            self._count(state, request.ids)
            more = isinstance(request, m.GetOutputs) or (
                lives and isinstance(request, m.GetPoints) and request.adverse > 0
            )
            state.shelf.put(ticket, batch, on_disk=more)
        try:
            reply = scoring.answer(request, batch.of(request.ids))
        finally:
            if m.ends_explaining(request) and (
                not lives or isinstance(request, m.GetShortfalls | m.GetChanges)
            ):
                state.shelf.remove(ticket)
        self._check_mask(request, reply, state)
        return reply.model_copy(update=checks)

    def _texts(self) -> ReasonTexts:
        """Return the party's wording, which is read again when its file changes."""
        if (key := (modified(self.reading.reasons), id(self.policy))) not in self._wordings:
            self._wordings = {key: ReasonTexts(self.reading, self.policy)}
        return self._wordings[key]

    def _check_mask(self, request: m.Request, reply: m.Reply, state: PartyState) -> None:
        """Let no mask cover two values, as it would if a database changed before a retry."""
        if self.simulated or not isinstance(reply, m.MaskedLogits | m.Points):
            return
        assert isinstance(request, m.ScorecardRound | m.GetPoints)
        if len(reply.masked) and not state.cover(
            request.masking.nonce, derive(digest(reply.masked))
        ):
            raise MIVFLError(
                "It has answered under this nonce before, and one mask must not cover two answers. "
                "Run again, with resume=false if you are training."
            )

    def _count(self, state: PartyState, ids: list[str]) -> None:
        if (cap := self.policy.max_scored) is not None and not state.count(ids, cap):
            refuse(f"more than {cap:,} rows to be scored by one model", "max-scored")

    def _finish(self, instruction: m.Instruction, state: PartyState, *, tested: int) -> None:
        """Turn the last snapshot into the finished model, unless that has been done."""
        if not state.finished:
            snapshot = state.before(instruction.step)
            self._learner(snapshot.best.method).finish(instruction.notices, snapshot)
            snapshot.best.tested = tested
            state.finish(snapshot.best)
        state.tidy()


def _reblind(points: matching.Points, key: Key) -> matching.Points:
    try:
        return matching.reblind(points, key)
    except ValueError as error:
        raise MIVFLError(f"The blinded items that it got cannot be used: {error}.") from None


def _release_memory() -> None:
    """Arrow keeps what it has freed, though the next to need memory is NumPy or another party."""
    import pyarrow as pa

    pa.default_memory_pool().release_unused()
