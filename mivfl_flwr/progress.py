"""How far a job has come."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self


@dataclass(frozen=True)
class Progress:
    """How far a stage has come. It survives the trip through Flower's log as text."""

    stage: str
    done: int
    total: int

    def __str__(self) -> str:
        return f"{self.stage} [{self.done}/{self.total}]"

    @classmethod
    def parse(cls, line: str) -> Self | None:
        found = re.search(r"([A-Z][a-z-]+(?: [a-z-]+)*) \[(\d+)/(\d+)\]\s*$", line)
        return cls(found[1], int(found[2]), int(found[3])) if found else None


OnProgress = Callable[[Progress], None]
