"""Start a real SuperLink and a node for each party, train, explain, and stop them all."""

import argparse
import secrets
import sys
import tempfile
import time
import tomllib
from contextlib import suppress
from pathlib import Path

from federation import LINK, Federation

from mivfl.cli.signals import exit_on_signals
from mivfl_flwr import MIVFLError
from mivfl_flwr.io.partition import DEMO_TARGET, demo_tables
from mivfl_flwr.io.tables.writing import write_csv
from mivfl_flwr.progress import Progress
from mivfl_flwr.report import terminal
from mivfl_flwr.report.summary import summarise

KILL_AFTER = 2  # rounds of training
OUTAGE = 60  # seconds for which the SuperLink takes a dead SuperNode for alive, and refuses its key


class Interrupted(Exception):
    """The SuperLink was killed."""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/deployment"), help="a new folder")
    parser.add_argument("--data", type=Path, help="what `mivfl split` wrote; default: demo data")
    parser.add_argument("--target", default=DEMO_TARGET)
    parser.add_argument("--id", default="id")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="as k=4")
    parser.add_argument("--kill", action="append", default=[], choices=["node", "link"])
    parser.add_argument("--plain", action="store_true", help="run flower-supernode at the parties")
    options = parser.parse_args()
    out = options.out.resolve()
    if out.exists():
        sys.exit(f"{out} exists already. Name a new folder with --out.")
    (out / "logs").mkdir(parents=True)
    data = options.data.resolve() if options.data else write_demo_data(out / "data")
    key = out / "sketch.key"  # the parties would pass this among themselves
    key.write_text(secrets.token_hex(32))

    # Each party's own --node-config. "this-month" would be a newer export of its table.
    nodes = {
        file.stem: {
            "party": file.stem,
            "data": str(file),
            "data-this-month": str(file),
            "id": options.id,
            "state-dir": str(out / file.stem),
            "sketch-key": str(key),
        }
        for file in sorted(data.glob("party-*.csv"))
    }
    training = {
        "labels": str(data / "labels.csv"),
        "target": options.target,
        "id": options.id,
        "parties": ",".join(nodes),
        "label-epsilon": "off",
        "label-secret": str(out / "label.secret"),
        "out": str(out / "trained"),
        **tomllib.loads("\n".join(options.set)),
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


def train(
    federation: Federation, nodes: dict[str, dict[str, str]], config: dict, victims: list[str]
) -> None:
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


def write_demo_data(folder: Path) -> Path:
    labels, tables = demo_tables(3)
    folder.mkdir()
    write_csv(labels, folder / "labels.csv")
    for number, table in enumerate(tables, 1):
        write_csv(table, folder / f"party-{number}.csv")
    return folder


if __name__ == "__main__":
    exit_on_signals()  # so all is stopped
    try:
        main()
    except MIVFLError as error:
        sys.exit(f"Error: {error}")
