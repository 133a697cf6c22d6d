"""The run config of the Flower app, as typed values."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from mivfl_flwr.config.files import FileOptions
from mivfl_flwr.config.locations import Location
from mivfl_flwr.config.reading import Reading
from mivfl_flwr.config.settings import (
    DEFAULT_ID,
    DEFAULT_TIMEOUT,
    Settings,
    as_list,
    check_party_names,
)
from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.records import problems

DEMO_PARTIES = ["party-1", "party-2"]  # as many as Flower simulates by default


class RunConfig(BaseModel):
    """What to do, on which files. Flower has no null, so "" leaves a key at its default."""

    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True, hide_input_in_errors=True)

    action: Literal["train", "explain", "dry-run", "worth", "what-if"] = "train"
    labels: Location | None = Field(None, repr=False)  # a URL may hold a password
    target: str | None = None
    id: str = DEFAULT_ID
    parties: list[str] = []
    data: list[Location] = Field([], repr=False)  # of simulated parties, in the order of `parties`
    model: Path | None = None
    ids: Path | None = None
    toward: str | None = None
    dataset: str | None = None
    out: Path | None = None
    overwrite: bool = False
    timeout: float = Field(DEFAULT_TIMEOUT, gt=0)
    wait: float | None = Field(None, gt=0)
    resume: bool = True
    settings: Settings = Settings()
    reading: Reading = Reading()  # for the server's files and the simulated parties'
    files: dict[str, dict[str, Any]] = {}  # `id` and options for one party's file, or for LABELS

    @field_validator("parties", "data", mode="before")
    @classmethod
    def _split(cls, value: Any) -> Any:
        return as_list(value)

    @field_validator("files", mode="before")
    @classmethod
    def _parse(cls, value: Any) -> Any:
        return json.loads(value) if isinstance(value, str) else value

    @classmethod
    def read(cls, config: Mapping[str, Any]) -> Self:
        """Read Flower's flat run config."""
        given = {key.replace("-", "_"): value for key, value in config.items() if value != ""}
        settings = Settings(**{k: v for k, v in given.items() if k in Settings.model_fields})
        try:
            return cls(**given, settings=settings, reading=Reading.among(config))
        except ValidationError as error:
            raise MIVFLError(f"Bad run config. {problems(error)}.") from None

    def flat(self) -> dict[str, bool | float | int | str]:
        """Return the run config that `read` turns into this one."""
        values = self.model_dump(mode="json")
        values |= values.pop("settings") | values.pop("reading")
        return {key.replace("_", "-"): _scalar(value) for key, value in values.items()}

    def file(self, name: str) -> FileOptions:
        """Return the options of one party's file, or of the LABELS."""
        return FileOptions.of({"id": self.id}, self.reading.model_dump(), self.files.get(name, {}))

    @property
    def is_simulated(self) -> bool:
        """Whether the parties take their data from this config."""
        return bool(self.data) or self.is_demo

    @property
    def scores(self) -> bool:
        """Whether the run uses a saved model."""
        return self.action in ("explain", "what-if")

    @property
    def is_demo(self) -> bool:
        """Whether no data is named, so that the run trains on scikit-learn's."""
        return not self.scores and not (self.labels or self.target or self.data)

    @property
    def saved_run(self) -> Path | None:
        """The finished run whose model is used, if this run does not train its own."""
        return self.model if self.scores else None

    def party_names(self) -> list[str]:
        return check_party_names(self.parties or (DEMO_PARTIES if self.is_demo else []))

    def destination(self, run_id: int) -> Path:
        return self.out or Path("runs", str(run_id))


def _scalar(value: Any) -> Any:
    if value is None or value in ([], {}):
        return ""
    return json.dumps(value) if isinstance(value, list | dict) else value
