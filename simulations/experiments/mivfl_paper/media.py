"""Table VI, with Figs. 4 and 5: whole runs on MNIST's patches and on IMDB's words."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mivfl_flwr import PartyClient, Policy, Reading, Settings
from mivfl_flwr.io import folders
from mivfl_flwr.io.results import Results
from mivfl_flwr.io.sources import Source
from mivfl_flwr.local import direct
from mivfl_flwr.party.data.opening import open_data
from mivfl_flwr.party.data.overlays import overlays
from mivfl_flwr.report import terminal, wording
from mivfl_flwr.report.page import write_report
from mivfl_flwr.report.summary import summarise
from mivfl_flwr.server.jobs.training import Training
from simulations.datasets.pooled import pooled
from simulations.datasets.public import IMDB
from simulations.experiments.lab import Lab
from simulations.experiments.mivfl_paper.trials import QUICK_ROWS, QUICK_SETTINGS

K = 10
OPEN = Policy(plain_ids=True, words=True)  # the data is public
# AUROC, AUPRC and accuracy from all features, and then from the selected ones.
PUBLISHED = {
    "mnist": [(0.9993, 0.9993, 0.9780), (0.9996, 0.9996, 0.9910)],
    "imdb": [(0.9344, 0.9299, 0.8627), (0.9535, 0.9619, 0.8963)],
}


@dataclass(frozen=True)
class Case:
    labels: pd.DataFrame  # id, label, and the publisher's split
    parties: dict[str, Source]
    reading: Reading


def mnist(folder: Path) -> Case:
    """4 against 9. The second party holds the same images, turned by 180 degrees."""
    data = pooled("mnist", folder, 0)
    digits = np.concatenate([data.labels, data.test_labels])
    split = np.repeat(["train", "test"], [len(data.labels), len(data.test_labels)])
    ids = np.flatnonzero(np.isin(digits, (4, 9)))
    images = np.vstack([data.features, data.test_features])[ids].reshape(-1, 28, 28)
    return Case(
        pd.DataFrame({"id": ids, "label": digits[ids], "split": split[ids]}),
        {
            "upright": {"id": ids, "images": images},
            "turned": {"id": ids, "images": images[:, ::-1, ::-1]},
        },
        Reading(),
    )


def imdb(folder: Path) -> Case:
    """Each review is cut in two at its middle word."""
    table = IMDB.load(folder).rename_axis("id").reset_index()
    reviews = [re.sub("<br />", " ", text).split() for text in table["text"]]
    halves = {
        "first half": [" ".join(words[: len(words) // 2]) for words in reviews],
        "second half": [" ".join(words[len(words) // 2 :]) for words in reviews],
    }
    return Case(
        table[["id", "split"]].assign(label=np.where(table["label"], "positive", "negative")),
        {party: table[["id"]].assign(text=texts) for party, texts in halves.items()},
        Reading(text="text", words=200),
    )


CASES: dict[str, Callable[[Path], Case]] = {"mnist": mnist, "imdb": imdb}


def reproduce(name: str, lab: Lab) -> None:
    """Write a run's files to the lab's folder. Its report holds the paper's figure."""
    with folders.drafted(lab.out, folders.RUN) as draft:
        case = CASES[name](lab.data)
        labels, hurry = case.labels, QUICK_SETTINGS if lab.quick else {}
        if lab.quick:
            labels = labels.sample(min(QUICK_ROWS, len(labels)), random_state=0)
        settings = Settings(method="fast", k=K, split_column="split", **hurry)
        job = Training(labels, "label", case.parties, "id", settings)
        clients = {
            party: PartyClient(
                party, data, folders.party_folder(draft, party), reading=case.reading, policy=OPEN
            )
            for party, data in case.parties.items()
        }
        options = case.reading.model_dump(exclude_defaults=True)
        job.state.model.files = dict.fromkeys(clients, options)
        with terminal.progress_bars() as report:
            job.run(direct(clients), report)
        job.write(draft)
        opened = {p: open_data(data, "id", case.reading) for p, data in case.parties.items()}
        write_report(job.results(), draft, overlays(job.results(), opened))
    summarise(lab.out)
    _show(name, job.results())


def _show(name: str, results: Results) -> None:
    test, judged = results.metrics["test"], results.metrics["evidence"]["faithfulness"]
    scores = ("auroc", "auprc", "accuracy")
    rows: dict[str, Any] = {
        "published, all": PUBLISHED[name][0],
        "published, selected": PUBLISHED[name][1],
        "all": map(test["all_features"].get, scores),
        "selected": map(test["selected"].get, scores),
        "judge, selected": map(judged["selected"].get, scores),
        "judge, random": map(judged["random"].get, scores),
        "judge, best fixed": map(judged["best_fixed"].get, scores),
        "positions alone": map(judged["mask_alone"].get, scores),
    }
    lines = [[label, *map(wording.number, values)] for label, values in rows.items()]
    terminal.show(f"Table VI: {name}", ["", *map(wording.SCORES.__getitem__, scores)], lines)
    if name == "imdb":
        repeats = results.explanations.duplicated(["id", "feature"])
        share = repeats.groupby(results.explanations["id"]).any().mean()
        terminal.say(f"{share:.2%} of the rows name one word at both parties.")
