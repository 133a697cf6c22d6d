"""A party's side of split back-propagation.

No autograd graph outlives a message. The backward pass repeats the forward one, with
the same weights and rows, and applies the gradient that the server sent.
"""

import torch
from torch import Tensor, nn

from mivfl_flwr.methods.networks import game
from mivfl_flwr.methods.networks.descent import step_once
from mivfl_flwr.methods.networks.party import leaks
from mivfl_flwr.methods.networks.party.builder import NetworkBuilder
from mivfl_flwr.methods.networks.tensors import weights_of
from mivfl_flwr.party.state import PreparedRows, Snapshot
from mivfl_flwr.protocol import messages as m

NOISE = 0.3


def propagate(
    request: m.Propagate, snapshot: Snapshot, builder: NetworkBuilder, prepared: PreparedRows
) -> m.Activations:
    """Update the networks from the last mini-batch, then run them on the next."""
    backward = request.backward
    needed = dict.fromkeys([*(backward.gradients if backward else ()), *request.networks])
    networks = {name: builder.network(name, snapshot.latest[name]) for name in needed}
    reply = m.Activations(outputs={}, slopes={})
    if backward:
        if m.ALL in backward.gradients and m.ALL not in snapshot.moments:
            # The untrained predictor is constant, so its gradient is the label on another scale.
            labels = backward.gradients[m.ALL][:, : builder.model.logits]
            reply.notes = leaks.notes(builder.model, prepared.inputs, backward.batch.rows, labels)
        for name, gradient in backward.gradients.items():
            outputs, _ = _forward(name, networks[name], backward.batch, builder, prepared)
            loss = (outputs * builder.tensor(gradient)).sum()
            moments = snapshot.moments.get(name)
            snapshot.moments[name] = step_once(networks[name], loss, backward.rate, moments)
            snapshot.latest[name] = weights_of(networks[name])
    for name in request.networks:
        with torch.set_grad_enabled(request.batch.mask is not None):
            outputs, mask = _forward(name, networks[name], request.batch, builder, prepared)
        reply.outputs[name] = outputs.numpy(force=True)
        if mask is not None:
            # With these the server can reach the explainer, which saves a third exchange.
            slopes = [torch.autograd.grad(h.sum(), mask, retain_graph=True) for h in outputs.T]
            reply.slopes[name] = torch.stack([slope for (slope,) in slopes], 1).numpy(force=True)
    return reply


def _forward(
    name: str, network: nn.Module, batch: m.Batch, builder: NetworkBuilder, prepared: PreparedRows
) -> tuple[Tensor, Tensor | None]:
    """Return a network's outputs, and the mask that they depend on, if any."""
    rows, mask = builder.rows(prepared.inputs[batch.rows]), None
    if name == m.EXPLAINER:
        return game.local_importance(network, rows) + builder.log_suppression(rows), None
    if name == m.SUPPRESSOR:
        noise = torch.zeros_like(rows.inputs)
        if batch.noise is not None:
            noise.normal_(
                0, NOISE, generator=torch.Generator(noise.device).manual_seed(batch.noise)
            )
        return network(rows.visible(), noise), None
    if batch.mask is not None:
        mask = builder.tensor(batch.mask).requires_grad_()
        rows = rows.showing(1 - mask if name == m.UNSELECTED else mask)
    return network(rows.visible(), rows.mask), mask
