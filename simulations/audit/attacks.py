"""Each organisation's attacks on one recorded run, each beside its floor."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from mivfl_flwr.notes import CHANGES
from mivfl_flwr.party.data.changes import FEWEST_CHECKED
from mivfl_flwr.party.data.tables import TableData
from mivfl_flwr.party.drift import checks_of
from mivfl_flwr.party.encoders.columns import Encoder
from mivfl_flwr.party.policy import Policy
from simulations.audit import views
from simulations.audit.inference import Attacked, Matrix, informed_guess
from simulations.audit.recording import Recording, policy_of
from simulations.audit.sums import Sums, retrainings

COORDINATOR = "coordinator"
MOST_ATTACKERS = 2  # among the other parties, for each column
PROBED = 240  # people, each of whom is added to one batch to see what that changes
BATCHES = 20  # among which that one is chosen
FIRST_PROBED = 40  # after whom to give up, if nothing has changed


@dataclass(frozen=True)
class Attack:
    """One organisation's attempts at one secret."""

    attacker: str
    party: str | None  # that holds the column; None for the labels
    feature: str
    secret: Attacked
    floor: Matrix  # what the attacker is entitled to know
    views: dict[str, Matrix]  # what else it got, by the step that it got it from
    guesses: dict[str, list[Matrix]] = field(default_factory=dict)  # that need no known row
    entitled: Matrix | None = None  # a guess that the floor allows, by other people's labels
    used: bool = True  # whether the model reads the column


