"""The training methods. Each is a class at the server and a class at the parties.

They are named and not imported, so that neither side loads the other's code.
"""

from pkgutil import resolve_name
from typing import Any

METHODS = {
    "fast": (
        "mivfl_flwr.methods.fast.server.method:Fast",
        "mivfl_flwr.methods.fast.party:FastLearner",
    ),
    "scorecard": (
        "mivfl_flwr.methods.scorecard.server.method:Scorecard",
        "mivfl_flwr.methods.scorecard.party.learner:ScorecardLearner",
    ),
    "paper": (
        "mivfl_flwr.methods.paper.server.method:Paper",
        "mivfl_flwr.methods.paper.party:PaperLearner",
    ),
}


# What a refusal says, wherever it points to the fast method.
FAST_DISCLOSES = (
    "The fast method discloses the training labels to every party, and lets the label holder "
    "infer the parties' columns."
)


def checked_method(name: str) -> str:
    if name not in METHODS:
        raise ValueError(f"should be one of {', '.join(METHODS)}")
    return name


def server_class(method: str) -> Any:
    return resolve_name(METHODS[method][0])


def learner_class(method: str) -> Any:
    return resolve_name(METHODS[method][1])
