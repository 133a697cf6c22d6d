"""Fit a training job to what the parties allow, before any of it is asked of them."""

from mivfl_flwr.config.settings import DEPLOYED_ALIGNMENT, Settings
from mivfl_flwr.errors import MIVFLError, PartyError
from mivfl_flwr.notes import info
from mivfl_flwr.protocol.messages import Terms
from mivfl_flwr.server.state import JudgeResults, State

FEWEST_ROWS = 10
NO_KEY = (
    "The parties take each other's public keys on the server's word. To have them signed, give "
    "every party the same `sketch-key` in its --node-config."
)
WITHOUT = {
    "embeddings": "so the model is additive",
    "effects": "so its reasons have no sign",
    "sketches": "so copies of its columns go unnoticed",
}


def for_deployment(settings: Settings, *, shows_labels: bool) -> Settings:
    """Return the settings with private alignment as the default, once ε has been chosen."""
    if settings.label_epsilon is None and shows_labels:
        raise MIVFLError(
            "Training shows the parties the training labels. Set label-epsilon to a number, such "
            "as 2, to randomise them first, or to 'off' to accept that. Or set method to "
            "'scorecard', whose parties see no label."
        )
    return settings.model_copy(update={"alignment": settings.alignment or DEPLOYED_ALIGNMENT})


def apply(state: State, *, masks: bool) -> None:
    """Give up what a party withholds, unless the settings insist, and say so."""
    model, alignment = state.model, state.alignment
    if alignment.withholding("embeddings") and model.settings.head is None:
        model.embedding = 0
    for what, outcome in WITHOUT.items():
        for party in alignment.withholding(what) if what != "embeddings" or not masks else ():
            text = f"Its policy lets no {what} leave, {outcome}."
            state.notes.append(info("policy", text, party=party))
    if model.settings.judge and not (masks or alignment.withholding("effects")):
        state.judge = JudgeResults()
    for party, terms in alignment.terms.items():
        trained = state.training.among(state.training.is_train).count(party)
        if trained < min(FEWEST_ROWS, state.training.is_train.sum()):
            raise PartyError(party, f"It holds only {trained} training row(s). Leave it out.")
        tested = state.explained.count(party) if state.explained.ids else 0
        if terms.max_scored is not None and tested > terms.max_scored:
            raise PartyError(
                party,
                f"Its policy (`max-scored`) lets a model score {terms.max_scored:,} rows, and "
                f"there are {tested:,} test rows. Lower test-share.",
            )
    require_effects(state, "a cut-off's notices" if model.settings.decides else None)
    if masks and not share_a_key(alignment.terms) and state.deployed:
        state.notes.append(info("sketch-key", NO_KEY))


def require_effects(state: State, purpose: str | None) -> None:
    if purpose and (silent := state.alignment.withholding("effects")):
        raise PartyError(silent[0], f"Its policy (`effects`) rules out {purpose}.")


def checked_k(state: State, k: int | None) -> int:
    """Return k, or a default that is within every party's `max-k`."""
    chosen = state.model.checked_k(k)
    for party, terms in state.alignment.terms.items():
        if k and terms.max_k and k > terms.max_k:
            raise PartyError(party, f"Its policy (`max-k`) allows a k of at most {terms.max_k}.")
        chosen = min(chosen, terms.max_k or chosen)
    return chosen


def share_a_key(by_party: dict[str, Terms]) -> bool:
    holders: dict[str | None, list[str]] = {}
    for party, terms in by_party.items():
        holders.setdefault(terms.sketch_key, []).append(party)
    if len(holders) > 1:
        camps = "; ".join(
            f"{names}: {'a key' if key else 'none'}" for key, names in holders.items()
        )
        raise MIVFLError(
            f"The parties do not hold the same sketch key ({camps}), so they cannot "
            "sign or tag alike. Each needs the same file as `sketch-key` in its --node-config."
        )
    return None not in holders
