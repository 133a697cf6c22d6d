"""What the parties of the fast and the paper method are told of the labels."""

import numpy as np

from mivfl_flwr.models import links
from mivfl_flwr.protocol import messages as m
from simulations.audit.inference import Matrix
from simulations.audit.recording import Recording


def guesses(run: Recording, party: str) -> list[Matrix]:
    """Return guesses at the attacked rows' targets (n, C)."""
    model, training = run.state.model, run.state.training
    task, epsilon = model.target.task, model.settings.label_epsilon
    told, prior, gradients = np.zeros((3, training.count(party), model.target.logits))
    for request, _ in run.tap.of(party, m.Train):
        told[request.rows] = request.targets
        if (part := request.predictors.get(m.ALL)) and part.feedback:
            prior[request.rows] = part.feedback.logits
    for batch, _ in run.tap.of(party, m.Propagate):
        if batch.backward and m.ALL in batch.backward.gradients:
            rows, own = batch.backward.batch.rows, batch.backward.gradients[m.ALL]
            gradients[rows] = np.where(gradients[rows], gradients[rows], own[:, : told.shape[1]])
    found = [told, -gradients]  # a gradient is the prediction less the label
    if isinstance(epsilon, float) and task != "regression":
        lean = 2 * (told > 0.5) - 1 if task == "binary" else told > 0.5
        found.append(links.expectation(task, prior + epsilon * lean))
    return [training.spread(party, guess)[run.rows] for guess in found if np.ptp(guess)]
