"""Write a small run of every kind, and runs that were interrupted, in today's formats."""

import contextlib
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from mivfl.cli import main as cli
from mivfl_flwr.local import direct
from strategies.checkpoints import Checkpoint
from tests.support import lenders

SETTINGS = {"method": "fast", "k": 2, "rounds": 3, "masked_rounds": 1}
PAPER = {"method": "paper", "suppression": "adversarial", "steps": 5}
TABLES = "--party=bank=bank.csv --party=telco=telco.csv"
# Each run's flags for training and explaining alike, and then those for training alone.
RUNS = {
    "fast": (TABLES, ""),
    "paper": (TABLES, "--method=paper --suppression=adversarial --steps=5"),
    "scorecard": (TABLES, "--method=scorecard --cutoff-share=0.3"),
    "paired": (
        "--party=insurer=policies.csv",
        "--labels=policies.csv --target=claims --method=scorecard --link=log --test-share=0.02",
    ),
    "absent": (TABLES, "--absent=score --no-judge"),
    "classes": (TABLES, "--labels=outcomes.csv --target=grade --no-judge"),
    "amount": ("--party=bank=bank.csv", "--labels=outcomes.csv --target=loss --no-judge"),
    "network": ("--party=bank=bank.csv --network=networks.py:small", "--no-judge"),
    "images": ("--party=camera=photos.npz", "--patch=2 --no-judge"),
    "text": ("--party=desk=notes.csv", "--text=note --no-judge"),
}
# Each checkpoint's settings, its finished steps, and the run that it goes on to be.
CHECKPOINTS = {
    "interrupted": (SETTINGS, 3, "fast"),
    "interrupted-paper": (SETTINGS | PAPER, 16, "paper"),
    "interrupted-scorecard": (SETTINGS | {"method": "scorecard"}, 5, "interrupted-scorecard"),
}
NETWORKS = """\
from torch import nn


def small(inputs, outputs):
    return nn.Sequential(nn.Linear(inputs, 4), nn.Tanh(), nn.Linear(4, outputs))
"""


def federation():
    found = lenders(100)
    del found.tables["bureau"]
    return found


def write_inputs():
    federation().write(Path())
    random, labels = np.random.default_rng(0), federation().labels
    bank, late = federation().tables["bank"], (labels["y"] == "default").to_numpy()
    grade = np.array(["a", "b", "c"])[np.digitize(bank["debt"], [-0.5, 0.5])]
    outcomes = bank[["id"]].assign(grade=grade, loss=(900 + 200 * bank["debt"]).round(2))
    outcomes.to_csv("outcomes.csv", index=False)
    images = random.integers(100, size=(len(labels), 4, 4), dtype=np.uint8)
    images[late, :2, 2:] += 100
    np.savez("photos.npz", id=labels["id"].to_numpy(str), images=images)
    words = random.choice(["called", "wrote", "about", "the", "bill"], (len(labels), 3))
    notes = [" ".join([*own, *["overdue"] * int(n)]) for own, n in zip(words, late, strict=True)]
    labels[["id"]].assign(note=notes).to_csv("notes.csv", index=False)
    age, miles = random.integers(-9, 10, size=(2, 2700))
    policies = {"age": age, "miles": miles, "claims": random.poisson(np.exp(age * miles / 50))}
    pd.DataFrame(policies).to_csv("policies.csv", index_label="id")
    Path("networks.py").write_text(NETWORKS)


def write_run(name):
    flags = [f"--{key.replace('_', '-')}={value}" for key, value in SETTINGS.items()]
    flags += ["--labels=labels.csv", "--target=y", *" ".join(RUNS[name]).split()]
    cli.app(["train", *flags, "--out", name], standalone_mode=False)
    Path(name, "report.html").unlink()  # it can be rebuilt


def write_checkpoint(name):
    settings, steps, run = CHECKPOINTS[name]
    job = federation().job(**settings)
    for _ in range(steps):
        job.step(direct(federation().clients(Path(name))))
    Checkpoint(Path(name), job).store()
    if run == name:  # its noise comes from secrets, so no other run is like it
        with tempfile.TemporaryDirectory() as scratch:
            job.run(direct(federation().clients(shutil.copytree(name, Path(scratch, name)))))
        job.results().predictions.to_csv(Path(name, "predictions.csv"), index=False)


def main(folder):
    """Add whatever the folder lacks."""
    folder.mkdir(exist_ok=True)
    with contextlib.chdir(folder):
        write_inputs()
        for name in (name for name in (*RUNS, *CHECKPOINTS) if not Path(name).exists()):
            write_run(name) if name in RUNS else write_checkpoint(name)
        if not Path("app").exists():
            cli.app(["init", "app"], standalone_mode=False)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
