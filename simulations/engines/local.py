"""The local engine: the same job and clients, called directly in this process."""

from collections.abc import Callable, Mapping
from pathlib import Path

from mivfl_flwr import PartyClient, folders
from mivfl_flwr.config import RunConfig
from mivfl_flwr.party.app import simulated_party
from mivfl_flwr.records import Packet
from mivfl_flwr.transport import CONFIG
from strategies.job import Exchange, Job, Progress


def direct(clients: Mapping[str, PartyClient]) -> Exchange:
    """Reach parties by calling them. Copies stand in for the wire, so no memory is shared."""

    def exchange(packets: dict[str, Packet]) -> dict[str, Packet]:
        return {
            party: _copy(clients[party].fit(_copy(packet), CONFIG)[0])
            for party, packet in packets.items()
        }

    return exchange


def client(config: RunConfig, party: str, state_dir: Path) -> PartyClient:
    """Return one of the simulated parties in `config`."""
    return simulated_party(config, party, config.data[config.parties.index(party)], state_dir)


def run(
    job: Job, config: RunConfig, folder: Path, report: Callable[[Progress], None] | None
) -> None:
    """Run a job with the parties in `config`, and write its output to `folder`."""
    home = config.saved_run or folder
    clients = {
        party: client(config, party, folders.party_folder(home, party)) for party in config.parties
    }
    job.run(direct(clients), report)
    job.write(folder)


def _copy(packet: Packet) -> Packet:
    return [array.copy() for array in packet]
