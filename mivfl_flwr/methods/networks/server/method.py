"""What the methods with networks have in common at the server."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from mivfl_flwr.methods.networks.own_head import probe
from mivfl_flwr.methods.networks.server import explaining, faithfulness, joining
from mivfl_flwr.methods.networks.server.notices import SelectAdverse, WordNotices
from mivfl_flwr.models.links import Matrix
from mivfl_flwr.own_parts import HeadNetwork
from mivfl_flwr.protocol import messages as m
from mivfl_flwr.server import absence
from mivfl_flwr.server.evaluation import evidence, scoring
from mivfl_flwr.server.method import Method, Stages
from mivfl_flwr.server.model import ServerModel
from mivfl_flwr.server.stages.notices import FindShortfalls
from mivfl_flwr.server.state import ExplainedRows, State


class NetworkMethod(Method):
    @staticmethod
    def probe(model: ServerModel, network: HeadNetwork) -> list[float]:
        return probe(network, len(model.parties), model.embedding)

    def explaining(self, k: int | None = None, toward: bool = False) -> Stages:
        reasons: Stages = [explaining.SelectTopK(k), explaining.MeasureEffects()]
        reasons = [explaining.SelectToward(k)] if toward else reasons
        return [explaining.Predict(), *reasons, SelectAdverse(), WordNotices(), FindShortfalls()]

    @torch.no_grad()
    def without(self, model: ServerModel, explained: ExplainedRows, party: str) -> Matrix:
        outputs = explained.outputs
        mean = np.broadcast_to(explained.at(party, outputs[party]).mean(0), outputs[party].shape)
        others = joining.in_order(model, outputs | {party: mean * explained.held[party][:, None]})
        logits = joining.finished_head(model, m.ALL)(others).numpy()
        return np.asarray(logits + absence.logits(model, explained, but=party))

    def judged(self, state: State, truth: NDArray[Any]) -> dict[str, Any]:
        model, judge, judged, curve = state.model, state.judge, None, []
        if judge and judge.logits:
            alone = faithfulness.from_masks(model, state.training, state.explained)
            judged = faithfulness.of_reasons(model, judge, truth)
            judged["mask_alone"] = scoring.score(model.target, alone, truth)
            curve = [{"k": k, "loss": loss} for k, loss in sorted(judge.curve.items())]
        warnings = faithfulness.warnings(judged, model.settings.judge, scoring.error(model.target))
        warnings += evidence.against_random(judged, len(model.leads()) - model.k)
        return {"faithfulness": judged, "k_curve": curve, "warnings": warnings}
