"""The networks for texts. Inputs (n, 2d) are as `Vocabulary` writes them."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from mivfl_flwr.methods.networks.layers import WIDTH, through
from mivfl_flwr.methods.networks.rows import Rows
from mivfl_flwr.methods.networks.tensors import own_copy
from mivfl_flwr.own_parts import Body

DEPTH = 16  # of a word's embedding
FILTERS = 16
PAIR_DEPTH, PAIR_PACE = 2, 2.0  # of the embedding of two words in a row
HASH = 2_654_435_761, 40_503  # multipliers that scatter the pairs over their embeddings
# Words are many and each is rare, so a text model would overfit within one pass. It misses
# some words in training, learns each at a pace that follows its salience, and pays for weights.
DROPOUT = 0.3
COST = 0.015  # of the squared weights, beside that of a table's column
LONG = 60  # words, below which fewer are missed
PRIOR_TEXTS = 15  # of no leaning, that every word is taken to stand in
LEAST_SALIENCE = 0.02  # a word may matter only beside another party's column


class TextPredictor(nn.Module):
    """Embeds the words that are shown, convolves them with their neighbours, and adds them up.

    A word's repeats follow the mask of its first position, so they come and go as one.
    """

    def __init__(
        self, words: int, pairs: int, logits: int, embedding: int, body: Body | None
    ) -> None:
        """Pairs of neighbours, such as "not bad", share `pairs` more embeddings by hashing."""
        super().__init__()
        self.pairs = WordPairs(pairs) if pairs else None
        self.embed = nn.Embedding(words + 1, DEPTH)
        self.salience = nn.Buffer(torch.ones(words + 1, 1))
        self.body = own_copy(body(DEPTH, WIDTH)) if body else None
        if body is None:
            self.convolve = nn.Linear(3 * DEPTH, FILTERS, bias=False)
        units = DEPTH + (WIDTH if body else FILTERS) + (PAIR_DEPTH if pairs else 0)
        self.last = nn.Linear(units, logits + embedding)
        nn.init.normal_(self.embed.weight, std=0.05)
        nn.init.zeros_(self.last.weight[:logits])
        nn.init.zeros_(self.last.bias)

    def forward(self, inputs: Tensor, mask: Tensor) -> Tensor:
        numbers, firsts = inputs[:, 0::2].long(), inputs[:, 1::2].long()
        known = numbers > 0
        mask = mask * known
        if self.training:
            rate = DROPOUT * (mask.detach().sum(1, keepdim=True) / LONG).clamp_max(1)
            mask = mask * (torch.rand_like(mask) >= rate) / (1 - rate)
        shown = mask.gather(1, firsts) * known
        # Most positions are padding or hidden, so only the others are worked on.
        rows, places = (known if shown.requires_grad else shown > 0).nonzero(as_tuple=True)
        words = numbers[rows, places]
        vectors = self.embed(words) * (self.salience[words] * shown[rows, places, None])
        if self.body is None:
            vectors = torch.cat([vectors, self._convolved(vectors, rows, places)], 1)
        totals = vectors.new_zeros(len(inputs), vectors.shape[1]).index_add(0, rows, vectors)
        totals = totals / mask.shape[1] ** 0.5
        if self.body is not None:
            texts = vectors.new_zeros(*mask.shape, DEPTH).index_put((rows, places), vectors)
            totals = torch.cat([totals, functional.silu(through(self.body, texts))], 1)
        if self.pairs is not None:
            totals = torch.cat([totals, self.pairs(numbers, shown)], 1)
        return torch.as_tensor(self.last(totals))

    def reliance(self) -> Tensor:
        """Return the cost of its weights, but for those of a user's module."""
        own = [p for name, p in self.named_parameters() if p.ndim > 1 and "body" not in name]
        return COST * torch.stack([weight.square().sum() for weight in own])

    def fit_salience(self, texts: Rows, targets: Tensor) -> None:
        """Set each word's salience: how far the targets (n, C) lean where it stands.

        As with the features of Wang and Manning's NBSVM, weight then gathers in a few words.
        """
        rows, places = texts.mask.nonzero(as_tuple=True)
        numbers, leanings = texts.inputs[:, 0::2].long(), targets - targets.mean(0)
        leanings = leanings / leanings.var(0).sum().sqrt().clamp_min(1e-6)
        _fit_salience(self.salience, numbers[rows, places], leanings[rows])
        if self.pairs is not None:
            rows, _, pairs = self.pairs.find(numbers)
            _fit_salience(self.pairs.salience, pairs, leanings[rows])

    def _convolved(self, vectors: Tensor, rows: Tensor, places: Tensor) -> Tensor:
        """Convolve packed words (N, DEPTH), three at a time."""
        touching = ((rows.diff() == 0) & (places.diff() == 1))[:, None]
        before = functional.pad(vectors[:-1] * touching, (0, 0, 1, 0))[: len(vectors)]
        after = functional.pad(vectors[1:] * touching, (0, 0, 0, 1))[: len(vectors)]
        return functional.relu(self.convolve(torch.cat([before, vectors, after], 1)))


class WordPairs(nn.Module):
    """The sum of the embeddings of each two neighbours that are both shown: (n, PAIR_DEPTH)."""

    def __init__(self, count: int) -> None:
        super().__init__()
        self.embeddings = nn.Parameter(0.01 * torch.randn(count, PAIR_DEPTH))
        self.salience = nn.Buffer(torch.ones(count, 1))

    def forward(self, numbers: Tensor, shown: Tensor) -> Tensor:
        rows, places, pairs = self.find(numbers if shown.requires_grad else numbers * (shown > 0))
        both = (shown[rows, places] * shown[rows, places + 1])[:, None]
        vectors = self.embeddings.index_select(0, pairs) * (self.salience[pairs] * both)
        totals = vectors.new_zeros(len(numbers), PAIR_DEPTH).index_add(0, rows, vectors)
        return totals * PAIR_PACE / math.sqrt(shown.shape[1])

    def find(self, numbers: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the row, the place and the number of each pair among words' numbers (n, d)."""
        rows, places = (numbers[:, :-1] * numbers[:, 1:]).nonzero(as_tuple=True)
        mixed = numbers[rows, places] * HASH[0] + numbers[rows, places + 1] * HASH[1]
        return rows, places, mixed % (2**31 - 1) % len(self.salience)


def _fit_salience(salience: Tensor, numbers: Tensor, leanings: Tensor) -> None:
    """`numbers` (N,) are the uses of words or pairs, and `leanings` (N, C) those of their texts."""
    sums = torch.zeros(len(salience), leanings.shape[1]).index_add(0, numbers, leanings)
    counts = numbers.bincount(minlength=len(sums)) + PRIOR_TEXTS
    salience[:, 0] = LEAST_SALIENCE + sums.norm(dim=1) / counts


class WordExplainer(nn.Module):
    """The paper method's sub-explainer: a log score for each word, wherever it stands."""

    def __init__(self, words: int) -> None:
        super().__init__()
        self.scores = nn.Parameter(torch.zeros(words + 1))

    def forward(self, inputs: Tensor, context: Tensor) -> Tensor:
        # A word is in few batches, so its score must move far in each.
        return 10 * torch.tanh(self.scores[inputs[:, 0::2].long()])
