"""For a party's officer: what will leave under a policy, and a log of what did."""

import hashlib
import json
from datetime import UTC, datetime
from functools import cache
from pathlib import Path

from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.io.logs import Log
from mivfl_flwr.party.policy import Policy
from mivfl_flwr.records import Packet

log_at = cache(Log)  # one for each path, since it remembers a failed write


def forecast(policy: Policy, *, keyed: bool, opted_out: int) -> dict[str, str]:
    """Say, topic by topic, what a run may get."""
    fewest = policy.min_intersection if policy.min_scored is None else policy.min_scored
    most = "any number" if policy.max_scored is None else f"at most {policy.max_scored:,}"
    leaving = {
        "runs": " and ".join(policy.actions) or "none",
        "methods": "any" if policy.methods is None else " and ".join(policy.methods) or "none",
        "IDs": "all of them in the clear, if the coordinator asks"
        if policy.plain_ids
        else "blinded: the server learns which of its own IDs you hold, and how many you have",
        "live scoring": "the server names each ID in the clear, and learns if you hold it"
        if "serve" in policy.actions
        else "none",
        "what-if": "you learn who is flagged and by how much, and the server the proposed values"
        if "what-if" in policy.actions
        else "none",
        "rows": f"training on at least {policy.min_intersection:,}; scoring at least {fewest:,} "
        f"in a run and {most} for a model; {opted_out:,} opted out",
        "columns": "the names, kinds and missing shares above, and the file's path and date",
        "sketches": "none; a private matching tells the server which columns are close"
        if policy.sketches
        else "none, and no column is matched",
        "drift": "each column's figures, for a batch of 50 rows or more"
        if policy.drift
        else "only that a column has crossed a threshold; the figures stay in your log",
        "outputs": "a logit and an embedding for each row"
        if policy.embeddings
        else "a logit for each row, and no embedding",
        "scores": "how much each column matters in a row, without a sign",
        "effects": "signed, for the columns that are given as reasons; also the judge's outputs "
        "and the paper method's slopes, which say as much"
        if policy.effects
        else "none",
        "words": "of a text, those that it offers as reasons"
        if policy.words
        else f"none, but {'keyed' if keyed else 'REVERSIBLE'} tags of a text's best words"
        if policy.tags(keyed=keyed)
        else "none",
        "log": str(policy.log or "none is kept"),
    }
    if policy.methods != ("scorecard",):
        return leaving
    return leaving | {
        "outputs": "a logit for each row, under a mask that only the parties' sum removes",
        "scores": "none",
        "effects": f"in each row, up to {policy.max_k or 'k'} of {policy.min_points} points or "
        "more, and the adverse ones among them; for a notice that has none, one of any size"
        if policy.effects
        else "none, which rules the scorecard out",
    }


def record(log: Path, packet: Packet) -> None:
    """Append an answer as a line of JSON: its text in full, and a digest of each array."""
    line = {
        "version": 1,
        "time": datetime.now(UTC).isoformat(timespec="seconds"),
        "bytes": sum(array.nbytes for array in packet),
        "answer": json.loads(packet[0].tobytes()),
        "arrays": {
            place: {"shape": array.shape, "sha256": hashlib.sha256(array.tobytes()).hexdigest()}
            for place, array in enumerate(packet[1:], 1)
        },
    }
    try:
        log_at(log).append([line])
    except OSError as error:
        raise MIVFLError(
            f"It cannot write its log, so it sends nothing: {error.strerror}."
        ) from None
