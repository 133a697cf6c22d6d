"""Train and explain on a real SuperLink with a node for each party, then serve and ask by curl."""

import argparse
import json
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
import tomllib
from contextlib import suppress
from pathlib import Path

from federation import LINK, Federation

from mivfl.cli.signals import exit_on_signals
from mivfl_flwr import MIVFLError
from mivfl_flwr.io.partition import DEMO_TARGET
from mivfl_flwr.io.results import Results
from mivfl_flwr.io.tables.writing import write_csv
from mivfl_flwr.progress import Progress
from mivfl_flwr.report import terminal
from mivfl_flwr.report.summary import summarise
from simulations.datasets import lending
from simulations.engines.services import COORDINATOR, Services

KILL_AFTER = 2  # rounds of training
OUTAGE = 60  # seconds for which the SuperLink takes a dead SuperNode for alive, and refuses its key
POLICY = 'actions = ["train", "explain", "serve"]\nmethods = ["{method}"]\n'

Nodes = dict[str, dict[str, str]]  # each party's own --node-config


class Interrupted(Exception):
    """The SuperLink was killed."""


def main() -> None:
    options = parse_flags()
    out = options.out.resolve()
    if out.exists():
        sys.exit(f"{out} exists already. Name a new folder with --out.")
    if not shutil.which("curl"):
        sys.exit("This example ends with a call of `curl`, which is not installed.")
    (out / "logs").mkdir(parents=True)
    if options.data:
        data, settings = options.data.resolve(), {"target": options.target}
        nodes: Nodes = {file.stem: {} for file in sorted(data.glob("party-*.csv"))}
    else:
        data, settings = out / "data", {"target": lending.TARGET, "k": 4, "cutoff-share": 0.2}
        nodes = write_applicants(data)

    settings |= tomllib.loads("\n".join(options.set))
    for party, node_config in nodes.items():
        (out / f"{party}-policy.toml").write_text(
            POLICY.format(method=settings.get("method", "scorecard"))
        )
        node_config |= {
            "party": party,
            "data": f"{data / party}.csv",
            "data-this-month": f"{data / party}.csv",  # this would be a newer export
            "id": options.id,
            "state-dir": str(out / party),
            "policy": str(out / f"{party}-policy.toml"),
        }
    training = {
        "labels": str(data / "labels.csv"),
        "id": options.id,
        "parties": ",".join(nodes),
        "label-secret": str(out / "label.secret"),
        "out": str(out / "trained"),
        **settings,
    }
    explaining = {
        "action": "explain",
        "model": str(out / "trained"),
        "ids": str(out / "trained" / "predictions.csv"),
        "dataset": "this-month",
        "out": str(out / "explained"),
    }

    with (
        tempfile.TemporaryDirectory(prefix="mivfl-", ignore_cleanup_errors=True) as home,
        Federation(Path(home), out / "logs", plain=options.plain) as federation,
    ):
        federation.start_link()
        for party, node_config in nodes.items():
            federation.register(party)
            federation.start_node(party, node_config)
        train(federation, nodes, training, options.kill)
        federation.run(explaining, print)
    summarise(out / "trained")
    terminal.say(f"The later run's explanations are in {out / 'explained'}")
    serve(out, nodes, stay=options.stay)


def parse_flags() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/deployment"), help="a new folder")
    parser.add_argument("--data", type=Path, help="what `mivfl split` wrote; default: demo data")
    parser.add_argument("--target", default=DEMO_TARGET)
    parser.add_argument("--id", default="id")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="as k=4")
    parser.add_argument("--kill", action="append", default=[], choices=["node", "link"])
    parser.add_argument("--plain", action="store_true", help="run flower-supernode at the parties")
    parser.add_argument("--stay", action="store_true", help="go on serving until Ctrl-C")
    return parser.parse_args()


def write_applicants(folder: Path) -> Nodes:
    """Write the files of a made-up bank, telco and credit bureau, and return how to read them."""
    folder.mkdir()
    for name, table in lending.applicants().files.items():
        write_csv(table, folder / f"{name}.csv")
    return {
        party: {option: ",".join(values) for option, values in options.items()}
        | {"reasons": str(folder / f"{party}-reasons.csv")}
        for party, options in lending.OPTIONS.items()
    }


def train(federation: Federation, nodes: Nodes, config: dict, victims: list[str]) -> None:
    """Train, killing and restarting one victim in each round from the second on."""
    party = next(iter(nodes))

    def report(progress: Progress) -> None:
        print(progress, flush=True)
        if victims and progress.done >= KILL_AFTER:
            victim = LINK if victims.pop(0) == "link" else party
            print(f"Killing {victim}", flush=True)
            federation.kill(victim)
            if victim == LINK:
                raise Interrupted
            if federation.plain:  # the SuperNode of a killed `mivfl node` signs off
                time.sleep(OUTAGE)
            federation.start_node(party, nodes[party])

    while True:
        with suppress(Interrupted):
            return federation.run(config, report)
        federation.start_link()  # and the same command resumes


def serve(out: Path, nodes: Nodes, *, stay: bool) -> None:
    """Start `mivfl serve` and each party's `mivfl serve-party`, and ask about one applicant."""
    rows = Results.read(out / "trained").predictions
    applicant = rows["id"][rows["flagged"].idxmax() if "flagged" in rows else 0]
    with (
        tempfile.TemporaryDirectory(prefix="mivfl-", ignore_cleanup_errors=True) as home,
        Services(out / "trained", nodes, Path(home), out / "logs") as services,
    ):
        services.start()
        curl = [
            *("curl", "--silent", "--show-error", "--fail", "--noproxy", "127.0.0.1"),
            *("--cacert", str(services.authority)),
            *("--header", f"Authorization: Bearer {services.token}"),
            *("--header", "Content-Type: application/json"),
            *("--data", json.dumps({"ids": [applicant]}), f"{services.url()}/v1/explain"),
        ]
        print(f"\n$ {shlex.join(curl)}", flush=True)
        answer = subprocess.run(curl, stdout=subprocess.PIPE)
        if answer.returncode:
            raise MIVFLError(f"The request failed. The services' logs are in {out / 'logs'}.")
        print(json.dumps(json.loads(answer.stdout), indent=2), flush=True)
        if stay:
            print("Serving until Ctrl-C.", flush=True)
            services.processes[COORDINATOR].wait()


if __name__ == "__main__":
    exit_on_signals()  # so all is stopped
    try:
        main()
    except MIVFLError as error:
        sys.exit(f"Error: {error}")
