"""What each side can work out from the messages that it gets."""

import tempfile
from dataclasses import dataclass, field
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import expit
from sklearn import ensemble, metrics

from mivfl_flwr import Policy
from mivfl_flwr.local import direct
from mivfl_flwr.models.sketches import Sketcher
from mivfl_flwr.party.policy import SIMULATED
from mivfl_flwr.protocol import messages as m
from mivfl_flwr.records import Packet
from mivfl_flwr.seeds import generator
from mivfl_flwr.server.job import Exchange
from mivfl_flwr.server.labels.label_noise import Secret
from simulations.experiments.lab import Figures, Lab
from simulations.experiments.mivfl_paper import federated
from simulations.experiments.mivfl_paper.trials import VerticalTrial

STRICTEST = Policy(plain_ids=True, embeddings=False, effects=False, sketches=False)
SKETCHES = {"sketch, no key": "sketch", "sketch, keyed": "a guess"}  # the projections tried
KNOWN_SHARE = 1 / 6  # of the test rows, whose true values the server is granted
FEWEST_AMOUNTS = 20  # distinct values, in a column that counts as numeric


@dataclass
class Recorder:
    """An exchange that keeps the last request and reply of each kind, by party."""

    exchange: Exchange
    heard: dict[tuple[str, str], Any] = field(default_factory=dict)

    def __call__(self, packets: dict[str, Packet]) -> dict[str, Packet]:
        answers = dict(self.exchange(packets))
        for party, packet in packets.items():
            request = m.Instruction.unpack(packet).request
            if not isinstance(request, m.Train) or m.ALL in request.predictors:
                self.heard[party, request.kind] = request, m.Answer.unpack(answers[party]).reply
        return answers


@dataclass(frozen=True)
class LabelTrial(VerticalTrial):
    """A party guesses each training label from its noisy target and the joint prediction."""

    def run(self, lab: Lab, guidance: Figures) -> Figures:
        data, settings = self.load(lab), self.chosen(lab) | {"judge": False, "masked_rounds": 1}
        with tempfile.TemporaryDirectory(prefix="mivfl-") as folder:
            Secret(key=f"experiment {self.seed}").keep(secret := Path(folder, "secret"))
            job = federated.training(data, label_secret=secret, **settings)
            job.run(
                tap := Recorder(direct(federated.clients(federated.tables(data), Path(folder))))
            )
        ids, train = tap.heard["party-1", "prepare"][0].ids, tap.heard["party-1", "train"][0]
        truth, told = data.labels[np.array(ids, int)[train.rows]], train.targets[:, 0] > 0.5
        epsilon = settings.get("label_epsilon", np.inf)
        prior = train.predictors[m.ALL].feedback.logits[:, 0]
        guessed = expit(prior + np.where(told, epsilon, -epsilon)) > 0.5
        return {
            "auroc": job.results().metrics["test"][m.ALL]["auroc"],
            "told": float((told == truth).mean()),
            "guessed": float((guessed == truth).mean()),
            "predicted": float(((prior > 0) == truth).mean()),
        }


@dataclass(frozen=True)
class ColumnTrial(VerticalTrial):
    """The server learns to read columns from the messages of rows whose values it knows."""

    strict: bool = False

    def run(self, lab: Lab, guidance: Figures) -> Figures:
        data, policy = self.load(lab), STRICTEST if self.strict else SIMULATED
        job, held = federated.training(data, **self.chosen(lab)), federated.tables(data)
        with tempfile.TemporaryDirectory(prefix="mivfl-") as folder:
            job.run(tap := Recorder(direct(federated.clients(held, Path(folder), policy))))
        rows, found = np.array(job.state.explained.ids, int), []
        for party, table in held.items():
            channels = {"label alone": data.labels[rows, None], **_channels(tap, party)}
            prepare, prepared = tap.heard[party, "prepare"]
            for feature in prepared.features:
                column = table[feature.name].to_numpy()
                if 2 < (distinct := len(set(column))) < FEWEST_AMOUNTS:
                    continue
                scores = {n: _learnt(seen, column[rows], self.seed) for n, seen in channels.items()}
                if feature.order is not None:
                    scores |= _from_sketch(prepare, feature.order, column)
                found.append({"kind": "flag" if distinct == 2 else "amount", **scores})
        summary: Any = pd.DataFrame(found).groupby("kind").agg(["median", "max"])
        return {
            f"{channel}.{kind}.{how}": value
            for kind, line in summary.to_dict("index").items()
            for (channel, how), value in line.items()
        }


def _channels(tap: Recorder, party: str) -> dict[str, NDArray[Any]]:
    """Return what a party sent of each test row."""
    outputs, scores, reasons = (
        tap.heard[party, k][1] for k in ("get-outputs", "get-scores", "get-effects")
    )
    channels = {"outputs": outputs.outputs[m.ALL], "scores": scores.scores}
    if reasons.effects is not None:
        channels["effects"] = reasons.effects
    rest = [*reasons.outputs.values(), scores.totals]
    rest += [] if reasons.judged is None else [reasons.judged]
    whole = [part.reshape(len(scores.totals), -1) for part in (*channels.values(), *rest)]
    return channels | {"everything": np.hstack(whole)}


def _learnt(seen: NDArray[Any], column: NDArray[Any], seed: int) -> float:
    known = generator(seed, "known").random(len(column)) < KNOWN_SHARE
    ranks = pd.Series(column).rank().to_numpy()
    attacker = ensemble.HistGradientBoostingRegressor(random_state=seed, early_stopping=True)
    return _likeness(attacker.fit(seen[known], ranks[known]).predict(seen[~known]), column[~known])


def _from_sketch(prepare: m.Prepare, bits: NDArray[Any], column: NDArray[Any]) -> Figures:
    """Project the bits back, by the true projections and by others, as under a key."""
    assert prepare.sketched is not None
    values = column[[int(id_) for id_ in compress(prepare.ids, prepare.sketched)]]
    return {
        name: _likeness(Sketcher(len(values), generator(prepare.seed, key)).rebuild(bits), values)
        for name, key in SKETCHES.items()
    }


def _likeness(guess: NDArray[Any], column: NDArray[Any]) -> float:
    """Return the AUROC for a yes/no column, and else the rank correlation."""
    if len(set(column)) == 2:
        return float(metrics.roc_auc_score(column, guess))
    return float(pd.Series(guess).corr(pd.Series(column), "spearman")) if np.ptp(guess) else 0.0
