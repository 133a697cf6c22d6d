"""The ISI paper's data sets, each as a training and a test table."""

import gzip
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.model_selection import train_test_split

from mivfl_flwr.seeds import generator
from simulations.datasets.downloads import PublicFile
from simulations.datasets.public import CREDIT_CARD

# The deviation of the informative columns. As described the classes are separable,
# but the paper's scores are near 0.91, which the wide version gives.
MIXTURES = {"mixture": 1.0, "wide-mixture": 6.0}
INFORMATIVE, NOISE = 6, 120
MONTHS = ("September", "August", "July", "June", "May", "April")


@dataclass(frozen=True)
class PooledData:
    features: pd.DataFrame
    labels: NDArray[Any]
    test_features: pd.DataFrame
    test_labels: NDArray[Any]


def pooled(name: str, folder: Path, seed: int) -> PooledData:
    """Load a data set. MNIST has its own test rows; the others hold out a fifth."""
    if name == "mnist":
        return _mnist(folder)
    features, labels = mixture(MIXTURES[name], seed) if name in MIXTURES else _credit(folder)
    x, test_x, y, test_y = train_test_split(
        features, labels, test_size=0.2, stratify=labels, random_state=seed
    )
    return PooledData(x, y, test_x, test_y)


def mixture(deviation: float, seed: int) -> tuple[pd.DataFrame, NDArray[Any]]:
    """Draw two Gaussian classes. F1 to F6 tell them apart, in falling order; the rest is noise."""
    labels = np.repeat([1, 0], [1200, 1500])
    x = generator(seed, "mixture").standard_normal((len(labels), INFORMATIVE + NOISE))
    means = np.where(labels[:, None], np.arange(INFORMATIVE, 0, -1), -1)
    x[:, :INFORMATIVE] = means + deviation * x[:, :INFORMATIVE]
    return pd.DataFrame(x, columns=[f"F{i + 1}" for i in range(x.shape[1])]), labels


@cache
def _credit(folder: Path) -> tuple[pd.DataFrame, NDArray[Any]]:
    """Give each code its own column, and take signed logarithms of the amounts."""
    table = CREDIT_CARD.load(folder)
    monthly = [f"{kind} {month}" for kind in ("status", "bill", "payment") for month in MONTHS]
    x = table.iloc[:, 1:-1].set_axis(
        ["limit", "sex", "education", "marriage", "age", *monthly], axis=1
    )
    amounts, codes = ["limit", *monthly[6:]], ["sex", "education", "marriage", *monthly[:6]]
    x[amounts] = np.arcsinh(x[amounts])
    encoded = pd.get_dummies(x, columns=codes, prefix_sep=" = ").astype(np.float32)
    return encoded, table.iloc[:, -1].to_numpy()


def _read_idx(path: Path) -> pd.DataFrame:
    content = gzip.decompress(path.read_bytes())
    rows, dimensions = int.from_bytes(content[4:8]), int.from_bytes(content[3:4])
    return pd.DataFrame(
        np.frombuffer(content, np.uint8, offset=4 + 4 * dimensions).reshape(rows, -1)
    )


_MNIST = "https://storage.googleapis.com/cvdf-datasets/mnist/"
_MNIST_CHECKSUMS = {
    "train-images-idx3-ubyte.gz": "84537c19548e7f2416f8b36fdd5ec916",
    "train-labels-idx1-ubyte.gz": "25a0c3e52adb4ed7d905937b349b14e0",
    "t10k-images-idx3-ubyte.gz": "8a8021cc5f6474480df28c2e4cba6b61",
    "t10k-labels-idx1-ubyte.gz": "1f928e5c4b0e334e65110318f934a3fc",
}


@cache
def _mnist(folder: Path) -> PooledData:
    x, y, test_x, test_y = (
        PublicFile(name, _MNIST + name, checksum, _read_idx).load(folder)
        for name, checksum in _MNIST_CHECKSUMS.items()
    )
    x, test_x = (images.add_prefix("pixel ").astype(np.float32) / 255 for images in (x, test_x))
    return PooledData(x, y[0].to_numpy(int), test_x, test_y[0].to_numpy(int))
