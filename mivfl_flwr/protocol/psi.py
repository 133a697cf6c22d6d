"""Private set intersection, by openmined-psi's Diffie-Hellman protocol on the curve P-256.

The server blinds its IDs. A party blinds those again, and its own once. Taking its key
off, the server finds which of its IDs the party holds. The party learns only their number.
The raw container is used because the library's filters give false matches.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mivfl_flwr.errors import MIVFLError

POINT = 33  # bytes

Points = NDArray[np.uint8]
"""Blinded IDs: (n, POINT)."""


def library() -> Any:
    """Import openmined-psi, or say how to do without."""
    try:
        from private_set_intersection import python
    except ImportError:
        raise MIVFLError(
            "Private set intersection needs the extra `psi`: in the project's folder, run "
            "pip install '.[psi]'. It exists only for recent x86 Linux and Apple silicon. To send "
            "IDs in the clear instead, the coordinator sets alignment='plain' and each party's "
            "policy sets plain-ids = true."
        ) from None
    return python


class Question:
    """The server's IDs under a new key. One question serves every party."""

    def __init__(self, ids: Sequence[str]) -> None:
        self._ids, self._client = ids, library().client.CreateWithNewKey(True)
        self.blinded = _points(self._client.CreateRequest(list(ids)))

    def held(self, reblinded: Points, theirs: Points) -> set[str]:
        """Return the IDs that a party holds, given its `answer`."""
        psi = library()
        setup = psi.ServerSetup(raw={"encrypted_elements": _elements(theirs)})
        response = psi.Response(encrypted_elements=_elements(reblinded))
        try:
            return {self._ids[i] for i in self._client.GetIntersection(setup, response)}
        except RuntimeError:
            raise ValueError("they are not points of the curve") from None


def answer(blinded: Points, ids: Sequence[str]) -> tuple[Points, Points]:
    """Return the server's IDs blinded again, and a party's own in an order that hides theirs."""
    psi = library()
    server = psi.server.CreateWithNewKey(True)
    request = psi.Request(reveal_intersection=True, encrypted_elements=_elements(blinded))
    setup = server.CreateSetupMessage(0.0, len(blinded), list(ids), psi.DataStructure.RAW)
    return _points(server.ProcessRequest(request)), _points(setup.raw)


def _points(message: Any) -> Points:
    return np.frombuffer(b"".join(message.encrypted_elements), np.uint8).reshape(-1, POINT)


def _elements(points: Points) -> list[bytes]:
    return [point.tobytes() for point in points]