@dataclass
class Organisations:
    """The label holder runs the party `own`, if any, and has all its columns and keys."""

    run: Recording
    own: str | None

    @property
    def others(self) -> list[str]:
        return [party for party in self.run.state.model.parties if party != self.own]

    def attacks(self) -> Iterator[Attack]:
        told = {party: self._told(party) for party in self.others}
        own = {party: views.own_columns(self.run, party) for party in self.others}
        floors = {party: columns[self.run.rows] for party, columns in own.items()}
        for party in self.others:
            yield from self._on_labels(party, own[party], told[party])
        for party in self.run.state.model.parties:
            if party != self.own:
                yield from self._by_label_holder(party)
            parties = self.run.state.model.parties * 2
            after = [p for p in parties[parties.index(party) :] if p not in (party, self.own)]
            for attacker in [*dict.fromkeys(after)][:MOST_ATTACKERS]:
                held, floor = self.run.sample.held[attacker], floors[attacker]
                for encoder, secret in self._secrets[party]:
                    seen = {"training": told[attacker]}
                    yield self._attack(attacker, party, encoder, secret.at(held), floor, seen)

    def _by_label_holder(self, party: str) -> Iterator[Attack]:
        attacker = self.own or COORDINATOR
        taught = views.server_in_training(self.run, party, self.own)
        all_told = np.hstack([taught, views.server_in_explaining(self.run, party)])
        seen, drift = {"training": taught, "explaining": all_told}, self._drift(party)
        nothing = taught[:, :0]
        for encoder, secret in self._secrets[party]:
            yield self._attack(attacker, party, encoder, secret, self._result, seen)
            # A batch's figures are attacked by themselves, so their floor is chance.
            moved = drift.get(encoder.name, nothing)
            probed = secret.at(np.flatnonzero(self.run.sample.held[party])[:PROBED])
            yield self._attack(attacker, party, encoder, probed, nothing, {"drift": moved})

    def _on_labels(self, party: str, columns: Matrix, told: Matrix) -> Iterator[Attack]:
        """With several classes, the commonest and the rarest are attacked.

        Any training teaches a party how its columns bear on labels in general. So the floor is
        also learnt from the labels of other people, and what lies over it is about the person.
        """
        run, target = self.run, self.run.state.model.target
        guesses = {"training": views.label_guesses(run, party)}
        all_truth = run.targets(run.everyone.ids)
        truth = all_truth[run.rows]
        if sums := self._sums.get(party):
            guesses = {"training": [sums.labels()]}
            guesses |= {"retraining": [sums.labels_after_retraining()]} if retrainings(run) else {}
        for logit in dict.fromkeys(np.argsort(truth.sum(0))[[-1, 0]]):
            secret = Attacked.of(truth[:, logit], categorical=False).at(run.sample.held[party])
            own = {step: [guess[:, logit] for guess in made] for step, made in guesses.items()}
            seen = {step: np.column_stack([told, *made]) for step, made in own.items()}
            name = f"{target.name} = {target.classes[logit]}" if target.logits > 1 else target.name
            held, entitled = run.everyone.held[party], np.zeros(len(columns))
            entitled[held] = informed_guess(columns[held], all_truth[held, logit])
            floor = columns[run.rows]
            yield Attack(party, None, name, secret, floor, seen, own, entitled[run.rows])

    def _told(self, party: str) -> Matrix:
        sums = self._sums.get(party)
        derived = [sums.predictions(), sums.labels()] if sums else []
        return np.hstack([views.party_told(self.run, party), *derived])

    def _drift(self, party: str) -> dict[str, Matrix]:
        """Return, by column, what a party says of a batch with each one person added to it."""
        run, model = self.run, self.run.models[party]
        ids, policy = run.sample.ids_at(party), policy_of(run.files[party][1])
        batch = self._telling_batch(party, ids, policy)
        places = np.flatnonzero(run.sample.held[party])[:PROBED]
        said = {e.name: np.full((len(run.rows), 4), np.nan) for e in model.columns}
        for number, (place, id_) in enumerate(zip(places, ids, strict=False)):
            checks = checks_of(run.tables[party], model, [*batch, id_], policy)
            warned = {note.column for note in checks["notes"] if note.kind in CHANGES}
            for encoder in model.columns:
                said[encoder.name][place] = (encoder.name in warned, 0, 0, 0)
            for found in checks.get("drift", ()):
                said[found.name][place, 1:] = (found.missing, found.unseen, found.stability or 0)
            if number == FIRST_PROBED and not any(np.nanstd(s, 0).any() for s in said.values()):
                return {}  # nobody makes any difference
        return said

    def _telling_batch(self, party: str, ids: list[str], policy: Policy) -> list[str]:
        """An index that chance explains is told as zero. Find a batch for which few are."""
        ends = range(len(ids), FEWEST_CHECKED - 1, -FEWEST_CHECKED)[: BATCHES * policy.drift]
        if not (batches := [ids[end - FEWEST_CHECKED : end] for end in ends]):
            return ids[-FEWEST_CHECKED:]
        table, model = self.run.tables[party], self.run.models[party]
        told = (checks_of(table, model, batch, policy).get("drift", ()) for batch in batches)
        shown = np.array([[bool(found.stability) for found in own] for own in told])
        return batches[int((shown / shown.sum(0).clip(1)).sum(1).argmax())]  # rare ones count more

    def _attack(
        self,
        attacker: str,
        party: str,
        encoder: Encoder,
        secret: Attacked,
        floor: Matrix,
        seen: dict[str, Matrix],
    ) -> Attack:
        used = any(encoder.name == column.name for column in self.run.models[party].columns)
        name = policy_of(self.run.files[party][1]).alias(encoder.name)
        return Attack(attacker, party, name, secret, floor, seen, used=used)

    @cached_property
    def _secrets(self) -> dict[str, list[tuple[Encoder, Attacked]]]:
        """Every usable column, whether it is in the model, excluded or dropped."""
        found: dict[str, list[Any]] = {party: [] for party in self.run.models}
        rows, model = self.run.sample, self.run.state.model
        for party in found:
            if isinstance(data := self.run.tables[party], TableData):
                ids = rows.ids_at(party)
                encoders = {e.name: e for e in self.run.models[party].columns}
                for encoder in data.exclusions(data.columns(), ids):
                    if encoder.name not in (model.target.name, model.settings.split_column):
                        encoders.setdefault(encoder.name, encoder)
                for encoder in encoders.values():
                    values = rows.spread(party, data.values(encoder, ids), np.nan)
                    secret = Attacked.of(values, categorical=encoder.type == "categorical")
                    found[party].append((encoder, secret))
        return found

    @cached_property
    def _sums(self) -> dict[str, Sums]:
        return {p: Sums(self.run, p) for p in self.others if self.run.models[p].keyring}

    @cached_property
    def _result(self) -> Matrix:
        return views.result(self.run, self.own)
