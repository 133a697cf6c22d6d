"""The simulation engine: `flwr run` against a private SuperLink, with parties on Ray.

Flower's shared local SuperLink would outlive the command and keep the folder and the
environment of its first launch, so each run gets its own, in a throwaway home.
"""

import json
import re
import subprocess
import tempfile
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import tomli_w

from mivfl_flwr.config.run import RunConfig
from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.progress import OnProgress, Progress
from simulations.engines.offline import offline_environment
from simulations.engines.processes import free_port, serving, started
from simulations.engines.resources import Resources
from simulations.scaffold import write_project

CONNECTION = "mivfl"


def run(config: RunConfig, folder: Path, resources: Resources, report: OnProgress | None) -> None:
    """Run `config` as a Flower simulation, and write its output to `folder`."""
    # Flower's processes have another home and folder.
    settings = config.settings.model_copy(update={"label_secret": config.settings.secret_file})
    config = config.model_copy(update={"out": folder / "run", "settings": settings})
    with tempfile.TemporaryDirectory(prefix="mivfl-", ignore_cleanup_errors=True) as temporary:
        write_project(app := Path(temporary, "app"), "mivfl-run", config.flat())
        with superlink(Path(temporary), resources.ray_address) as environment:
            federation = (
                f"num-supernodes={len(config.parties)} client-resources-num-cpus={resources.cpus} "
                f"client-resources-num-gpus={resources.gpus:f}"
            )
            flwr_run(app, environment, report, "--federation-config", federation, out=config.out)
    for entry in (folder / "run").iterdir():
        entry.rename(folder / entry.name)
    (folder / "run").rmdir()


@contextmanager
def superlink(home: Path, ray_address: str | None = None) -> Iterator[dict[str, str]]:
    """Start a simulating SuperLink on loopback, and yield the environment that reaches it."""
    environment, port = offline_environment(home, ray_address), free_port()
    write_connection(home, port, {"insecure": True})
    command = ["flower-superlink", "--insecure", "--simulation"]
    with serving(command, environment, port, home / "superlink.log"):
        yield environment


def write_connection(home: Path, port: int, security: dict[str, str | bool]) -> None:
    """Point the `flwr` command in this home to a SuperLink on loopback."""
    connection = {"address": f"127.0.0.1:{port}", **security}
    (home / ".flwr").mkdir(exist_ok=True)
    (home / ".flwr" / "config.toml").write_text(
        tomli_w.dumps({"superlink": {"default": CONNECTION, CONNECTION: connection}})
    )


def flwr_run(
    app: Path,
    environment: dict[str, str],
    report: OnProgress | None,
    *flags: str,
    out: Path | None = None,
) -> None:
    """Run an app to its end, and raise its error: `flwr run` exits with 0 either way.

    If a run writes the new folder `out` as its last act, Flower need not be asked how it went.
    """
    tail: deque[str] = deque(maxlen=8)
    command = ["flwr", "run", str(app), CONNECTION, "--stream", *flags]
    with started(command, environment, subprocess.PIPE) as process:
        for line in process.stdout or ():
            tail.append(line)
            if report and (progress := Progress.parse(line)):
                report(progress)
    if out and out.exists():
        return
    listing = ["flwr", "ls", CONNECTION, "--format", "json"]
    with started(listing, environment, subprocess.PIPE) as process:
        text = process.communicate()[0]
    try:
        latest = json.loads(text[text.index("{") :])["runs"][0]
    except (ValueError, LookupError):
        raise MIVFLError("Flower could not start the run:\n" + "".join(tail)) from None
    if latest["status"] != "finished:completed":
        cause = re.sub(r"^\w+ failed with exception: ", "", latest.get("status-details", ""))
        raise MIVFLError(cause or "The run failed:\n" + "".join(tail))
