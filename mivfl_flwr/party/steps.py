"""The steps that run a party's networks: each loads its state, computes and stores it."""

from mivfl_flwr import messages as m
from mivfl_flwr.devices import assigned_device
from mivfl_flwr.maths.networks import Body
from mivfl_flwr.maths.tensors import repeatable
from mivfl_flwr.party import explaining, propagation, training
from mivfl_flwr.party.model import EncodedRows, PartyModel, Shelf
from mivfl_flwr.party.workbench import Workbench
from mivfl_flwr.seeds import derive


def train(
    instruction: m.Instruction,
    request: m.Train | m.FitExplainer | m.Propagate,
    shelf: Shelf,
    body: Body | None,
    device: str | None,
) -> m.Reply:
    """Move from the snapshot before this step to the one after it."""
    snapshot, prepared = shelf.before(instruction.step), shelf.rows()
    reply: m.Reply
    model = snapshot.best
    bench = Workbench(model, body)
    seed = derive(model.seed, model.party, request.kind, instruction.step)
    with repeatable(seed, device or assigned_device()):
        training.heed(instruction.notices, snapshot, bench)
        if isinstance(request, m.Train):
            reply = training.bulk_round(request, snapshot, bench, prepared)
        elif isinstance(request, m.Propagate):
            reply = propagation.propagate(request, snapshot, bench, prepared)
        else:
            reply = training.fit_explainer(request, snapshot, bench, prepared)
    shelf.after(instruction.step, snapshot)
    return reply


def save(instruction: m.Instruction, shelf: Shelf, body: Body | None, *, tested: int) -> None:
    """Turn the last snapshot into the finished model, unless that has been done."""
    if not shelf.finished:
        snapshot = shelf.before(instruction.step)
        training.heed(instruction.notices, snapshot, Workbench(snapshot.best, body))
        snapshot.best.tested = tested
        shelf.finish(snapshot.best)
    shelf.tidy()


def explain(
    request: m.Predict | m.Nominate | m.Justify,
    model: PartyModel,
    encoded: EncodedRows,
    notes: list[str],
    body: Body | None,
) -> m.Reply:
    """Predict or explain on the CPU, so that a result never depends on the device."""
    bench = Workbench(model, body, explaining.PRECISION)
    with repeatable(0):
        rows = bench.rows(encoded.inputs)
        match request:
            case m.Predict():
                return explaining.predict(bench, rows, notes)
            case m.Nominate():
                return explaining.nominate(request, bench, rows)
            case m.Justify():
                return explaining.justify(request, bench, rows)
