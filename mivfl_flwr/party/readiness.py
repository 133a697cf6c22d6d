"""Find, before any run, what would stop a party in the middle of one."""

import logging

from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.io import folders
from mivfl_flwr.party.data.opening import open_data
from mivfl_flwr.party.disclosure import log_at
from mivfl_flwr.party.party import Party

logger = logging.getLogger(__name__)


def check(party: Party) -> None:
    """Raise the first fault. One in a further data set, which may be yet to come, is logged."""
    policy = party.policy
    if "train" in policy.actions:
        folders.check_writable(party.state_dir)
    if policy.log:
        log_at(policy.log).check()
    for name, source in party.sources.items():
        try:
            rows = len(open_data(source, party.id_column, party.reading, policy).ids())
        except MIVFLError as error:
            if name is None:
                raise
            logger.warning("Data set %r cannot be used yet: %s", name, error)
        else:
            logger.info("Party %r has %d rows in %s.", party.name, rows, name or "its data")
