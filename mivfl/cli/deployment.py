"""The commands that prepare a deployment, and take part in one."""

import logging
import os
import sysconfig
from pathlib import Path
from typing import Annotated

import typer

from mivfl.cli.options import FileFlags, with_file_flags
from mivfl_flwr.config.locations import is_url
from mivfl_flwr.report import terminal


def init(folder: Annotated[Path, typer.Argument(help="A new folder.")]) -> None:
    """Write a small Flower app that runs the installed package, for `flwr run`."""
    from simulations import scaffold

    scaffold.init(folder)
    terminal.say(f"Wrote a Flower app to {folder}. Its README.md says how to run it.")


@with_file_flags
def check(
    file: Annotated[str, typer.Argument(help="A party's table, or its database's URL.")],
    files: FileFlags,
    target: Annotated[str, typer.Option(metavar="COLUMN", help="The label's name, if known.")] = "",
    sketch_key: Annotated[Path | None, typer.Option(help="The key that the parties share.")] = None,
) -> None:
    """Say how a party's file is read, and what would leave under its policy. Nothing is sent."""
    from mivfl_flwr.party.data.opening import open_data
    from mivfl_flwr.party.disclosure import forecast
    from mivfl_flwr.party.keys import SharedKey
    from mivfl_flwr.party.policy import Policy

    options, key = files.for_one_file(), sketch_key and SharedKey.read(sketch_key)
    policy = Policy.read(options.policy) if options.policy else Policy()
    data = open_data(file, options.id, options.reading, policy.model_copy(update={"drift": True}))
    ids = data.ids()
    encoders, notes = data.fit_encoders(ids, target)
    notes = [*data.table_notes, *notes, *data.notes(encoders, ids)]
    features = data.features(encoders, ids)
    lines = [[feature.name, feature.read_as, f"{1 - feature.filled:.1%}"] for feature in features]
    name = "The table" if is_url(file) else file  # a URL may hold a password
    title = f"{name} is usable: {len(ids):,} rows, {len(lines):,} features ({data.format})"
    terminal.show(title, ["column", "read as", "missing"], lines, left=2)
    leaving = forecast(policy, keyed=key is not None, opted_out=data.opted_out)
    terminal.show("What may leave", ["topic", "what"], [*map(list, leaving.items())], left=2)
    terminal.show_notes([*map(str, notes)])


def node(context: typer.Context) -> None:
    """Run a party with the installed code alone. The flags are `flower-supernode`'s."""
    from mivfl_flwr.party.node import loop

    handler, logger = logging.StreamHandler(), logging.getLogger("mivfl_flwr")
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    loop.run(context.args)


def link(context: typer.Context) -> None:
    """Run the coordinator's SuperLink, of which parties reach only the Fleet API."""
    quiet = {"FLWR_TELEMETRY_ENABLED": "0", "FLWR_DISABLE_UPDATE_CHECK": "1"}
    for name, value in (quiet | {"FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1"}).items():
        os.environ.setdefault(name, value)  # Flower reads some of these as it is imported
    # Flower starts its apps by their programs' names.
    os.environ["PATH"] = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    from strategies.link import run

    run(context.args)
