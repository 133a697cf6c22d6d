"""Algorithm 1: the network and the shallow model take turns."""

import math
import warnings

from sklearn.exceptions import ConvergenceWarning
from torch import Tensor

from isi.network import Link, Network, activate, loss
from isi.shallow import Follower, Matrix

SPENT = 1e-3  # the share of the first step size at which training ends


def train(
    network: Network,
    follower: Follower,
    x: Tensor,
    targets: Tensor,
    *,
    link: Link,
    rate: float,
    gamma: float,
    iterations: int,
    interactive: bool,
) -> tuple[list[float], list[Matrix]]:
    """Train both models in place. Unless `interactive`, the shallow one is fitted only last.

    Returns the network's training loss, and the shallow model's weights, at each iteration.
    """
    losses, history, step = [], [], rate
    for iteration in range(iterations + 1):
        scores = network(x)
        losses.append(loss(link, scores, targets).item())
        if not math.isfinite(losses[-1]):
            raise ValueError(_diverged(f"became {losses[-1]} in iteration {iteration}"))
        if iteration and losses[-1] > losses[-2]:
            step *= gamma
        fitted = activate(link, scores.detach())
        final = iteration == iterations or step < SPENT * rate
        if interactive or final:
            fitted = follower.follow(fitted, final=final)
            if (weights := follower.weights()) is not None:
                history.append(weights)
        if final:
            break
        network.update(scores, fitted, targets, step)
    first, last = losses[0], losses[-1]
    if last > 1.05 * first:
        message = _diverged(f"rose from {first:.3g} to {last:.3g}")
        warnings.warn(message, ConvergenceWarning, stacklevel=4)
    return losses, history


def _diverged(how: str) -> str:
    return f"The fit diverged: the network's loss {how}. Lower learning_rate or gamma."
