"""One run of the product, or of a pooled baseline, on a table that is dealt to parties."""

from dataclasses import dataclass, replace
from typing import Any, Literal

from simulations.datasets import synthetic
from simulations.datasets.ordinary import TABLES, ordinary
from simulations.datasets.public import public
from simulations.datasets.vertical import VerticalData
from simulations.experiments.lab import Figures, Lab, Trial
from simulations.experiments.mivfl_paper import baselines, federated

EXPLAINED = {"shap": 2000, "lime": 200, "saliency": 10_000}  # test rows, by each library
QUICK_ROWS = 1500
QUICK_SETTINGS = {"rounds": 4, "masked_rounds": 1, "steps": 20}


@dataclass(frozen=True)
class VerticalTrial(Trial):
    kind: Literal["federated", "boosting", "attributions"] = "federated"
    overlap: int = 0
    settings: tuple[tuple[str, Any], ...] = ()

    @property
    def guide(self) -> Trial | None:
        """The default run without overlap, whose importances say which columns to share."""
        return VerticalTrial(self.data, self.seed) if self.overlap else None

    def load(self, lab: Lab) -> VerticalData:
        if self.data in synthetic.NAMES:
            rows = QUICK_ROWS if lab.quick else synthetic.ROWS
            return synthetic.synthetic(self.data, self.seed, rows)
        if self.data in TABLES:
            data = ordinary(self.data, self.seed)
        else:
            data = public(self.data, lab.data, self.seed)
        if not lab.quick or len(data.labels) <= QUICK_ROWS:
            return data
        features = data.features.sample(QUICK_ROWS, random_state=self.seed)
        return replace(
            data,
            features=features.reset_index(drop=True),
            labels=data.labels[features.index],
            k=min(data.k, features.shape[1] // 2),
        )

    def run(self, lab: Lab, guidance: Figures) -> Figures:
        data = self.load(lab)
        if self.overlap:
            data = data.overlapping(data.important(guidance["ranking"]), self.overlap, self.seed)
        if self.kind == "boosting":
            return baselines.boosting(data, self.seed)
        if self.kind == "attributions":
            return baselines.attributions(
                data, self.seed, dict.fromkeys(EXPLAINED, 10) if lab.quick else EXPLAINED
            )
        return federated.measure(data, **self.chosen(lab))

    def chosen(self, lab: Lab) -> dict[str, Any]:
        """Return the settings to train with."""
        return {"method": "fast", "seed": self.seed, **dict(self.settings)} | (
            QUICK_SETTINGS if lab.quick else {}
        )
