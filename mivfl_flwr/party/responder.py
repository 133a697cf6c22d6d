"""A party from outside: it takes a packed instruction, and gives a packed answer."""

import logging
import os
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mivfl_flwr.config.files import FileOptions
from mivfl_flwr.config.reading import Reading
from mivfl_flwr.config.settings import DEFAULT_ID, check_party_names
from mivfl_flwr.errors import MIVFLError, PartyError
from mivfl_flwr.io import folders
from mivfl_flwr.io.sources import Source
from mivfl_flwr.own_parts import Body
from mivfl_flwr.party import disclosure
from mivfl_flwr.party.imported import ImportedNetwork
from mivfl_flwr.party.keys import SharedKey
from mivfl_flwr.party.party import Party
from mivfl_flwr.party.policy import SIMULATED, Policy
from mivfl_flwr.protocol import messages as m
from mivfl_flwr.protocol.messages import CONFIG, PARTY_KEY, PROTOCOL_KEY
from mivfl_flwr.records import Packet

logger = logging.getLogger(__name__)


class Responder:
    """All of `PartyClient` but Flower, which the local engine and the services need not import."""

    def __init__(
        self,
        party: str | int,
        data: Source | Callable[[], Source],
        state_dir: str | Path,
        *,
        id_column: str | None = DEFAULT_ID,
        reading: Reading | None = None,
        datasets: Mapping[str, Source | Callable[[], Source]] | None = None,
        network: Body | str | None = None,
        device: str | None = None,
        policy: Policy | str | Path | None = None,
        sketch_key: str | Path | None = None,
    ) -> None:
        (name,) = check_party_names([party])
        sources: dict[str | None, Source] = {
            dataset: LazyTable(source) if callable(source) else source
            for dataset, source in [(None, data), *(datasets or {}).items()]
        }
        self._party = Party(
            name,
            sources,
            Path(state_dir),
            id_column,
            reading or Reading(),
            ImportedNetwork(network) if isinstance(network, str) else network,
            device,
            *_safeguards(name, policy, sketch_key),
        )

    def check(self) -> None:
        """Read the data, and raise any error that would stop a run. Nothing is sent.

        A fault in a further data set, which may be yet to come, is only logged.
        """
        from mivfl_flwr.party.data.opening import open_data  # it imports pandas

        party, policy = self._party, self._party.policy
        if "train" in policy.actions:
            folders.check_writable(party.state_dir)
        if policy.log:
            disclosure.log_at(policy.log).check()
        for name, source in party.sources.items():
            try:
                rows = len(open_data(source, party.id_column, party.reading, policy))
            except MIVFLError as error:
                if name is None:
                    raise
                logger.warning("Data set %r cannot be used yet: %s", name, error)
            else:
                logger.info("Party %r has %d rows in %s.", party.name, rows, name or "its data")

    def get_properties(self, config: Mapping[str, Any]) -> dict[str, Any]:
        """Say which party this is, and which version of the protocol it speaks."""
        return {**CONFIG, PARTY_KEY: self._party.name}

    def fit(
        self, parameters: Packet, config: Mapping[str, Any]
    ) -> tuple[Packet, int, dict[str, Any]]:
        """Answer one instruction from the server. Failures are answers too.

        The arrays are a packed `Instruction` and a packed `Answer`, not model weights.
        """
        packet = self._answer(parameters, config).pack()
        if log := self._party.policy.log:
            try:
                disclosure.record(log, packet)
            except MIVFLError as error:
                packet = m.Answer(party=self._party.name, step=-1, reply=failure_of(error)).pack()
        return packet, 0, self.get_properties(config)

    def _answer(self, parameters: Packet, config: Mapping[str, Any]) -> m.Answer:
        party, step, modified, options = self._party, -1, None, 0
        asked, start = "A request", time.monotonic()
        try:
            instruction = _read(parameters, config)
            asked = (
                f"Model {instruction.model}, step {instruction.step}: {instruction.request.kind}"
            )
            step, reply = instruction.step, party.handle(instruction)
            if not isinstance(reply, m.Declined):
                modified, options = party.modified(instruction.dataset), party.options
        except OSError as error:
            logger.error("A step of MI-VFL failed", exc_info=error)
            reason = os.strerror(error.errno) if error.errno else type(error).__name__
            reply = m.Failure(cause=f"Cannot use {party.state_dir}: {reason}.")
        except Exception as error:
            reply = failure_of(error)
        said = f"failure ({reply.cause})" if isinstance(reply, m.Failure) else reply.kind
        logger.info("%s, answered in %.1f s with %s", asked, time.monotonic() - start, said)
        if isinstance(reply, m.Failure):
            reply.cause = party.policy.disguise(reply.cause)
        for note in getattr(reply, "notes", ()):
            note.text = party.policy.disguise(note.text)
            note.column = note.column and party.policy.alias(note.column)
        return m.Answer(
            party=party.name, step=step, modified=modified, options=options, reply=reply
        )


@dataclass(frozen=True)
class LazyTable:
    """A table that the user's function loads when it is needed."""

    load: Callable[[], Source]

    def to_pandas(self) -> Any:
        import pandas as pd

        from mivfl_flwr.io.partitions import to_frame

        try:
            table = to_frame(self.load())
        except Exception as error:
            logger.error("Loading the table failed", exc_info=error)
            raise MIVFLError(
                f"Loading its table raised {type(error).__name__}; its own log has the details."
            ) from None
        if not isinstance(table, pd.DataFrame | pd.Series):
            raise MIVFLError(f"Its function must return a table, not a {type(table).__name__}.")
        return table


def simulated_party(
    name: str,
    data: Source,
    run: Path,
    options: FileOptions,
    network: Body | str | None = None,
    policy: Policy = SIMULATED,
) -> Responder:
    """Return a party whose state lies in a run's folder, and whose options the run gives.

    `policy` holds unless they name one.
    """
    client = Responder(
        name,
        data,
        folders.party_folder(run, name),
        id_column=options.id,
        reading=options.reading,
        network=network or options.network,
        policy=options.policy or policy,
    )
    client._party.simulated = True
    return client


def failure_of(error: Exception) -> m.Failure:
    """Pass on our own messages. Another's may quote a cell, and stays in the party's log."""
    if isinstance(error, MIVFLError):
        return m.Failure(cause=str(error))
    logger.error("A step of MI-VFL failed", exc_info=error)
    return m.Failure(cause=f"{type(error).__name__}; the party's own log has the details.")


def _safeguards(
    party: str, policy: Policy | str | Path | None, sketch_key: str | Path | None
) -> tuple[Policy, SharedKey | None]:
    try:
        key = None if sketch_key is None else SharedKey.read(Path(sketch_key))
    except MIVFLError as error:
        raise PartyError(party, str(error)) from None
    try:
        read = Policy.read(Path(policy)) if isinstance(policy, str | Path) else policy
    except MIVFLError as error:  # which may quote what the policy is there to hide
        logger.error("%s", error)
        raise PartyError(party, "Its policy file cannot be used; its own log says why.") from None
    return read or Policy(), key


def _read(packet: Packet, config: Mapping[str, Any]) -> m.Instruction:
    if config.get(PROTOCOL_KEY) != m.PROTOCOL:
        raise MIVFLError(
            f"It speaks version {m.PROTOCOL} of the protocol and the server does not. "
            "Install the same release of mivfl-flwr on both sides."
        )
    try:
        return m.Instruction.unpack(packet)
    except ValueError as error:
        raise MIVFLError(f"It received a malformed instruction ({error}).") from None
