"""Made-up loan applicants at a bank, a telco and a credit bureau, with known reasons to default."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from mivfl_flwr.seeds import generator

PAST, NEW = 8000, 500  # applicants whose outcomes are known, and this month's
TARGET = "default"
NO_FILE = -9  # the bureau's code for someone of whom it has no history
PLANTED = 0.5  # log-odds, from which a cause counts as a reason for an applicant

OPTIONS = {
    "bank": {"increasing": ["debt_to_income"], "decreasing": ["annual_income", "savings"]},
    "telco": {"increasing": ["late_bills"]},
    "bureau": {
        "increasing": ["missed_payments", "recent_searches"],
        "special": [f"months_of_history: {NO_FILE}"],
    },
}
# The bureau's loans give the columns of its summary as "maximum of missed_payments" and so on.
LOAN_OPTIONS = {"aggregate": ["count", "max"], "time": "opened"}
AS_OF = "applied"
# By party: the column, its code, and the words for a high, a low and a missing value.
WORDING = {
    "bank": [
        ("debt_to_income", "B1", "Debts are high for the income", "", ""),
        ("annual_income", "B2", "", "Income is low", ""),
        ("savings", "B3", "", "Savings are low", "No savings were declared"),
    ],
    "telco": [
        ("late_bills", "T1", "Phone bills were paid late", "", ""),
        ("plan", "T2", "The type of phone contract", "", ""),
    ],
    "bureau": [
        ("missed_payments", "C1", "Payments on other credit were missed", "", ""),
        ("recent_searches", "C2", "Many recent applications for credit", "", ""),
        ("months_of_history", "C3", "", "The credit history is short", "No credit history"),
    ],
}


@dataclass(frozen=True)
class Applicants:
    files: dict[str, pd.DataFrame]  # by name, without .csv
    causes: pd.DataFrame  # each column's true effect on each applicant's log-odds, by ID

    def found(self, notices: pd.DataFrame, flagged: pd.Series) -> tuple[int, int]:
        """Count the planted reasons of the flagged IDs that notices cite, and all of them."""
        causes = self.causes.loc[flagged]
        planted = (causes >= PLANTED) & (causes.rank(axis=1, ascending=False) <= 4)
        columns = notices["feature"].str.removeprefix("maximum of ")
        cited = pd.crosstab(notices["id"], columns).reindex_like(planted) > 0
        return int((planted & cited).to_numpy().sum()), int(planted.to_numpy().sum())


def applicants(seed: int = 0) -> Applicants:
    random, rows = generator(seed, "lending"), PAST + NEW
    ids = pd.Index([f"DEMO-{number:05}" for number in range(1, rows + 1)], name="id")
    income = 120 * np.exp(random.normal(5.8, 0.45, rows)).round()
    bank = {
        "annual_income": income,
        "debt_to_income": random.beta(2, 5, rows).round(2),
        "savings": np.where(
            random.random(rows) < 0.1, np.nan, np.exp(random.normal(8, 1.2, rows)).round()
        ),
        "branch": random.choice(["north", "south", "east", "west"], rows),
    }
    telco = {
        "late_bills": random.poisson(random.gamma(0.5, 2, rows)).clip(max=8),
        "plan": random.choice(["monthly", "family", "prepaid"], rows, p=[0.5, 0.3, 0.2]),
        "data_gb": random.gamma(2, 5, rows).round(1),
    }
    history = np.where(random.random(rows) < 0.08, NO_FILE, random.integers(3, 240, rows))
    bureau = {
        "monthly_income": income / 12,
        "missed_payments": random.poisson(random.gamma(0.4, 1.5, rows)).clip(max=6),
        "recent_searches": random.poisson(1.5, rows),
        "months_of_history": history,
    }
    causes = pd.DataFrame(
        {
            "annual_income": -1.3 * np.log(income),
            "debt_to_income": 4.5 * bank["debt_to_income"],
            "savings": np.nan_to_num(-0.35 * (np.log(bank["savings"]) - 8), nan=0.9),
            "late_bills": 0.55 * telco["late_bills"],
            "plan": 1.1 * (telco["plan"] == "prepaid"),
            "missed_payments": 0.75 * bureau["missed_payments"],
            "recent_searches": 0.4 * bureau["recent_searches"],
            "months_of_history": np.where(history == NO_FILE, 1.6, (60 - history).clip(0) / 45),
        },
        ids,
    )
    causes -= causes.mean()
    labels = pd.DataFrame(
        {
            TARGET: np.where(random.logistic(size=rows) < causes.sum(axis=1) - 2.4, "yes", "no"),
            "sex": random.choice(["female", "male"], rows),
            AS_OF: (np.datetime64("2023-01-01") + np.arange(rows) * 730 // PAST).astype(str),
        },
        ids,
    ).reset_index()
    tables = {"bank": bank, "telco": telco, "bureau": bureau}
    files = {party: pd.DataFrame(table, ids).reset_index() for party, table in tables.items()}
    for party, lines in WORDING.items():
        files[f"{party}-reasons"] = pd.DataFrame(
            lines, columns=["column", "code", "high", "low", "missing"]
        )
    files["bureau-loans"] = _loans(files["bureau"], labels, random)
    new = labels[PAST:]
    later = {"labels": labels[:PAST], "new": new[["id", AS_OF]], "outcomes": new}
    return Applicants(files | later, causes)


def _loans(
    summary: pd.DataFrame, labels: pd.DataFrame, random: np.random.Generator
) -> pd.DataFrame:
    """Return loans whose largest values, before each application, are those of the summary.

    Those who default also miss payments on a later loan, which a model must not see.
    """
    people = summary.set_index("id").assign(opened=pd.to_datetime(labels[AS_OF]).array)
    smaller = people.iloc[
        np.repeat(np.arange(len(people)), random.poisson(1.5, len(people)))
    ].copy()
    for name in summary.columns[1:]:
        values = smaller[name].to_numpy()
        smaller[name] = np.where(values > 0, values * random.random(len(values)), values).astype(
            int
        )
    earlier = pd.concat([people, smaller])
    earlier["opened"] -= pd.to_timedelta(random.integers(1, 1500, len(earlier)), "D")
    later = people.assign(missed_payments=np.where(labels[TARGET] == "yes", 9, 0))
    later["opened"] += pd.to_timedelta(random.integers(0, 180, len(later)), "D")
    loans = pd.concat([earlier, later]).sort_values("opened", kind="stable")
    return loans.astype({"opened": str}).reset_index()
