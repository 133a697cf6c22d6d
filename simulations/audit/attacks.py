"""The attacks on one recorded run, each beside its floor."""

import shutil
import tempfile
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mivfl_flwr.config.files import LABELS
from mivfl_flwr.config.run import RunConfig
from mivfl_flwr.local import direct
from mivfl_flwr.models import additive
from mivfl_flwr.models.sketches import Sketcher
from mivfl_flwr.party.client import simulated_party
from mivfl_flwr.party.data.opening import open_data
from mivfl_flwr.party.keys import SharedKey
from mivfl_flwr.party.model import PartyModel
from mivfl_flwr.protocol import messages as m
from mivfl_flwr.seeds import generator
from mivfl_flwr.server.labels.labels import Labels
from mivfl_flwr.server.pipelines import Explaining
from mivfl_flwr.server.rows import HeldRows
from mivfl_flwr.server.state import State
from simulations.audit import labels, views
from simulations.audit.inference import Attacked, Matrix, infer
from simulations.audit.recording import Recorder, party_model

RARE = 0.1  # of the rows, below which accuracy says little of a class
MOST_ATTACKERS = 2  # among the other parties, for each column

Findings = dict[str, Any]


@dataclass(eq=False)
class Attacks:
    """A finished run, with all that the auditor knows and the attackers do not."""

    config: RunConfig
    run: Path
    state: State
    tap: Recorder
    own: str | None

    @property
    def others(self) -> list[str]:
        return [party for party in self.state.model.parties if party != self.own]

    @cached_property
    def models(self) -> dict[str, PartyModel]:
        model = self.state.model
        return {party: party_model(self.run, model.id, party) for party in model.parties}

    def on_labels(self) -> Findings | None:
        """The best party's guess at training labels, beside the model's at rows it never saw."""
        target, training, explained = (
            self.state.model.target,
            self.state.training,
            self.state.explained,
        )
        epsilon, held_out = self.config.settings.label_epsilon, ~training.is_train
        unseen = np.vstack([self._targets(training)[held_out], self._targets(explained)])
        logits = np.vstack([self._predictions[held_out], explained.logits[m.ALL]])
        predicted, attempts = additive.expectation(target.task, logits), []
        for party in self.others:
            taught = training.is_train & training.held[party]
            inputs = self._inputs(party, training)[taught].astype(np.float32)
            noise = epsilon if isinstance(epsilon, float) else np.inf
            for guess in labels.guesses(self.tap, self.models[party], inputs, target, noise):
                attempts.append((party, guess, self._targets(training)[taught]))
        if not attempts:
            return None
        recovered, party = max((labels.recovered(target, *pair), p) for p, *pair in attempts)
        found: Findings = {
            "measure": "rank correlation" if target.task == "regression" else "accuracy",
            "recovered": recovered,
            "floor": labels.recovered(target, predicted, unseen),
            "party": party,
            "rare_class": None,
        }
        truth = self._targets(training)[training.is_train]
        if target.task != "regression":
            names = sorted(target.classes, key=lambda name: name == target.positive)
            rare = labels.rarest(truth)
            rows = int((self._labels.of(training.ids)[training.is_train] == names[rare]).sum())
            if rows < RARE * len(truth):
                found["rare_class"] = {
                    "name": names[rare],
                    "rows": rows,
                    "recovered": max(labels.found(guess, own, rare) for _, guess, own in attempts),
                    "floor": labels.found(predicted, unseen, rare),
                }
        return found

    def by_server(self, party: str, feature: int) -> Findings:
        """Attack a column in the training rows, and in the test rows as they are explained."""
        training, explained = self.state.training, self.state.explained
        secret, rows = self._secret(party, feature, training), np.flatnonzero(training.is_train)
        result, seen = self._in_training(party)
        floor = infer(secret, [result], rows)
        inferred = max(floor, infer(secret, seen, rows), self._from_sketch(party, feature, secret))
        found = self._name(party, feature, secret) | {
            "training": {"inferred": inferred, "floor": floor}
        }
        secret, rows = self._secret(party, feature, explained), np.arange(len(explained.ids))
        result, seen = self._in_explaining(party)
        floor = infer(secret, [result], rows)
        return found | {
            "explaining": {"inferred": max(floor, infer(secret, seen, rows)), "floor": floor}
        }

    def by_parties(self, party: str, feature: int) -> list[Findings]:
        """Let other parties attack a column. Their floor is what their own columns say of it."""
        training, parties = self.state.training, self.state.model.parties
        place, attempts = parties.index(party), []
        secret = self._secret(party, feature, training)
        for attacker in (parties[place + 1 :] + parties[:place])[:MOST_ATTACKERS]:
            own, told = self._at_party(attacker)
            rows = np.flatnonzero(training.is_train & training.held[attacker])
            floor = infer(secret, [own], rows)
            inferred = max(floor, infer(secret, [told], rows))
            attempts.append({"attacker": attacker, "inferred": inferred, "floor": floor})
        worst = sorted(attempts, key=lambda found: found["floor"] - found["inferred"])[:1]  # type: ignore[operator]
        return [self._name(party, feature, secret) | found for found in worst]

    @lru_cache(1)  # noqa: B019  (columns come party by party)
    def _in_training(self, party: str) -> tuple[Matrix, list[Matrix]]:
        training = self.state.training
        result = views.result(self._predictions, self._targets(training))
        result = np.hstack([result, self._own_knowledge(training, self._predictions)])
        insider = self.models[self.own] if self.own else None
        messages = views.server_in_training(self.tap, training, party, insider)
        return result, [np.hstack([result, messages])]

    @lru_cache(1)  # noqa: B019
    def _in_explaining(self, party: str) -> tuple[Matrix, list[Matrix]]:
        explained, key = self.state.explained, None
        logits = explained.logits[m.ALL]
        result = [views.result(logits, self._targets(explained)), views.reasons(self.state)]
        result.append(self._own_knowledge(explained, logits))
        if self.own and (keys := self.models[self.own].keyring):
            key = keys.common_key.derive("sizes", self.state.model.id)
        messages = views.server_in_explaining(self.tap, explained, party, key)
        return np.hstack(result), [np.hstack([*result, messages])]

    @lru_cache(MOST_ATTACKERS)  # noqa: B019
    def _at_party(self, party: str) -> tuple[Matrix, Matrix]:
        training = self.state.training
        own = self._columns(party, training)
        told = views.party_in_training(self.tap, self.models[party], training.held[party])
        return own, np.hstack([own, training.spread(party, told, np.nan)])

    def _own_knowledge(self, rows: HeldRows, logits: Matrix) -> Matrix:
        """A label holder that runs a party also knows its columns, and the others' logit."""
        if self.own is None:
            return np.empty((len(logits), 0))
        own = views.own_logits(self.models[self.own], self._inputs(self.own, rows))
        return np.hstack([self._columns(self.own, rows), logits[:, : own.shape[1]] - own])

    def _from_sketch(self, party: str, feature: int, secret: Attacked) -> float:
        """Project a sketch's bits back. That needs no known row, only the projections."""
        prepare, prepared = self.tap.prepare(party)
        if prepare.sketched is None or (bits := prepared.features[feature].order) is None:
            return 0.0
        rows = np.flatnonzero(self.state.training.held[party])[prepare.sketched]
        likeness = secret.likeness(self._sketcher(len(rows)).rebuild(bits).astype(float), rows)
        return max(likeness, 1 - likeness) if secret.measure == "auroc" else abs(likeness)

    @lru_cache(1)  # noqa: B019
    def _sketcher(self, rows: int) -> Sketcher:
        """The projections as the server has them: wrong ones, if it lacks the parties' key."""
        seed, keys = self.config.settings.seed, self.own and self.models[self.own].keyring
        random = (
            SharedKey(keys.common_key.secret).generator(seed) if keys else generator(seed, "sketch")
        )
        return Sketcher(rows, random)

    def _name(self, party: str, feature: int, secret: Attacked) -> Findings:
        name = self.tap.prepare(party)[1].features[feature].name
        return {"party": party, "feature": name, "measure": secret.measure}

    def _secret(self, party: str, feature: int, rows: HeldRows) -> Attacked:
        encoder, data = self.models[party].columns[feature], self._tables[party]
        values = rows.spread(party, data.values(encoder, rows.ids_at(party)), np.nan)
        return Attacked.of(values, categorical=encoder.type == "categorical")

    def _columns(self, party: str, rows: HeldRows) -> Matrix:
        ids, encoders = rows.ids_at(party), self.models[party].columns
        values = [self._tables[party].values(encoder, ids) for encoder in encoders]
        return rows.spread(party, np.column_stack([np.zeros(len(ids)), *values]), np.nan)

    def _inputs(self, party: str, rows: HeldRows) -> NDArray[Any]:
        inputs = self._tables[party].encode(self.models[party].encoders, rows.ids_at(party))
        return rows.spread(party, inputs, -1)

    def _targets(self, rows: HeldRows) -> Matrix:
        return self.state.model.target.encode(self._labels.of(rows.ids)).astype(float)

    @cached_property
    def _labels(self) -> Labels:
        config, file = self.config, self.config.file(LABELS)
        return Labels(
            config.labels or "", config.target or "", file.id, config.settings, file.reading
        )

    @cached_property
    def _tables(self) -> dict[str, Any]:
        files = {party: self.config.file(party) for party in self.config.parties}
        sources = zip(files.items(), self.config.data, strict=True)
        return {party: open_data(source, own.id, own.reading) for (party, own), source in sources}

    @cached_property
    def _predictions(self) -> Matrix:
        """The finished model's logits for the prepared rows, whatever the policies allow."""
        ids, model = self.state.training.ids, self.state.model
        job = Explaining(model, ids, None)
        with tempfile.TemporaryDirectory(prefix="mivfl-") as temporary:
            shutil.copytree(self.run / "model", Path(temporary, "model"))
            clients = {
                party: simulated_party(
                    party,
                    source,
                    Path(temporary),
                    self.config.file(party).model_copy(update={"policy": None}),
                )
                for party, source in zip(self.config.parties, self.config.data, strict=True)
            }
            while m.ALL not in job.state.explained.logits:
                job.step(direct(clients))
        order = pd.Index(job.state.explained.ids).get_indexer(pd.Index(ids))
        return np.asarray(job.state.explained.logits[m.ALL][order])
