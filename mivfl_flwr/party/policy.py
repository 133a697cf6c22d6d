"""What a party allows. It comes from the party's own file, and no message can change it."""

import math
import re
import tomllib
from pathlib import Path
from typing import Any, NoReturn, Self

import numpy as np
from pydantic import Field

from mivfl_flwr.config.reading import AGGREGATES, Reading
from mivfl_flwr.config.settings import DEFAULT_K, DEFAULT_MIN_POINTS, Choices, MethodName
from mivfl_flwr.errors import REFUSAL, MIVFLError
from mivfl_flwr.io.sources import modified, settled
from mivfl_flwr.io.tables.cells import fold, tidy
from mivfl_flwr.party.model import PartyModel
from mivfl_flwr.protocol import messages as m
from mivfl_flwr.registry import FAST_DISCLOSES
from mivfl_flwr.seeds import derive


class Policy(Choices):
    """A party's limits. In its TOML file, hyphens take the place of underscores.

    >>> Policy(aliases={"HIV status": "health 1"}).disguise("Column 'HIV status' is empty.")
    "Column 'health 1' is empty."
    """

    actions: tuple[m.Action, ...] = ("train", "explain")
    methods: tuple[MethodName, ...] | None = ("scorecard",)  # None allows all
    columns: tuple[str, ...] | None = None  # None allows all
    aliases: dict[str, str] = {}
    plain_ids: bool = False
    embeddings: bool = True
    effects: bool = True
    sketches: bool = True
    words: bool = False
    plain_tags: bool = False
    min_intersection: int = Field(0, ge=0)
    min_scored: int | None = Field(None, ge=0)  # None takes `min_intersection`
    max_scored: int | None = Field(None, ge=0)
    max_k: int | None = Field(DEFAULT_K, ge=1)
    min_points: int = Field(DEFAULT_MIN_POINTS, ge=0)
    drift: bool = False
    opted_out: tuple[str, ...] | Path = ()
    log: Path | None = None

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read a policy file. Paths in it start from its own folder."""
        try:
            with settled(path):
                lines = tomllib.loads(path.read_text("utf-8-sig"))
        except OSError as error:
            raise MIVFLError(f"{path} cannot be read: {error.strerror}.") from None
        except ValueError as error:
            raise MIVFLError(f"{path} is not a TOML file in UTF-8: {error}.") from None
        values: dict[str, Any] = {key.replace("-", "_"): value for key, value in lines.items()}
        for key in ("opted_out", "log"):
            if isinstance(values.get(key), str):
                values[key] = path.absolute().parent / values[key]
        return cls(**values)

    def digest(self) -> int:
        """Return a number that changes with the rules, and with the list of opt-outs."""
        listed = modified(self.opted_out) if isinstance(self.opted_out, Path) else None
        rules = self.model_dump_json(exclude={"log"}, exclude_defaults=True)
        return derive(rules, listed or "")

    def terms(self, sketch_key: str | None, changeable: bool = False) -> m.Terms:
        own = self.model_dump(include=set(m.Terms.model_fields))
        own |= {"changeable": changeable, "what_if": "what-if" in self.actions}
        return m.Terms(**own, tags=self.tags(keyed=sketch_key is not None), sketch_key=sketch_key)

    def tags(self, *, keyed: bool) -> bool:
        """Whether words' tags may leave. Without a key, a dictionary turns them back."""
        return self.sketches and (keyed or self.plain_tags or self.words)

    def share(self, exact: float) -> float:
        """Return a share of rows as it may leave. Exact ones would differ by single people."""
        return exact if self.drift else math.floor(100 * exact + 1e-9) / 100

    def allows(self, column: str, reading: Reading | None = None) -> bool:
        """A column that is listed brings the aggregates that `reading` makes of it."""
        names_for = reading.names_for if reading else lambda name: [name]
        return self.columns is None or any(fold(column) in names_for(fold(c)) for c in self.columns)

    def alias(self, column: str) -> str:
        """Return the name by which the server knows a column."""
        return {fold(name): alias for name, alias in self._aliases().items()}.get(
            fold(column), column
        )

    def disguise(self, text: str) -> str:
        """Put aliases in place of the column names that a note or an error quotes."""
        aliases = {repr(fold(name)): repr(alias) for name, alias in self._aliases().items()}
        quoted = "|".join(re.escape(repr(tidy(name))) for name in self._aliases())
        if not quoted:
            return text
        return re.sub(quoted, lambda found: aliases[found[0].casefold()], text, flags=re.IGNORECASE)

    def _aliases(self) -> dict[str, str]:
        """A name that an alias hides must not show in "sum of" that name either."""
        made = {
            form.format(name): form.format(alias)
            for form in AGGREGATES.values()
            for name, alias in self.aliases.items()
        }
        return made | self.aliases

    def admit(self, request: m.Request, *, by_position: bool, keyed: bool) -> None:
        """Refuse a request that asks for more than is allowed, or that is not known here."""
        if (
            isinstance(request, m.Prepare | m.Reblind | m.Discard | m.TrainingRequest)
            and "train" not in self.actions
        ):
            refuse("to train", "actions")
        match request:
            case m.RollCall() | m.Reblind() | m.Discard() | m.FitExplainer() | m.GetOutputs():
                pass
            case m.SumPads() | m.ScorecardRound():
                self.admit_method("scorecard")
            case m.GetPoints():
                self.require("effects", "effects to leave")
                self._admit_k(request.k)
            case m.GetShortfalls():
                self.require("effects", "effects to leave")
            case m.GetChanges():
                if request.ids and "what-if" not in self.actions:
                    refuse("what-if", "actions")
            case m.GetWording():
                self.require("effects", "the wording of reasons to leave")
                cited = np.bincount(request.cited[:, 0], minlength=1).max()
                if cited > (most := min(m.MOST_ADVERSE, self.max_k or m.MOST_ADVERSE)):
                    refuse(f"more than {most} reasons in a notice", "max-k")
            case m.Hello():
                if request.method:
                    self.admit_method(request.method)
                if request.action not in self.actions:
                    refuse(f"to {request.action}", "actions")
                if request.blinded is None and not by_position and request.action != "serve":
                    self.require("plain-ids", "IDs to leave in the clear. Set alignment to psi")
            case m.Prepare():
                self.admit_method(request.method)
                if len(set(request.ids)) < self.min_intersection:
                    refuse(
                        f"a run on fewer than {self.min_intersection:,} rows", "min-intersection"
                    )
                if request.embedding:
                    self.require("embeddings", "embeddings to leave. Set head to additive")
                if request.sketched is not None:
                    self.require("sketches", "its columns to be matched")
            case m.Train():
                if request.judge or m.JUDGE in request.predictors:
                    self.require("effects", "the judge's outputs to leave, which give effects away")
            case m.Propagate():
                if request.batch.mask is not None:
                    self.require("effects", "slopes to leave, which are effects")
                if m.SUPPRESSOR in request.networks:
                    self.require("embeddings", "adversarial suppression, which sends embeddings")
            case m.GetScores():
                self._admit_k(request.k)
                if request.signed:
                    self.require("effects", "effects to leave")
                if request.words:
                    self.require("words", "words to leave")
                if request.tags and not self.tags(keyed=keyed):
                    refuse(
                        "the tags of words to leave", "plain-tags" if self.sketches else "sketches"
                    )
            case m.GetEffects():
                if request.sampled is not None and self.max_k:
                    refuse("every effect of a row to leave", "max-k")
                if request.effects or request.judge:
                    self.require("effects", "effects to leave, or the judge's outputs")
            case _:
                raise MIVFLError(f"Its policy knows no request {request.kind!r}, and refuses it.")

    def limited(self, request: m.GetPoints, classes: int) -> m.GetPoints:
        """Return the request as it will be answered.

        With several classes the party cannot tell which of its reasons count, so it names more.
        """
        k = request.k if classes == 1 else max(request.k, DEFAULT_K)
        limits = {
            "k": min(k, self.max_k or k),
            "adverse": min(request.adverse, self.max_k or request.adverse),
            "min_points": max(request.min_points, self.min_points),
        }
        return request.model_copy(update=limits)

    def require(self, line: str, what: str) -> None:
        """Refuse `what` unless a switch of the policy is on."""
        if not getattr(self, line.replace("-", "_")):
            refuse(what, line)

    def admit_method(self, method: str) -> None:
        if self.methods is not None and method not in self.methods:
            cost = f". {FAST_DISCLOSES[:-1]}" if method == "fast" else ""
            allowed = " and ".join(self.methods) or "none"
            refuse(f"the {method} method, only {allowed}{cost}", "methods")

    def _admit_k(self, k: int) -> None:
        if self.max_k and k > self.max_k:
            refuse(f"more than {self.max_k} reasons for a row. Lower k", "max-k")

    def admit_model(self, model: PartyModel, reading: Reading) -> None:
        """Refuse a model that was trained under a looser policy."""
        self.admit_method(model.method)
        if model.embedding:
            self.require(
                "embeddings", "embeddings to leave, and this model needs them. Train again"
            )
        if not all(self.allows(encoder.name, reading) for encoder in model.columns):
            refuse("a column that this model reads. Train again", "columns")

    def admit_rows(self, rows: int, action: m.Action = "explain") -> None:
        """Refuse to score, outside of training's own test, too few rows or any at all."""
        if action not in self.actions:
            refuse(f"to {action}", "actions")
        if self.min_scored is None and 0 < rows < self.min_intersection:
            refuse(f"a run on fewer than {self.min_intersection:,} rows", "min-intersection")
        if 0 < rows < (self.min_scored or 0):
            refuse(f"fewer than {self.min_scored:,} rows to be scored", "min-scored")


SIMULATED = Policy(
    actions=("train", "explain", "serve", "what-if"),
    methods=None,
    plain_ids=True,
    plain_tags=True,
    max_k=None,
    min_points=0,
    drift=True,
)
"""For a simulated party with no policy of its own: one machine holds everything anyway."""


def refuse(what: str, line: str) -> NoReturn:
    raise MIVFLError(f"{REFUSAL}{line}`) does not allow {what}.")
