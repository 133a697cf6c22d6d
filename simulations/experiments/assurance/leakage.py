"""`mivfl audit` on public data: by method, and on tables that are hard to protect."""

import re
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd

from mivfl_flwr import Settings
from mivfl_flwr.config.run import RunConfig
from mivfl_flwr.io.results import read_metrics
from mivfl_flwr.io.tables.writing import write_csv
from mivfl_flwr.seeds import generator
from mivfl_flwr.server.labels.label_noise import Secret
from simulations.audit.audit import audit
from simulations.datasets.vertical import VerticalData, deal
from simulations.experiments.lab import Figures, Lab
from simulations.experiments.mivfl_paper import federated
from simulations.experiments.mivfl_paper.trials import VerticalTrial


@dataclass(frozen=True)
class AuditTrial(VerticalTrial):
    case: Literal["whole", "small", "rare", "own", "short"] = "whole"

    def run(self, lab: Lab, guidance: Figures) -> Figures:
        data = self._shaped(self.load(lab))
        with tempfile.TemporaryDirectory(prefix="mivfl-") as temporary:
            folder, tables = Path(temporary), federated.tables(data)
            Secret(key=f"experiment {self.seed}").keep(folder / "secret")
            for name, table in (tables | {"labels": federated.label_table(data)}).items():
                write_csv(table, folder / f"{name}.csv")
            config = RunConfig(
                labels=folder / "labels.csv",
                target="label",
                parties=[*tables],
                data=[folder / f"{party}.csv" for party in tables],
                settings=Settings(label_secret=folder / "secret", **self.chosen(lab)),
            )
            own = config.parties[0] if self.case == "own" else None
            found = audit(config, own, folder / "run", lambda _: None)
            auroc = read_metrics(folder / "run")["test"]["all_features"]["auroc"]
        figures: Figures = {"auroc": auroc, "findings": found}
        for attack in (attack for attack in found["findings"] if not attack["party"]):
            lead, key = attack["inferred"] - attack["floor"], f"labels.{attack['from']}"
            figures[key] = max(lead, figures.get(key, 0))
        figures.setdefault("labels.retraining", figures["labels.training"])
        attacks = {when: [c[when] for c in found["columns"]] for when in ("training", "explaining")}
        for name, columns in (attacks | {"parties": found["between_parties"]}).items():
            table = pd.DataFrame(columns)
            leads = table["inferred"] - table["floor"]
            figures |= {f"{name}.median": leads.median(), f"{name}.worst": leads.max()}
            figures[f"{name}.floor"] = table["floor"].median()
        return figures

    def _shaped(self, data: VerticalData) -> VerticalData:
        random, rows = generator(self.seed, self.case), np.arange(len(data.labels))
        columns = list(data.features.columns)
        if self.case == "small":  # 400 rows, with 30 columns at one party and the rest at another
            rows, columns = random.permutation(rows)[:400], random.permutation(columns).tolist()
            hands = [columns[:30], columns[30:40]]
        elif self.case == "own":  # a lender with the limit and the arrears, and one partner
            lender = [name for name in columns if re.fullmatch(r"PAY_\d|LIMIT_BAL", name)]
            hands = [lender, [name for name in columns if name not in lender]]
        else:
            hands = deal(columns, 3, self.seed)
        if self.case == "short":
            rows = random.permutation(rows)[:1000]
        if self.case == "rare":  # keep so few of the positive class that it is 1% of the rows
            share = (1 - data.labels.mean()) / 99 / data.labels.mean()
            rows = rows[(data.labels == 0) | (random.random(len(rows)) < share)]
        features = data.features.iloc[rows].reset_index(drop=True)
        return replace(data, features=features, labels=data.labels[rows], party_columns=hands)
