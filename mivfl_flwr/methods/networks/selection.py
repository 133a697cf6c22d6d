"""Choosing k features out of all parties'."""

import torch
from torch import Tensor


def top_k(scores: Tensor, k: int) -> Tensor:
    """Return each row's k best positions, best first, ties to the earlier: (n, D) -> (n, k).

    >>> top_k(torch.tensor([[1.0, 3.0, 1.0]]), 2).tolist()
    [[1, 0]]
    """
    return scores.argsort(dim=1, descending=True, stable=True)[:, :k]


def top_k_mask(scores: Tensor, k: int) -> Tensor:
    """Mark each row's k best positions: (n, D) -> (n, D) bool."""
    return torch.zeros_like(scores, dtype=torch.bool).scatter(1, top_k(scores, k), True)


def gumbel_like(values: Tensor) -> Tensor:
    """Draw standard Gumbel noise, -log(-log u)."""
    return -(-torch.rand_like(values).clamp_min(1e-12).log()).log()


def gumbel_top_k(scores: Tensor, k: int, temperature: float = 1.0) -> Tensor:
    """Draw k positions a row without replacement, in proportion to scores^(1/temperature).

    (n, D) -> (n, D) bool. This is the paper's sampling from Eq. 2, as a hard mask.
    """
    return top_k_mask(scores.log() / temperature + gumbel_like(scores), k)


def relaxed_by_threshold(log_scores: Tensor, k: int, temperature: float) -> Tensor:
    """Perturb once, and open what lies above the gap after the k-th score: (n, D) -> (n, D).

    As the temperature falls this becomes the hard mask that explaining uses.
    """
    if k == log_scores.shape[1]:
        return 1 + 0 * log_scores
    perturbed = log_scores + gumbel_like(log_scores)
    threshold = perturbed.topk(k + 1).values[:, -2:].mean(1, keepdim=True)
    return ((perturbed - threshold) / temperature).sigmoid()


def relaxed_by_maximum(log_scores: Tensor, k: int, temperature: float) -> Tensor:
    """Return the paper's r, the maximum of k Gumbel-softmax draws: (n, D) -> (n, D).

    The draws are with replacement, so fewer than k features are open.
    """
    draws = log_scores.expand(k, -1, -1)
    return ((draws + gumbel_like(draws)) / temperature).softmax(2).amax(0)
