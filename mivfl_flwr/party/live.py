"""A party that scores live: it keeps its models warm, and holds many requests open at once."""

import logging
import threading
import time
from collections import OrderedDict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.io.sources import version_of
from mivfl_flwr.party.batches import Batch
from mivfl_flwr.party.data.changes import FEWEST_CHECKED
from mivfl_flwr.party.data.live import MOST_MODELS, GivenRows, LiveTable
from mivfl_flwr.party.disclosure import log_at
from mivfl_flwr.party.drift import checks_of
from mivfl_flwr.party.model import PartyModel
from mivfl_flwr.party.party import Party
from mivfl_flwr.party.policy import Policy, refuse
from mivfl_flwr.party.responder import Responder
from mivfl_flwr.party.scoring import Scoring
from mivfl_flwr.party.state import PartyState
from mivfl_flwr.protocol import messages as m
from mivfl_flwr.records import Packet

logger = logging.getLogger(__name__)

MOST_IDS = 1000  # in one request
# No message says that a request is over, so the oldest are forgotten.
MOST_OPEN, OPEN_SECONDS = 512, 120


@dataclass(frozen=True)
class WarmModel:
    state: PartyState
    scoring: Scoring
    terms: m.Terms

    @property
    def model(self) -> PartyModel:
        return self.scoring.model


@dataclass
class OpenRequest:
    """One caller's request, all of whose steps see one copy of its rows."""

    warm: WarmModel
    batch: Batch  # of the rows that the party holds
    checks: dict[str, Any]  # to go into the reply that scores them
    opened: float = field(default_factory=time.monotonic)
    scored: bool = False


@dataclass
class LiveParty(Party):
    """It takes the steps of explaining and no others, one at a time."""

    policy_file: Path | None = None  # which is read again when it changes
    given: GivenRows = field(default=(), init=False)  # cells that came with the present step
    _policy_version: object = field(default=None, init=False)
    _warm: dict[str, WarmModel] = field(default_factory=dict, init=False)
    _open: OrderedDict[str, OpenRequest] = field(default_factory=OrderedDict, init=False)

    @cached_property
    def table(self) -> LiveTable:
        if self.id_column is None:
            raise MIVFLError("Live scoring finds rows by ID, and it has no ID column.")
        return LiveTable(self.sources[None], self.id_column, self.reading, self.policy)

    def handle(self, instruction: m.Instruction) -> m.Reply:
        request, ticket = instruction.request, instruction.ticket
        if instruction.party != self.name:
            return m.Declined()
        self._follow_policy()
        self.policy.admit(request, by_position=False, keyed=bool(self.key))
        match request:
            case m.Hello(action="serve") if ticket:
                ids = self._look_up(ticket, instruction, request.ids).batch.ids
                return m.Welcome(rows=len(ids), ids=ids, terms=self._terms(), worded=True)
            case m.GetPoints() if ticket:
                return self._points(request, self._look_up(ticket, instruction, request.ids))
            case _ if not ticket or not isinstance(request, m.ExplainingRequest):
                raise MIVFLError("It only scores live here. All else goes through its node.")
            case _ if ticket not in self._open:
                raise MIVFLError("It has been restarted, or has forgotten the request. Ask again.")
            case _:
                return self._score(request, self._open[ticket], request.ids)

    def modified(self, dataset: str | None) -> None:
        """A request keeps its rows, so a file that is replaced meanwhile does not concern it."""

    def warm_up(self) -> None:
        """Read the columns of the newest model, so that its first caller need not wait for that."""
        names = (folder.name for folder in self.state_dir.iterdir())
        saved = {name: PartyState(self.state_dir, name, self.name).saved_at() for name in names}
        if finished := [(date, name) for name, date in saved.items() if date]:
            with suppress(MIVFLError):  # the coordinator may want another, and hears if not
                self.table.prepare(self._warmed(max(finished)[1]).scoring.encoders)

    def _follow_policy(self) -> None:
        if not self.policy_file or self._policy_version == (now := version_of(self.policy_file)):
            return
        try:
            policy = Policy.read(self.policy_file)
        except MIVFLError as error:  # which may quote what the policy is there to hide
            logger.error("%s", error)
            raise MIVFLError("Its policy file cannot be used; its own log says why.") from None
        self._policy_version = now
        if policy != self.policy:
            self.policy, self._warm = policy, {}
            vars(self).pop("table", None)

    def _warmed(self, name: str) -> WarmModel:
        """Return a model, for as long as its file is there."""
        warm = self._warm.pop(name, None)
        texts = self._texts()
        if warm is None or not warm.state.is_current():
            state = PartyState(self.state_dir, name, self.name)
            model = self._model(state)
            if model.kind != "a table":
                raise MIVFLError(f"Live scoring is for tables, and its model reads {model.kind}.")
            warm = WarmModel(state, self._scoring(model), self._terms())
        if warm.scoring.texts is not texts:
            warm = replace(warm, scoring=replace(warm.scoring, texts=texts))
        self._warm = dict([*self._warm.items(), (name, warm)][-MOST_MODELS:])
        return warm

    def _look_up(self, ticket: str, instruction: m.Instruction, ids: list[str]) -> OpenRequest:
        if len(ids) > MOST_IDS:
            raise MIVFLError(f"It takes at most {MOST_IDS:,} IDs in a request.")
        self.policy.admit_rows(0, "serve")
        warm = self._warmed(instruction.model)
        rows = self.table.find(ids, self.given, instruction.dates())
        held, columns = sorted(rows.tables), warm.model.columns
        batch = Batch(ids=held, inputs=rows.encode(warm.scoring.encoders, held))
        flaws = [m.Flaw(id=held[i], feature=c, kind=k) for i, c, k in rows.flaws(columns, held)]
        checks = [
            checks_of(table, warm.model, [held[i] for i in at], self.policy)
            for table, at in rows.by_table(held)
            if flaws or len(at) >= FEWEST_CHECKED
        ]
        notes = [note for found in checks for note in found["notes"]]
        opened = OpenRequest(warm, batch, {"notes": notes, "flaws": flaws})
        if ids:
            self._forget_oldest()
            self._open[ticket] = opened
        else:  # the coordinator only asks whether all is well
            self._probe(opened.warm)
        return opened

    def _probe(self, warm: WarmModel) -> None:
        """Read the model's columns, and write to its records if a request would."""
        self.table.prepare(warm.scoring.encoders)
        if (warm.model.keyring and not self.simulated) or self.policy.max_scored is not None:
            warm.state.check_records()

    def _points(self, request: m.GetPoints, opened: OpenRequest) -> m.Points:
        """Score whichever of the IDs it holds, in the exchange that names them."""
        marks = [*map(set(opened.batch.ids).__contains__, request.ids)]
        held, model, masking = np.array(marks, bool), opened.warm.model, request.masking
        masking.rows, masking.places = len(held), None if all(marks) else np.flatnonzero(held)
        reply = self._score(request, opened, [*compress(request.ids, marks)])
        assert isinstance(reply, m.Points)
        if not (model.partial or all(marks)):
            # A sum without this party would give the others' points away.
            spoiler = model.keys.own_key.derive("lacked", masking.nonce)
            reply.masked[~held] += spoiler.uniform(*reply.masked.shape)[~held]
        self._check_mask(request, reply, opened.warm.state)
        reply.held, reply.terms = held, opened.warm.terms
        return reply

    def _score(self, request: m.ExplainingRequest, opened: OpenRequest, ids: list[str]) -> m.Reply:
        first = isinstance(request, m.GetOutputs | m.GetPoints)
        if first == opened.scored or getattr(request, "save", False):
            raise MIVFLError("It scores the rows of a request once, and then gives reasons.")
        if first:
            self.policy.admit_rows(len(set(ids)), "serve")
            opened.batch.inputs, opened.batch.ids = opened.batch.of(ids), ids
            self._count(opened.warm.state, ids)
            opened.scored = True
        reply = opened.warm.scoring.answer(request, opened.batch.of(ids))
        return reply.model_copy(update=opened.checks) if first else reply

    def _forget_oldest(self) -> None:
        while self._open and (
            len(self._open) >= MOST_OPEN
            or next(iter(self._open.values())).opened < time.monotonic() - OPEN_SECONDS
        ):
            self._open.popitem(last=False)


