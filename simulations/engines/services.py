"""`mivfl serve` and a `mivfl serve-party` for each party, on loopback with mutual TLS."""

import json
import secrets
import subprocess
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

from mivfl_flwr.io.storage import write_atomically
from simulations.engines.certificates import write_certificates
from simulations.engines.offline import offline_environment
from simulations.engines.processes import free_port, started, wait_for

COORDINATOR = "the-coordinator"


class Services(ExitStack):
    """Leaving the `with` block stops every process. `home` gets the keys, `logs` the logs."""

    def __init__(
        self, run: Path, nodes: Mapping[str, Mapping[str, str]], home: Path, logs: Path
    ) -> None:
        """`nodes` holds each party's node config."""
        super().__init__()
        self._run, self._nodes, self._home, self._logs = run, nodes, home, logs
        self.ports = {name: free_port() for name in (*nodes, COORDINATOR)}
        self.processes: dict[str, subprocess.Popen[str]] = {}
        self.authority, self.token = home / "ca.crt", secrets.token_hex(32)
        write_certificates(home, self.ports)
        write_atomically(home / "token", self.token.encode())

    def url(self, name: str = COORDINATOR) -> str:
        return f"https://127.0.0.1:{self.ports[name]}"

    def start(self, *names: str) -> None:
        """Start these services, or all, and wait until they listen."""
        logs = {name: self._logs / f"serve-{name}.log" for name in names or self.ports}
        for name, log in logs.items():
            output = self.enter_context(log.open("a")).fileno()
            process = started(self._command(name), offline_environment(self._home), output)
            self.processes[name] = self.enter_context(process)
        for name, log in logs.items():
            wait_for(self.processes[name], self.ports[name], log)

    def _command(self, name: str) -> list[str]:
        home = self._home
        own = [
            f"--port={self.ports[name]}",
            f"--cert={home / name}.pem",
            f"--key={home / name}.key",
        ]
        if name == COORDINATOR:
            return [
                *("mivfl", "serve", str(self._run), *own, f"--token-file={home / 'token'}"),
                *(f"--party={party}={self.url(party)}" for party in self._nodes),
                f"--party-ca={self.authority}",
            ]
        pairs = (f"{key}={json.dumps(value)}" for key, value in self._nodes[name].items())
        return [
            *("mivfl", "serve-party", "--node-config", " ".join(pairs), *own),
            f"--coordinator-cert={home / COORDINATOR}.pem",
        ]
