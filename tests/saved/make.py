"""Write a run by each method, and a run that was interrupted, in today's formats."""

import sys
from pathlib import Path

from simulations import cli
from simulations.engines.local import direct
from strategies.checkpoints import Checkpoint
from tests.support import lenders

SETTINGS = {"k": 2, "rounds": 3, "masked_rounds": 1}
METHODS = {
    "fast": [],
    "paper": ["--method", "paper", "--suppression", "adversarial", "--steps", "5"],
}


def federation():
    found = lenders(100)
    del found.tables["bureau"]
    return found


def main(folder):
    labels, parties = federation().write(folder)
    flags = [f"--{key.replace('_', '-')}={value}" for key, value in SETTINGS.items()]
    for method, own in METHODS.items():
        out = ["--out", str(folder / method)]
        cli.app(["train", *labels, *parties, *flags, *own, *out], standalone_mode=False)
        (folder / method / "report.html").unlink()  # it can be rebuilt
    job = federation().job(**SETTINGS)
    for _ in range(3):
        job.absorb(direct(federation().clients(folder / "interrupted"))(job.instructions()))
    Checkpoint(folder / "interrupted", job).store()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
