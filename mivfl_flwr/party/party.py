"""One party: it turns an instruction into a reply, with all its state on its own disk.

A deployed party pays for its imports with every message, so torch and pandas are
imported only by the steps that use them.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mivfl_flwr.config.reading import Reading
from mivfl_flwr.crypto.keys import Key, digest
from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.io.sources import Source, modified
from mivfl_flwr.io.tables.ids import commonest_shape
from mivfl_flwr.methods import learner_class
from mivfl_flwr.party.keyring import KeyAgreement, PartySecret, check_nonce, new_nonce
from mivfl_flwr.party.keys import SharedKey
from mivfl_flwr.party.learners.learner import Learner
from mivfl_flwr.party.model import PartyModel
from mivfl_flwr.party.policy import Policy, refuse
from mivfl_flwr.party.state import EncodedRows, PartyState, PreparedRows, Snapshot
from mivfl_flwr.protocol import messages as m
from mivfl_flwr.protocol import psi
from mivfl_flwr.seeds import derive

if TYPE_CHECKING:
    from mivfl_flwr.models.networks import Body
    from mivfl_flwr.party.data.base import PartyData
    from mivfl_flwr.party.data.wording import ReasonTexts


FEWEST_CHECKED = 50  # rows, below which a summary of a column would describe single people
LONG_TABLE = 500_000  # rows, from which a party waits for the others without its table in memory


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
    simulated: bool = False
    on_node: bool = False  # a SuperNode with data of its own
    # What a process that outlives a message need not read again.
    _states: dict[str, PartyState] = field(default_factory=dict, init=False)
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
                welcome = self._welcome(instruction, request, state)
                if request.action == "train" and welcome.rows >= LONG_TABLE:
                    self._close_file(instruction)
                return welcome
            case _ if isinstance(request, m.ExplainingRequest):
                return self._explain(instruction, request, state)
            case _ if state.finished:
                raise MIVFLError(f"Model {instruction.model} is finished and cannot be changed.")
            case m.ShareKey():
                agreement = self._agreement(instruction.model, request.seed)
                return m.WrappedKeys(wrapped=agreement.wrapped(request.keys))
            case m.Prepare():
                reply = self._prepare(instruction, request, state)
                self._close_file(instruction)
                return reply
            case _ if state.rows().policy != self.policy.digest():
                raise MIVFLError("Its policy has changed during training. Start afresh.")
            case _:
                snapshot = state.before(instruction.step)
                reply = self._learner(snapshot.best.method).train(
                    instruction, snapshot, state.rows()
                )
                self._check_mask(instruction, reply, state)
                state.after(instruction.step, snapshot)
                return reply

    def modified(self, dataset: str | None) -> str | None:
        """Return the date of a data set's file."""
        return modified(self.sources.get(dataset))

    def options(self) -> int:
        """Return a digest of how the party reads its tables."""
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
        if (key := (name, self.modified(name), self.policy.digest())) not in self._tables:
            data = open_data(self.sources[name], self.id_column, self.reading, self.policy)
            self._tables = {key: data}
        return self._tables[key]

    def _close_file(self, instruction: m.Instruction) -> None:
        """Free a table that came from a file. Reading it again costs only time."""
        import pyarrow as pa

        if self.modified(instruction.dataset):
            self._tables = {}
            pa.default_memory_pool().release_unused()

    def _model(self, state: PartyState) -> PartyModel:
        model = state.model()
        if model.own_network != (self.network is not None):
            had = "with" if model.own_network else "without"
            raise MIVFLError(f"Its model was trained {had} a `network` of its own. Use the same.")
        self.policy.admit_model(model)
        return model

    def _welcome(
        self, instruction: m.Instruction, request: m.Hello, state: PartyState
    ) -> m.Welcome:
        model = self._model(state) if request.action == "explain" else None
        data = self._data(instruction)
        ids = data.ids()
        welcome = m.Welcome(
            rows=len(ids),
            id_shape=commonest_shape(ids),
            format=data.format,
            notes=data.table_notes,
            by_position=self.id_column is None,
            only_column=data.only_column() if request.action == "train" else None,
            terms=self.policy.terms(self.key.fingerprint(instruction.model) if self.key else None),
        )
        if self.reading.reasons:
            welcome.worded = bool(_reason_texts(data))
        if request.masks and model:
            welcome.nonce = new_nonce(model.keys.own_key, self._source(instruction.dataset))
        elif request.masks:
            agreement = self._agreement(instruction.model, request.seed)
            welcome.public_key = agreement.public_key()
            welcome.nonce = new_nonce(agreement.own, self._source(instruction.dataset))
        if request.blinded is None:
            welcome.ids = ids
        else:
            welcome.reblinded, welcome.blinded = psi.answer(request.blinded, ids)
        return welcome

    def _agreement(self, model: str, seed: int) -> KeyAgreement:
        if self.simulated:  # so that a seed repeats a simulation; one machine holds all anyway
            secret = Key(b"simulation").derive(seed, self.name)
        else:
            secret = Key(bytes.fromhex(PartySecret.open(self.state_dir).key))
        return KeyAgreement(self.name, model, seed, secret, self.key)

    def _source(self, dataset: str | None) -> int:
        """Return a number that changes with the party's file, options and policy."""
        return derive(
            dataset or "", self.modified(dataset) or "", self.options(), self.policy.digest()
        )

    def _prepare(
        self, instruction: m.Instruction, request: m.Prepare, state: PartyState
    ) -> m.Reply:
        from mivfl_flwr.party.preparing import Preparation

        data, learner, keyring = self._data(instruction), self._learner(request.method), None
        learner.admit(self.policy, data.kind)
        if request.keys:
            keyring = self._agreement(instruction.model, request.seed).keyring(
                request.keys, request.wrapped
            )
        preparation = Preparation(request, data, learner, keyring)
        reply = preparation.describe()
        if not request.dry:
            learner.start(model := preparation.model(instruction.model, self.name))
            inputs, policy = data.encode(model.encoders, request.ids), self.policy.digest()
            if keyring:
                reply.digest = keyring.own_key.derive("rows", digest(inputs)).secret.hex()
            state.start(PreparedRows(inputs=inputs, training=request.training, policy=policy))
            state.after(instruction.step, Snapshot(best=model))
        return reply

    def _explain(
        self, instruction: m.Instruction, request: m.ExplainingRequest, state: PartyState
    ) -> m.Reply:
        """The first step of explaining encodes the rows, and the last throws them away."""
        first, checks = isinstance(request, m.GetOutputs), {}
        saving = isinstance(request, m.GetOutputs) and request.save
        named = derive(instruction.dataset or "", *request.ids)
        if saving:
            self._finish(instruction, state, tested=named)
        model, date = self._model(state), self.modified(instruction.dataset)
        if named != model.tested or "train" not in self.policy.actions:
            self.policy.admit_rows(len(set(request.ids)))
        key = derive(named, source := self._source(instruction.dataset))
        if isinstance(request, m.GetOutputs) and request.masking:
            check_nonce(model.keys.own_key, source, request.masking.nonces.get(self.name, ""))
        if isinstance(request, m.GetWording):
            if not len(request.cited):
                return m.Wording(codes=[], texts=[])
            return _reason_texts(self._data(instruction)).word(request, model.columns)
        if first or (rows := state.recall(key)) is None:
            if (data := self._data(instruction)).kind != model.kind:
                raise MIVFLError(f"Its model reads {model.kind}, but it now has {data.kind}.")
            if first and not saving:  # training has made its notes
                checks = checks_of(data, model, request.ids)
            rows = EncodedRows(inputs=data.encode(model.encoders, request.ids))
            self._count(state, request.ids)
            del data
        if first and date:
            state.remember(key, rows)
            self._close_file(instruction)
        try:
            reply = self._learner(model.method).explain(request, model, rows.inputs)
        finally:
            if m.ends_explaining(request):
                state.forget(key)
        self._check_mask(instruction, reply, state)
        return reply.model_copy(update=checks)

    def _check_mask(self, instruction: m.Instruction, reply: m.Reply, state: PartyState) -> None:
        """Let no mask cover two values, as it would if a database changed before a retry."""
        masking = getattr(instruction.request, "masking", None)
        if self.simulated or masking is None or not isinstance(reply, m.MaskedLogits):
            return
        training = isinstance(instruction.request, m.ScorecardRound)
        use = (instruction.step, masking.binding) if training else (masking.nonces[self.name],)
        if not state.cover(derive(*use), derive(digest(reply.masked)), training=training):
            raise MIVFLError(
                "It was asked to repeat a step, but its rows or the request have changed, and one "
                "mask must not cover two answers. Run again, with resume=false if you are training."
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


def _reason_texts(data: "PartyData[Any]") -> "ReasonTexts":
    from mivfl_flwr.party.data.wording import ReasonTexts

    return ReasonTexts(data)


def checks_of(data: "PartyData[Any]", model: PartyModel, ids: list[str]) -> dict[str, Any]:
    """Return a reply's notes and drift. Cells that cannot be read are an error in any batch."""
    notes = data.notes(model.encoders, ids)
    if len(set(ids)) < FEWEST_CHECKED:
        return {"notes": [] if data.kind == "a table" else notes}
    return {"notes": notes, "drift": data.drift(model.encoders, ids)}
