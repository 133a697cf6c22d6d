"""The local engine: a job and its parties, called directly in this process."""

from collections.abc import Mapping
from pathlib import Path

from mivfl_flwr.config.run import RunConfig
from mivfl_flwr.party.client import PartyClient, simulated_party
from mivfl_flwr.progress import OnProgress
from mivfl_flwr.protocol.transport import CONFIG
from mivfl_flwr.records import Packet
from mivfl_flwr.server.job import Exchange, Job


def direct(clients: Mapping[str, PartyClient]) -> Exchange:
    """Reach parties by calling them. Copies stand in for the wire, so no memory is shared."""

    def exchange(packets: dict[str, Packet]) -> dict[str, Packet]:
        return {
            party: _copy(clients[party].fit(_copy(packet), CONFIG)[0])
            for party, packet in packets.items()
        }

    return exchange


def run(job: Job, config: RunConfig, folder: Path, report: OnProgress | None) -> None:
    """Run a job with the parties in `config`, and write its output to `folder`."""
    home, files = config.saved_run or folder, zip(config.parties, config.data, strict=True)
    job.run(
        direct({p: simulated_party(p, file, home, config.file(p)) for p, file in files}), report
    )
    job.write(folder)


def _copy(packet: Packet) -> Packet:
    return [array.copy() for array in packet]
