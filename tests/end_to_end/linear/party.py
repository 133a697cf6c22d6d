import numpy as np

from mivfl_flwr.party.learner import Learner
from mivfl_flwr.protocol import messages as m


class LinearLearner(Learner):
    def train(self, instruction, snapshot, rows):
        request = instruction.request
        slopes = np.linalg.lstsq(rows.inputs[request.rows], request.targets)[0]
        snapshot.best.networks[m.ALL] = {"slopes": slopes}
        return m.Outputs(outputs={})

    def explain(self, request, model, inputs):
        terms = inputs * model.networks[m.ALL]["slopes"][:, 0]
        effects = np.add.reduceat(terms, np.unique(model.groups(), return_index=True)[1], 1)
        if isinstance(request, m.GetOutputs):
            return m.Outputs(outputs={m.ALL: effects.sum(1, keepdims=True)})
        if isinstance(request, m.GetScores):
            return m.Scores(scores=abs(effects), totals=abs(effects).sum(1))
        return m.Effects(effects=effects * request.mask, outputs={})

    def logits(self, model):
        return lambda inputs: inputs @ model.networks[m.ALL]["slopes"]
