"""The `mivfl` command. Each subcommand imports what it needs, so that help is instant."""

import atexit
import gc
import io
import sys
from copy import copy
from typing import Annotated

import typer

from mivfl.cli import deployment, experiments, purge, results, runs, samples, serving
from mivfl.cli.signals import exit_on_signals
from mivfl_flwr import __version__
from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.report import terminal

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # they would print local variables, cells among them
    rich_markup_mode="markdown",
)


def main() -> None:
    """Run the command, and end a user's mistake with its cause instead of a traceback."""
    exit_on_signals()
    # Searching torch's and pandas' objects for cycles is slow as they load, and again at exit.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # for a terminal that lacks a user's letters
    try:
        _only(sys.argv[1:2])()
    except (MIVFLError, OSError) as error:
        terminal.say(f"Error: {error}", "red", error=True)
        sys.exit(1)


def _only(named: list[str]) -> typer.Typer:
    """Leave out the commands that are not named, as Typer takes long to build all their flags."""
    own = copy(app)
    own.registered_commands = [c for c in app.registered_commands if [c.name] == named]
    return own if own.registered_commands else app


@app.callback(invoke_without_command=True)
def about(
    version: Annotated[bool, typer.Option("--version", help="Show the version.")] = False,
) -> None:
    """Train one model across parties that hold different columns, and explain it."""
    if version:
        terminal.say(f"mivfl-flwr {__version__}")
        raise typer.Exit


for command in (
    *(samples.demo, samples.split, runs.train, runs.compare, runs.audit, runs.explain),
    *(runs.worth, runs.what_if, *results.COMMANDS, experiments.reproduce, experiments.benchmark),
    *(deployment.init, deployment.check, serving.serve, serving.serve_party, purge.purge),
):
    app.command(command.__name__.replace("_", "-"))(command)

# Flower's own parser reads these flags, and prints their help.
for program in (deployment.link, deployment.node):
    app.command(
        program.__name__,
        add_help_option=False,
        context_settings={"allow_extra_args": True, "ignore_unknown_options": True},
    )(program)
