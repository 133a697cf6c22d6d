"""All that is said of one file: its ID column and input options, and its party's safeguards."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from mivfl_flwr.config.reading import Reading
from mivfl_flwr.config.settings import DEFAULT_ID, Choices

LABELS = "labels"  # the name of the label file, where options go by party


class FileOptions(Choices):
    """Flags, run configs, node configs, Python calls and saved models all come down to this.

    >>> FileOptions.of({"id": "key", "decimal": ","}, {"id": "customer"}).saved()
    {'id': 'customer', 'decimal': ','}
    """

    id: str | None = DEFAULT_ID  # None aligns rows by position
    policy: Path | None = None
    network: str | None = None
    reading: Reading = Reading()

    @classmethod
    def of(cls, *layers: Mapping[str, Any]) -> Self:
        """Merge flat options, from the most general to the most specific."""
        given = {key.replace("-", "_"): value for layer in layers for key, value in layer.items()}
        own = {key: given.pop(key) for key in ("id", "policy", "network") if key in given}
        return cls(**own, reading=Reading(**given))

    def saved(self) -> dict[str, Any]:
        """Return the flat options but for the network: opening a model must never run code."""
        policy = {"policy": str(self.policy.absolute())} if self.policy else {}
        return (
            {"id": self.id} | self.reading.model_dump(mode="json", exclude_defaults=True) | policy
        )
