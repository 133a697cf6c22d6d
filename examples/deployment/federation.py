"""A SuperLink and its SuperNodes on loopback, with TLS and node authentication."""

import json
import subprocess
from contextlib import ExitStack
from pathlib import Path

import tomli_w
from credentials import write_node_key

from mivfl_flwr.progress import OnProgress
from simulations.engines.certificates import write_certificates
from simulations.engines.flower import flwr_run, write_connection
from simulations.engines.offline import offline_environment
from simulations.engines.processes import free_port, started, wait_for
from simulations.scaffold import init

LINK = "superlink"


class Federation(ExitStack):
    """Leaving the `with` block stops every process. `home` holds the keys, `logs` the logs.

    Parties run `mivfl node`, or `flower-supernode` if `plain`. The flags are the same.
    """

    def __init__(self, home: Path, logs: Path, *, plain: bool = False) -> None:
        super().__init__()
        self.plain = plain
        self.home, self.logs = home, logs
        self.port, self.control_port = free_port(), free_port()  # the parties', and our own
        self.environment = offline_environment(home)
        self.processes: dict[str, subprocess.Popen[str]] = {}
        write_certificates(home, ["server"])
        write_connection(home, self.control_port, {"insecure": True})
        init(home / "app")

    def start_link(self) -> None:
        """Start the coordinator's SuperLink. Its database remembers the registered nodes."""
        command = [
            *("mivfl", "link", "--host", "127.0.0.1", "--port", str(self.port)),
            *("--control-port", str(self.control_port), "--database", str(self.home / "state.db")),
            *("--ssl-ca-certfile", str(self.home / "ca.crt")),
            *("--ssl-certfile", str(self.home / "server.pem")),
            *("--ssl-keyfile", str(self.home / "server.key")),
            "--enable-supernode-auth",
        ]
        log = self.enter_context((self.logs / f"{LINK}.log").open("a"))
        self.processes[LINK] = self.enter_context(started(command, self.environment, log.fileno()))
        wait_for(self.processes[LINK], self.control_port, Path(log.name))

    def register(self, party: str) -> None:
        """Make a party's key, and tell the SuperLink to admit it."""
        command = ["flwr", "supernode", "register", str(write_node_key(self.home / party))]
        subprocess.run(command, env=self.environment, check=True, capture_output=True)

    def start_node(self, party: str, node_config: dict[str, str]) -> None:
        """Start a party's node."""
        pairs = (f"{key}={json.dumps(value)}" for key, value in node_config.items())
        command = [
            *(["flower-supernode"] if self.plain else ["mivfl", "node"]),
            *("--superlink", f"127.0.0.1:{self.port}"),
            *("--root-certificates", str(self.home / "ca.crt")),
            *("--auth-supernode-private-key", str(self.home / party)),
            *("--host", "127.0.0.1", "--port", str(free_port())),
            *("--node-config", " ".join(pairs)),
        ]
        log = self.enter_context((self.logs / f"{party}.log").open("a"))
        self.processes[party] = self.enter_context(started(command, self.environment, log.fileno()))

    def kill(self, name: str) -> None:
        self.processes[name].kill()
        self.processes[name].wait()

    def run(self, config: dict[str, object], report: OnProgress) -> None:
        """Submit a run with `flwr run`, and follow it to its end."""
        file = self.home / "run-config.toml"
        file.write_text(tomli_w.dumps(config), encoding="utf-8")
        flags, out = ("--run-config", str(file)), Path(str(config["out"]))
        flwr_run(self.home / "app", self.environment, report, *flags, out=out)
