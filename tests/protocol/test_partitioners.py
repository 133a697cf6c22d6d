"""flwr-datasets' vertical partitions, as they come."""

import numpy as np
import pytest
from flwr.clientapp import ClientApp

from mivfl_flwr import PartyClient, Settings, add_party
from strategies import MIVFLStrategy
from tests.grid import Grid
from tests.support import ANY, DEPLOYED, noise

datasets = pytest.importorskip("datasets")
partitioners = pytest.importorskip("flwr_datasets.partitioner")
pytestmark = pytest.mark.usefixtures("inside_a_run")

ROWS, UNLABELLED = 300, 30


@pytest.fixture(scope="module")
def table():
    """The plan decides the outcome."""
    random = np.random.default_rng(0)
    plan = random.integers(0, 3, ROWS)
    outcome = np.where(np.arange(ROWS) < UNLABELLED, -1, plan == 2)
    return (
        datasets.Dataset.from_dict({**noise(random, ROWS, "x", 3), "plan": plan, "y": outcome})
        .cast_column("plan", datasets.ClassLabel(names=["family", "monthly", "prepaid"]))
        .cast_column("y", datasets.ClassLabel(names=["repaid", "default"]))
    )


def train(partitioner, table, folder):
    partitioner.dataset = table
    partitions = [partitioner.load_partition(i) for i in range(partitioner.num_partitions)]

    def party(context):
        number = context.node_config["partition-id"]
        return PartyClient(
            number, partitions[number], folder / str(number), id_column=None, policy=ANY
        )

    add_party(app := ClientApp(), party)
    numbers, settings = range(len(partitions)), Settings(k=1, **DEPLOYED)
    labels = next(partition for partition in partitions if "y" in partition.column_names)
    strategy = MIVFLStrategy(labels, "y", numbers, id_column=None, settings=settings)
    return strategy.start(Grid([{"app": app, "partition-id": number} for number in numbers]))


@pytest.mark.parametrize(
    ("kind", "split", "mode"),
    [
        ("VerticalEvenPartitioner", 2, "add_to_all"),
        ("VerticalEvenPartitioner", 2, "create_as_first"),
        ("VerticalSizePartitioner", [1, 3], "create_as_last"),
    ],
)
def test_class_names_missing_labels_and_a_partition_of_labels(table, tmp_path, kind, split, mode):
    result = train(getattr(partitioners, kind)(split, "y", mode), table, tmp_path)
    assert set(result.predictions["prediction"]) == {"repaid", "default"}
    assert result.predictions["id"].astype(int).min() >= UNLABELLED
    assert result.explanations["feature"].mode().tolist() == ["plan"]
    assert len(result.metrics["parties"]) == 2
