"""The server's side of one masked sum."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from mivfl_flwr.crypto import masks
from mivfl_flwr.crypto.keys import Key
from mivfl_flwr.protocol import messages as m
from mivfl_flwr.server.rows import HeldRows


@dataclass
class Summing:
    """Where parties may lack rows, the sum is in a random order.

    In the order of the IDs, a party would see where the others' customers lie among its own.
    """

    rows: HeldRows
    nonce: str
    key: Key  # of that order
    partial: bool

    def masking(self, party: str) -> m.Masking:
        places = self.rows.at(party, self._order) if self.partial else None
        return m.Masking(nonce=self.nonce, rows=len(self.rows.ids), places=places)

    def total(self, terms: Iterable[masks.Masked]) -> NDArray[np.int64]:
        total = masks.total(terms)
        return total[self._order] if self.partial else total

    @cached_property
    def _order(self) -> NDArray[np.int64]:
        return self.key.derive("order", self.rows.ids).permutation(len(self.rows.ids))
