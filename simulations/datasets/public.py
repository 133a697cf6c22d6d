"""The public data sets. docs/results.md credits their publishers."""

from pathlib import Path

import pandas as pd
from sklearn.datasets import load_svmlight_file

from simulations.datasets.downloads import PublicFile
from simulations.datasets.vertical import VerticalData, deal


def _read_libsvm(path: Path) -> pd.DataFrame:
    features, labels = load_svmlight_file(str(path), n_features=300)
    columns = [f"f{i}" for i in range(1, 301)]
    return pd.DataFrame(features.toarray().astype("int8"), columns=columns).assign(y=labels > 0)


CREDIT_CARD = PublicFile(
    "credit-card.csv",
    "https://archive.ics.uci.edu/static/public/350/data.csv",
    "9afb74add07119903a31d6b6fa59cc7c",
    pd.read_csv,
)
DRUG_PERSISTENCY = PublicFile(
    "Persistent_vs_NonPersistent.csv",
    "https://www.kaggle.com/harbhajansingh21",
    "f2b0e3610ce7458e591108352fc023b9",
    pd.read_csv,
    by_hand="its publisher needs a login",
)
W8A = PublicFile(
    "w8a",
    "https://www.csie.ntu.edu.tw/~cjlin/libsvmtools/datasets/binary/w8a",
    "eabcd55bf55a96c786d19f50484246ac",
    _read_libsvm,
)
IMDB = PublicFile(
    "imdb.csv",
    "https://ai.stanford.edu/~amaas/data/sentiment/",
    "e20071a405a2850e0a5cd2640311df20",
    lambda path: pd.read_csv(path, usecols=["text", "label", "split"]).sort_values(
        ["split", "label", "text"], ignore_index=True
    )[["text", "label", "split"]],
    by_hand="must be one table of the reviews, with `text`, `label` (0 or 1) and `split`",
)
_FATE = "https://raw.githubusercontent.com/FederatedAI/FATE/master/examples/data/"
_FATE_CHECKSUMS = {
    "breast_hetero_guest.csv": "776e4b4fa9e858983cb98e2dbf47edec",
    "breast_hetero_host.csv": "fc8c8b436bbfccaf7698d4ae1abdcea3",
    "vehicle_scale_hetero_guest.csv": "4f4f2a6061e4190467b2fa75a571b652",
    "vehicle_scale_hetero_host.csv": "1e5cd6fac6836c4a00df977799831487",
    "motor_hetero_guest.csv": "489f3e3dbc9daa17de15b599f7dc0886",
    "motor_hetero_host.csv": "3957ee723d107bc52c256bae88fdae73",
}


def public(name: str, folder: Path, seed: int) -> VerticalData:
    """Load a data set, with the MI-VFL paper's parties and k, or with FATE's parties."""
    if name == "credit-card":
        table = CREDIT_CARD.load(folder)
        features, labels, parties, k = table.iloc[:, 1:-1], table.iloc[:, -1], 3, 8
    elif name == "drug-persistency":
        table = DRUG_PERSISTENCY.load(folder)
        features, labels, parties, k = table.iloc[:, 2:], table.iloc[:, 1] == "Persistent", 5, 20
    elif name == "w8a":
        # Its test file repeats rows of this one, which also repeats its own.
        table = W8A.load(folder).drop_duplicates(ignore_index=True)
        features, labels, parties, k = table.iloc[:, :-1], table.iloc[:, -1], 10, 250
    else:
        return _fate(name, folder)
    party_columns = deal(list(features.columns), parties, seed)
    return VerticalData(features, labels.to_numpy(int), party_columns, k)


def _fate(name: str, folder: Path) -> VerticalData:
    files = (f"{name}_hetero_{role}.csv" for role in ("guest", "host"))
    guest, host = (
        PublicFile(file, _FATE + file, _FATE_CHECKSUMS[file], pd.read_csv).load(folder)
        for file in files
    )
    # The two files list the same IDs in the same order, and reuse each other's column names.
    own = [guest.iloc[:, 2:].add_prefix("guest "), host.iloc[:, 1:].add_prefix("host ")]
    party_columns = [list(table.columns) for table in own]
    return VerticalData(pd.concat(own, axis=1), guest.iloc[:, 1].to_numpy(), party_columns, k=5)
