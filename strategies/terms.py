"""Fit a training job to what the parties allow, before any of it is asked of them."""

from mivfl_flwr.errors import MIVFLError, PartyError
from mivfl_flwr.settings import Settings

from .state import State

FEWEST_ROWS = 10
WITHOUT = {
    "embeddings": "so the model is additive",
    "effects": "so its reasons have no sign",
    "sketches": "so copies of its columns go unnoticed",
}


def for_deployment(settings: Settings) -> Settings:
    """Return the settings with private alignment as the default, once ε has been chosen."""
    if settings.label_epsilon is None:
        raise MIVFLError(
            "Training shows the parties the training labels. Set label-epsilon to a number, such "
            "as 2, to randomise them first, or to 'off' to accept that."
        )
    return settings.model_copy(update={"alignment": settings.alignment or "psi"})


def honour(state: State, *, deployed: bool) -> None:
    """Give up what a party withholds, unless the settings insist, and say so."""
    model, alignment = state.model, state.alignment
    if alignment.withholding("embeddings") and model.settings.head is None:
        model.embedding = 0
    for what, outcome in WITHOUT.items():
        for party in alignment.withholding(what):
            state.note(party, [f"Its policy lets no {what} leave, {outcome}."])
    for party, terms in alignment.terms.items():
        trained = state.learning.among(state.learning.training).count(party)
        if trained < min(FEWEST_ROWS, state.learning.training.sum()):
            raise PartyError(party, f"It holds only {trained} training row(s). Leave it out.")
        tested = state.findings.count(party) if state.findings.ids else 0
        if terms.max_scored is not None and tested > terms.max_scored:
            raise PartyError(
                party,
                f"Its policy (`max-scored`) lets a model score {terms.max_scored:,} rows, and "
                f"there are {tested:,} test rows. Lower test-share.",
            )
    if model.settings.suppression == "sketches":
        _check_keys(state, deployed)


def _check_keys(state: State, deployed: bool) -> None:
    holders: dict[str | None, list[str]] = {}
    for party, terms in state.alignment.terms.items():
        if terms.sketches:
            holders.setdefault(terms.sketch_key, []).append(party)
    if len(holders) > 1:
        camps = "; ".join(
            f"{names}: {'a key' if key else 'none'}" for key, names in holders.items()
        )
        raise MIVFLError(
            f"The parties do not hold the same sketch key ({camps}), so no shared column could "
            "be found. Each needs the same file as `sketch-key` in its --node-config."
        )
    if None in holders and deployed:
        state.notes.append(
            "Warning: the parties have no sketch key. The server therefore knows the projections, "
            "and can rebuild much of a yes/no column from its sketch. Give every party the same "
            "`sketch-key` in its --node-config."
        )
