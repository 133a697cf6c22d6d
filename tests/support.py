"""Small federations with a known answer, and ways to run them."""

import re
import subprocess
import sysconfig
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from mivfl_flwr import PartyClient, Settings
from mivfl_flwr.local import direct
from mivfl_flwr.party.policy import SIMULATED, Policy
from mivfl_flwr.protocol import messages as m
from mivfl_flwr.protocol.messages import CONFIG
from mivfl_flwr.server.jobs.explaining import Explaining
from mivfl_flwr.server.jobs.training import Training
from simulations.engines.offline import offline_environment

ROOT = Path(__file__).parents[1]
FAST = {"method": "fast"}
QUICK = {"method": "fast", "rounds": 3, "masked_rounds": 2, "explainer_steps": 40}
BRIEF = {"method": "fast", "rounds": 1, "masked_rounds": 1, "explainer_steps": 10}
QUICK_FLAGS, BRIEF_FLAGS = (
    [f"--{key.replace('_', '-')}={value}" for key, value in own.items()] for own in (QUICK, BRIEF)
)
ANY = Policy(methods=None)
ANY_METHOD = 'methods = ["scorecard", "fast", "paper"]\n'
DEPLOYED = {**QUICK, "label_epsilon": "off"}


@dataclass
class Federation:
    labels: pd.DataFrame
    tables: dict[str, pd.DataFrame]

    @classmethod
    def of(cls, y, **tables):
        ids = [f"c{i:05}" for i in range(len(y))]
        return cls(
            pd.DataFrame({"id": ids, "y": y}),
            {name: pd.DataFrame(table).assign(id=ids) for name, table in tables.items()},
        )

    def clients(self, folder, **options):
        """Make every party. Keywords give a party's own arguments, by its name."""
        return {
            name: PartyClient(
                name, t, folder / name, **{"policy": SIMULATED} | options.get(name, {})
            )
            for name, t in self.tables.items()
        }

    def job(self, **settings):
        """The method is `fast`, unless another is named."""
        return Training(self.labels, "y", list(self.tables), "id", Settings(**FAST | settings))

    def train(self, folder, **settings):
        job = self.job(**settings)
        job.run(direct(self.clients(folder)))
        return job

    def explain(self, folder, model, ids=None, k=None):
        job = Explaining(model, ids, k)
        job.run(direct(self.clients(folder)))
        return job.results()

    def write(self, folder):
        """Write the files, and return the flags for the labels and for the parties."""
        folder.mkdir(exist_ok=True)
        self.labels.to_csv(folder / "labels.csv", index=False)
        parties = []
        for name, table in self.tables.items():
            table.to_csv(folder / f"{name}.csv", index=False)
            parties += ["--party", f"{name}={folder / name}.csv"]
        return ["--labels", str(folder / "labels.csv"), "--target", "y"], parties


class Tap:
    """An exchange that records each party's instructions and answers."""

    def __init__(self, clients):
        self._exchange = direct(clients)
        self.sent, self.answered = ({party: [] for party in clients} for _ in range(2))

    def __call__(self, packets):
        answers = self._exchange(packets)
        for party, packet in packets.items():
            self.sent[party].append(packet)
            self.answered[party].append(answers[party])
        return answers

    def requests(self, party):
        return [m.Instruction.unpack(packet).request for packet in self.sent[party]]

    def replies(self, party):
        return [m.Answer.unpack(packet).reply for packet in self.answered[party]]


def as_bytes(packets):
    return b"".join(array.tobytes() for packet in packets for array in packet)


def ask(client, request, step=0, config=CONFIG, model="0" * 16):
    instruction = m.Instruction(model=model, step=step, request=request)
    return m.Answer.unpack(client.fit(instruction.pack(), config)[0]).reply


def noise(random, rows, prefix, columns):
    return {f"{prefix}{i}": random.normal(size=rows) for i in range(columns)}


def coin(random, logits):
    return (random.logistic(size=len(logits)) < logits).astype(int)


def lenders(rows=400, seed=0):
    """Default rises with the bank's `debt` and the telco's prepaid `plan`, and falls with `score`.

    The bank and the bureau both hold the income. Rows are shuffled, and some are absent.
    """
    random = np.random.default_rng(seed)
    debt, score, income = random.normal(size=(3, rows))
    plan = random.choice(["prepaid", "monthly", "family"], rows)
    y = coin(random, 2.5 * debt - 2.5 * score + 4 * (plan == "prepaid") - 1.5)
    gaps = np.where(random.random(rows) < 0.1, np.nan, random.normal(size=rows))
    federation = Federation.of(
        np.where(y, "default", "repaid"),
        bank={"debt": debt, "income": income, **noise(random, rows, "b", 2)},
        telco={"plan": plan, "calls": gaps, "region": random.choice(list("nesw"), rows)},
        bureau={"score": score, "salary": 1000 * income + 5000, **noise(random, rows, "u", 2)},
    )
    for place, (name, table) in enumerate(federation.tables.items()):
        federation.tables[name] = table.drop(range(5 * place, 5 * place + 5)).sample(
            frac=1, random_state=place
        )
    return federation


def mivfl(*arguments, home):
    """Run the installed command in a new process."""
    command = [Path(sysconfig.get_path("scripts"), "mivfl"), *map(str, arguments)]
    environment = {**offline_environment(home), "COLUMNS": "200"}
    return subprocess.run(command, env=environment, cwd=home, capture_output=True, text=True)


def example(containing):
    """Return the one block of code in docs/extending.md that holds some text."""
    blocks = re.findall(r"```\w+\n(.*?)```", (ROOT / "docs/extending.md").read_text(), re.S)
    (block,) = (block for block in blocks if containing in block)
    return block


def read(path):
    return pd.read_csv(path, dtype={"id": str})


def same_output(left, right, names=("predictions", "explanations"), tolerance=1e-6):
    for name in names:
        pd.testing.assert_frame_equal(
            read(left / f"{name}.csv"), read(right / f"{name}.csv"), rtol=tolerance, atol=tolerance
        )


def assert_same(results, expected, exact=True):
    """Results that went through a CSV file are not exact."""
    pd.testing.assert_frame_equal(results.predictions, expected.predictions, check_exact=exact)
    pd.testing.assert_frame_equal(results.explanations, expected.explanations, check_exact=exact)