class LiveClient(Responder):
    """The same party as a `Responder`, with its policy and log, for threads that score live."""

    _party: LiveParty

    def __init__(self, client: Responder, policy_file: Path | None = None) -> None:
        party = client._party
        same = {f.name: getattr(party, f.name) for f in fields(party) if f.init}
        self._party = LiveParty(**same, policy_file=policy_file)
        self._turn = threading.Lock()
        self.name = party.name

    def check(self) -> None:
        """Read the table, and raise any error that would stop every request."""
        party, policy = self._party, self._party.policy
        if "serve" not in policy.actions:
            refuse("to serve. List `serve` there", "actions")
        if not party.state_dir.is_dir():
            raise MIVFLError(
                f"There is no folder {party.state_dir}. Use the one that it trained with."
            )
        if policy.log:
            log_at(policy.log).check()
        party.table.prepare([])
        party._check_names(party.table.has)
        party.warm_up()
        try:
            policy.admit_rows(1, "serve")
        except MIVFLError as error:
            logger.warning("Party %r: %s For single IDs, set min-scored = 1.", self.name, error)

    def is_ready(self) -> bool:
        """Whether a step would wait for no other step, no database and no reading of its table."""
        if not self._turn.acquire(blocking=False):
            return False
        try:
            party = self._party
            follows = not party.policy_file or party._policy_version == version_of(
                party.policy_file
            )
            return follows and party.table.is_in_memory()
        finally:
            self._turn.release()

    def probe(self) -> None:
        """Raise any error that would stop a request for the model that was last asked for."""
        with self._turn:
            (party := self._party)._follow_policy()
            party.policy.admit_rows(0, "serve")
            if party.policy.log:
                log_at(party.policy.log).check()
            party.table.prepare([])
            for name in [*party._warm][-1:]:
                party._probe(party._warmed(name))

    def step(self, packet: Packet, config: Mapping[str, Any], given: GivenRows = ()) -> Packet:
        """Answer one instruction. `given` rows come before those of the party's table."""
        with self._turn:
            self._party.given = given
            try:
                return self.fit(packet, config)[0]
            finally:
                self._party.given = ()
