"""How fine a scorecard's bins are, and how much noise its logits take in training."""

import math

LOGIT_NOISE = 0.3  # on the sum of the logits in training, even without any one party's share
FIXED_POINT = 2**24  # to which noisy logits are rounded for masking
ROWS_PER_POINT = 6  # training rows for each point of a party's bins
FEWEST_IN_CATEGORY = 20
FEWEST_KNOTS, MOST_KNOTS = 4, 16  # more would add little but noise
ROWS_PER_KNOT = 30  # for each of several classes


def noise_share(parties: int) -> float:
    """Return the deviation of the noise that each party adds to its logits."""
    return LOGIT_NOISE / math.sqrt(max(1, parties - 1))
