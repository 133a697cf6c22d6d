"""Services on threads of the test's process, started by the real commands on free ports."""

import json
import logging
import shutil
import ssl
import threading
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import httpx
import pytest

import mivfl
from mivfl.cli import main as cli
from mivfl_flwr import Reading
from mivfl_flwr.io import folders
from mivfl_flwr.serving.hosting import Host
from simulations.engines.certificates import write_certificates
from tests.databases import postgresql
from tests.support import ANY_METHOD, BRIEF, Federation, lenders

WORDING = "column,code,high,low,missing\ndebt,D1,Debt is high,Debt is low,Debt is unknown\n"
SETTINGS = {
    "fast": {**BRIEF, "cutoff": 0.5, "absent": "score", "judge": False},
    "scorecard": {"method": "scorecard", "cutoff": 0.5, "absent": "score", "rounds": 3},
    "paper": {"method": "paper", "steps": 5, "masked_rounds": 1, "judge": False},
}


@dataclass
class Lending:
    """A trained model with a copy of its run and files, and the means to serve it."""

    federation: Federation
    model: mivfl.Model
    folder: Path
    certificates: Path
    hosts: "Hosts"

    def file(self, party):
        return self.folder / f"{party}.csv"

    def serve(self, *flags, **sources):
        """Start `mivfl serve`, with the files of the parties that are not given."""
        sources = {party: self.file(party) for party in self.federation.tables} | sources
        parties = [f"--party={party}={source}" for party, source in sources.items()]
        host = self.hosts.start("serve", self.folder / "run", *parties, "--timeout=60", *flags)
        tls = ssl.create_default_context(cafile=self.certificates / "ca.crt")
        client = httpx.Client(base_url=host.url, verify=tls, timeout=60, trust_env=False)
        return self.hosts.enter_context(client)

    def serve_party(self, party, *flags, policy="", **config):
        """Start `mivfl serve-party` with mutual TLS."""
        rules = self.folder / f"{party}.toml"
        usual = {"actions": 'actions = ["serve"]\n', "methods": ANY_METHOD}
        rules.write_text("".join(line for k, line in usual.items() if k not in policy) + policy)
        state = folders.party_folder(self.folder / "run", party)
        own = {"party": party, "data": self.file(party), "state-dir": state, "policy": rules}
        pairs = " ".join(f"{k}={json.dumps(str(v))}" for k, v in (own | config).items())
        pinned = f"--coordinator-cert={self.certificates / 'coordinator.pem'}"
        flags = (*self.identity("party"), pinned, *flags)
        return self.hosts.start("serve-party", "--node-config", pairs, *flags)

    def reach(self, *flags, shown="coordinator", **hosts):
        """Start `mivfl serve` with some parties behind URLs."""
        trusted = f"--party-ca={self.certificates / 'ca.crt'}"
        urls = {party: host.url for party, host in hosts.items()}
        return self.serve(*self.identity(shown, "party-"), trusted, *flags, **urls)

    def health_of(self, party):
        """Ask a `serve-party` for its own /health."""
        tls = ssl.create_default_context(cafile=self.certificates / "ca.crt")
        tls.load_cert_chain(*(self.certificates / f"coordinator.{end}" for end in ("pem", "key")))
        return httpx.get(f"{party.url}/health", verify=tls, trust_env=False).status_code

    def identity(self, name, prefix=""):
        stem = self.certificates / name
        return [f"--{prefix}cert={stem}.pem", f"--{prefix}key={stem}.key"]


class Hosts(ExitStack):
    def __init__(self):
        super().__init__()
        self.threads = {}

    def run(self, host):
        self.threads[host] = threading.Thread(target=host.run)
        self.threads[host].start()

    def start(self, command, *arguments):
        cli.app([command, "--port=0", *map(str, arguments)], standalone_mode=False)
        return [*self.threads][-1]

    def stop(self, *hosts):
        for host in hosts:
            host.should_exit = True
        for host in hosts:
            self.threads[host].join()


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    """Train with a method when a test first asks for it."""
    folder, found = tmp_path_factory.mktemp("served"), {}
    write_certificates(folder, ["coordinator", "party", "caller"])
    (folder / "wording.csv").write_text(WORDING)

    def model(method):
        if method not in found:
            data, reading = lenders(), {"bank": Reading(reasons=folder / "wording.csv")}
            own = mivfl.train(data.labels, "y", data.tables, reading=reading, **SETTINGS[method])
            found[method] = data, own
        return *found[method], folder

    return model


@pytest.fixture(params=["sqlite", "postgresql"])
def database(request, tmp_path):
    if request.param == "sqlite":
        yield f"sqlite:///{tmp_path / 'bank.db'}"
    else:
        with postgresql() as url:
            yield url


@pytest.fixture
def lending(request, models, tmp_path, monkeypatch):
    """The lenders, with the fast method unless a test's parameter names another."""
    federation, model, certificates = models(getattr(request, "param", "fast"))
    federation.write(tmp_path)
    model.save(tmp_path / "run")
    shutil.copy(certificates / "wording.csv", tmp_path)
    with Hosts() as hosts:
        hosts.callback(lambda: hosts.stop(*hosts.threads))
        monkeypatch.setattr(Host, "run_alone", lambda host: hosts.run(host))
        monkeypatch.setattr(logging, "basicConfig", lambda **_: None)
        for threads in ("OMP_NUM_THREADS", "MKL_NUM_THREADS"):  # the commands set them for good
            monkeypatch.setenv(threads, "1")
        monkeypatch.setattr("mivfl_flwr.serving.party_service.QUIET", 0)
        monkeypatch.setattr("mivfl_flwr.serving.hosting.LINGER", 0.05)
        monkeypatch.setattr("mivfl_flwr.serving.service.PROBE_EVERY", 0)
        yield Lending(federation, model, tmp_path, certificates, hosts)
