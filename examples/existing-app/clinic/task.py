"""The app's own data loading and network."""

import pandas as pd
from sklearn.datasets import load_breast_cancer
from torch import Tensor, nn

SITES = 2


def load_labels() -> pd.DataFrame:
    return load_breast_cancer(as_frame=True).target.to_frame("benign")


def load_partition(site: int) -> pd.DataFrame:
    """Return a site's columns. As with flwr-datasets, rows have an order and no IDs."""
    return load_breast_cancer(as_frame=True).data.iloc[:, site::SITES]


class Net(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(inputs, 32), nn.ReLU(), nn.Linear(32, outputs))

    def forward(self, x: Tensor) -> Tensor:
        return self.layers(x)
