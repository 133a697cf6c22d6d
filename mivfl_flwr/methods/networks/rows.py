"""A party's encoded rows, and running a predictor on them."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

CHUNK = 1024  # rows at a time, so that activations stay in the cache


@dataclass(frozen=True)
class Rows:
    """Inputs with a mask of the features that may be seen, which can differ by row."""

    inputs: Tensor  # (n, P)
    mask: Tensor  # (n, d), of the inputs' dtype: 1 shows a feature and 0 hides it
    groups: Tensor  # (P,) the feature of each input

    def __len__(self) -> int:
        return len(self.inputs)

    def __getitem__(self, positions: Tensor | slice) -> "Rows":
        return replace(self, inputs=self.inputs[positions], mask=self.mask[positions])

    def showing(self, mask: Tensor) -> "Rows":
        """Hide what `mask` hides, as well as what is hidden already."""
        return replace(self, mask=self.mask * mask)

    def visible(self) -> Tensor:
        """Return s ⊙ x, the inputs with hidden features at zero: (n, P)."""
        if not self.mask.requires_grad and (not len(self) or self.mask.min() == 1):
            return self.inputs
        return self.inputs * self.mask.index_select(1, self.groups)

    def outputs(self, predictor: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
        """Run a predictor without gradients, in chunks: (n, C + E)."""
        chunks = (self[start : start + CHUNK] for start in range(0, len(self) or 1, CHUNK))
        with torch.no_grad():
            return torch.cat([predictor(rows.visible(), rows.mask) for rows in chunks])
