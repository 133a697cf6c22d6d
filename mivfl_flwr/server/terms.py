"""Fit a training job to what the parties allow, before any of it is asked of them."""

from mivfl_flwr.config.settings import DEPLOYED_ALIGNMENT, Settings
from mivfl_flwr.errors import MIVFLError, PartyError
from mivfl_flwr.notes import Note, info, warning
from mivfl_flwr.protocol.messages import Terms
from mivfl_flwr.server.state import JudgeResults, State

FEWEST_ROWS = 10
WITHOUT = {
    "embeddings": "so the model is additive",
    "effects": "so its reasons have no sign",
    "sketches": "so copies of its columns go unnoticed",
}


def for_deployment(settings: Settings, *, dry: bool = False) -> Settings:
    """Return the settings with private alignment as the default, once ε has been chosen."""
    if settings.label_epsilon is None and not dry:
        raise MIVFLError(
            "Training shows the parties the training labels. Set label-epsilon to a number, such "
            "as 2, to randomise them first, or to 'off' to accept that."
        )
    return settings.model_copy(update={"alignment": settings.alignment or DEPLOYED_ALIGNMENT})


def apply(state: State, *, deployed: bool) -> None:
    """Give up what a party withholds, unless the settings insist, and say so."""
    model, alignment = state.model, state.alignment
    if alignment.withholding("embeddings") and model.settings.head is None:
        model.embedding = 0
    for what, outcome in WITHOUT.items():
        for party in alignment.withholding(what):
            text = f"Its policy lets no {what} leave, {outcome}."
            state.notes.append(info("policy", text, party=party))
    if model.settings.judge and not alignment.withholding("effects"):  # it gives effects away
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
    if model.settings.suppression == "sketches":
        state.notes += _check_keys(alignment.terms, deployed)


def _check_keys(by_party: dict[str, Terms], deployed: bool) -> list[Note]:
    holders: dict[str | None, list[str]] = {}
    for party, terms in by_party.items():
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
    text = (
        "the parties have no sketch key. The server therefore knows the projections, and can "
        "rebuild much of a yes/no column from its sketch. Give every party the same `sketch-key` "
        "in its --node-config."
    )
    return [warning("sketch-key", text)] if None in holders and deployed else []
