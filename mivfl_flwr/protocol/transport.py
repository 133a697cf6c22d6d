"""How a packet rides in a Flower message.

The records bear the names under which Flower carries a `NumPyClient`'s arguments and
results, so the same content serves apps with handlers and apps with a `client_fn`.
Those names are a convention of Flower's, and only this module knows them.
"""

from collections.abc import Mapping
from typing import Any

from flwr.app import ArrayRecord, ConfigRecord, RecordDict

from mivfl_flwr.records import Packet

# Our handlers are named, so they sit beside an app's own default handlers.
ACTION = "mivfl"

# The records of arrays and of scalars, in each direction.
REQUEST = ("fitins.parameters", "fitins.config")
REPLY = ("fitres.parameters", "fitres.metrics")

# An app with a `client_fn` rejects named handlers, and can be asked this instead.
NO_HANDLERS = "Invalid message type"
PROBE = "get_properties"


def to_content(names: tuple[str, str], packet: Packet, scalars: Mapping[str, Any]) -> RecordDict:
    """Wrap a packet as the content of a `REQUEST` or a `REPLY`."""
    return RecordDict({names[0]: ArrayRecord(packet), names[1]: ConfigRecord({**scalars})})


def from_content(names: tuple[str, str], content: RecordDict) -> tuple[Packet, dict[str, Any]]:
    """Unwrap content, whatever order its arrays arrived in. A damaged packet comes out empty."""
    arrays = content.array_records.get(names[0], ArrayRecord())
    scalars = dict(content.config_records.get(names[1], {}))
    try:
        return [arrays[key].numpy() for key in sorted(arrays, key=int)], scalars
    except (EOFError, MemoryError, TypeError, ValueError):
        return [], scalars


def probe() -> RecordDict:
    """Return the content of a `PROBE`, which changes nothing at any client."""
    return RecordDict({"getpropertiesins.config": ConfigRecord()})


def probed(content: RecordDict) -> dict[str, Any]:
    """Return the properties in a reply to a `PROBE`."""
    return dict(content.config_records.get("getpropertiesres.properties", {}))
