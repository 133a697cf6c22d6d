"""A finished run with its messages, and all that the auditor knows and the attackers do not."""

import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mivfl_flwr.config.files import FileOptions
from mivfl_flwr.io import folders
from mivfl_flwr.io.sources import Source
from mivfl_flwr.local import direct
from mivfl_flwr.party.data.base import PartyData
from mivfl_flwr.party.data.opening import open_data
from mivfl_flwr.party.model import PartyModel
from mivfl_flwr.party.policy import SIMULATED, Policy
from mivfl_flwr.party.responder import simulated_party
from mivfl_flwr.party.state import PartyState
from mivfl_flwr.protocol import messages as m
from mivfl_flwr.records import Packet
from mivfl_flwr.seeds import generator
from mivfl_flwr.server.jobs.explaining import Explaining
from mivfl_flwr.server.jobs.job import Exchange
from mivfl_flwr.server.labels.labels import Labels
from mivfl_flwr.server.rows import HeldRows
from mivfl_flwr.server.state import State
from simulations.audit.inference import Matrix

MOST_ROWS = 12_000  # that are attacked

R = TypeVar("R")
Files = Mapping[str, tuple[Source, FileOptions]]


@dataclass
class Recorder:
    """An exchange that keeps each party's requests and replies, step by step."""

    exchange: Exchange
    steps: list[dict[str, tuple[Any, Any]]] = field(default_factory=list)

    def __call__(self, packets: dict[str, Packet]) -> Mapping[str, Packet]:
        answers = self.exchange(packets)
        self.steps.append(
            {
                party: (m.Instruction.unpack(packet).request, m.Answer.unpack(answers[party]).reply)
                for party, packet in packets.items()
            }
        )
        return answers

    def of(self, party: str, kind: type[R]) -> Iterator[tuple[R, Any]]:
        """Yield a party's requests of one kind, each with its reply."""
        return (step[party] for step in self.steps if isinstance(step[party][0], kind))

    def prepare(self, party: str) -> tuple[m.Prepare, m.Prepared]:
        return next(self.of(party, m.Prepare))


def policy_of(options: FileOptions) -> Policy:
    """A party without a policy lets as little leave as a real one, but takes part in any run."""
    usual = SIMULATED.model_copy(update={"drift": Policy().drift})
    return Policy.read(options.policy) if options.policy else usual


@dataclass
class Recording:
    """The attacked rows are a sample of the training rows, which are explained as well."""

    files: Files
    labels: Labels
    run: Path
    state: State
    tap: Recorder

    @cached_property
    def rows(self) -> NDArray[np.int64]:
        """Their places among the prepared rows, in a random order."""
        taught = np.flatnonzero(self.state.training.is_train)
        return generator("audit").permutation(taught)[:MOST_ROWS]

    @cached_property
    def sample(self) -> HeldRows:
        ids = [self.state.training.ids[row] for row in self.rows]
        return HeldRows(ids=ids, held=self.state.training.among(self.rows).held)

    @cached_property
    def everyone(self) -> HeldRows:
        """The prepared rows, and then the test rows, which another split would train on."""
        training, tested = self.state.training, self.state.explained
        held = {p: np.append(own, tested.held[p]) for p, own in training.held.items()}
        return HeldRows(ids=[*training.ids, *tested.ids], held=held)

    @cached_property
    def models(self) -> dict[str, PartyModel]:
        model = self.state.model
        return {
            party: PartyState(folders.party_folder(self.run, party), model.id, party).model()
            for party in model.parties
        }

    @cached_property
    def tables(self) -> dict[str, PartyData[Any]]:
        """With the columns that a party drops or its policy withholds."""
        tables = {}
        for party, (source, own) in self.files.items():
            data = open_data(source, own.id, own.reading.model_copy(update={"drop": ()}))
            if party in self.state.model.dated:
                dates = self.labels.extras.dates.by_id
                data = data.before({id_: dates[id_] for id_ in self.everyone.ids_at(party)})
            tables[party] = data
        return tables

    @cached_property
    def explained(self) -> tuple[State, Recorder, NDArray[np.int64]]:
        """The job that explains them, its messages, and their places among its rows."""
        dates, clients = self.labels.extras.dates, {}
        job = Explaining(self.state.model, self.sample.ids, None, dates=dates)
        any_rows = {"actions": ("explain",), "plain_ids": True, "log": None}
        any_rows |= {"min_scored": 0, "max_scored": None}
        with tempfile.TemporaryDirectory(prefix="mivfl-") as copy:
            shutil.copytree(self.run / "model", Path(copy, "model"))
            for party, (source, own) in self.files.items():
                policy = policy_of(own).model_copy(update=any_rows)
                own = own.model_copy(update={"policy": None})
                clients[party] = simulated_party(party, source, Path(copy), own, policy=policy)
            job.run(tap := Recorder(direct(clients)))
        places = pd.Index(job.state.explained.ids).get_indexer(pd.Index(self.sample.ids))
        return job.state, tap, places

    def targets(self, ids: Sequence[str]) -> Matrix:
        return self.state.model.target.encode(self.labels.of(ids)).astype(float)

    def inputs(self, party: str, rows: HeldRows) -> NDArray[Any]:
        inputs = self.tables[party].encode(self.models[party].encoders, rows.ids_at(party))
        return rows.spread(party, inputs, -1)
