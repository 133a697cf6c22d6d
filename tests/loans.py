"""A bank with one row for each applicant, and a bureau with one for each of their loans."""

import numpy as np
import pandas as pd

from mivfl_flwr import Reading
from tests.support import Federation, coin, noise

LOANS = Reading(aggregate="count,sum,mean,min,max,latest", time="opened")


def borrowers(rows=400):
    """Default rises with the `arrears` of earlier loans. A tenth have only a loan with no date."""
    random = np.random.default_rng(0)
    applied = pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(0, 300, rows), "D")
    owners = random.permutation(np.repeat(np.arange(rows), random.integers(1, 5, rows)))
    loans = pd.DataFrame(
        {
            "opened": applied[owners] - pd.to_timedelta(random.integers(1, 9, len(owners)), "D"),
            "arrears": random.poisson(1, len(owners)),
            "balance": random.gamma(2, 900, len(owners)).round(2),
            "status": random.choice(["open", "closed", "late"], len(owners)),
        }
    )
    loans.loc[owners % 10 == 0, "opened"] = pd.NaT
    arrears = np.bincount(owners, loans["arrears"] * loans["opened"].notna())
    federation = Federation.of(coin(random, 1.5 * arrears - 3), bank=noise(random, rows, "b", 2))
    federation.labels["applied"] = applied
    federation.tables["bureau"] = loans.assign(id=federation.labels["id"].to_numpy()[owners])
    return federation


def with_later_loans(federation):
    """Add loans that give the label away, at dawn of the day of each application and after it."""
    labels = federation.labels
    later = [
        pd.DataFrame({"id": labels["id"], "opened": labels["applied"] + pd.Timedelta(hours=hours)})
        for hours in (0, 5, 900)
    ]
    later = pd.concat(later).assign(arrears=50 * labels["y"], balance=1e9, status="written off")
    loans = pd.concat([later, federation.tables["bureau"]]).sample(frac=1, random_state=0)
    return Federation(labels, federation.tables | {"bureau": loans})
