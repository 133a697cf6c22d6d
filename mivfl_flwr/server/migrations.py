"""How the server's stored records change from each format version to the next."""

from typing import Any

from mivfl_flwr.notes import Note


def _checkpoint_1(state: dict[str, Any]) -> None:
    training = state["training"] = state.pop("learning")
    explained = state["explained"] = state.pop("findings")
    training["is_train"], training["losses"] = training.pop("training"), state.pop("losses")
    if training["fits"].pop("additive", None):  # a second predictor, which has no successor
        state["model"]["heads"].pop("additive", None)
        for party in state["model"]["parties"]:
            state["notices"].setdefault(party, []).append({"kind": "drop", "network": "additive"})
    for fit in training["fits"].values():
        del fit["interacts"]
    for contrast in training["contrasts"]:
        contrast["update"] = contrast.pop("nudge")
    judge = {"fixed": training.pop("fixed"), "curve": training.pop("curve")}
    judge |= {"rows": explained.pop("judged_rows"), "logits": explained.pop("judged")}
    allowed = all(terms["effects"] for terms in state["alignment"]["terms"].values())
    state["judge"] = judge if allowed and state["model"]["settings"]["judge"] else None
    state["notes"] = [Note.parse(line).model_dump() for line in state["notes"]]


def _checkpoint_2(state: dict[str, Any]) -> None:
    """A scorecard's protocol has changed, so its job goes back to the start."""
    model = state["model"]
    model["settings"]["strict"] = model["settings"].get("strict") or None
    if model["settings"]["method"] == "scorecard":
        state.clear()
        state["model"] = model
        return
    state.pop("scorecard", None)
    for part, gone in (("alignment", "wrapped"), ("alignment", "nonces"), ("explained", "winners")):
        state[part].pop(gone, None)
    state["explained"].pop("adverse", None)  # it lacks effects, so it is chosen again if need be
    stages = {"fast": 5, "paper": 7}.get(model["settings"]["method"], state["stage"])
    adverse = stages + (model["settings"]["suppression"] == "adversarial") + 3
    state["stage"] = min(state["stage"], adverse)


CHECKPOINT = {1: _checkpoint_1, 2: _checkpoint_2}
