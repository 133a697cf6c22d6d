"""A key that the parties may share, to sign their public keys and to tag the words of texts."""

import hmac
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from mivfl_flwr.errors import MIVFLError

SHORTEST = 32  # characters; the server could guess a short key from its fingerprint


@dataclass(frozen=True)
class SharedKey:
    secret: bytes = field(repr=False)

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            secret = path.read_bytes().strip()
        except OSError as error:
            raise MIVFLError(f"Its sketch key {path} cannot be read: {error.strerror}.") from None
        if len(secret) < SHORTEST:
            raise MIVFLError(
                f"Its sketch key has fewer than {SHORTEST} characters. Make one with "
                "`openssl rand -hex 32`, and give it to the other parties alone."
            )
        return cls(secret)

    def fingerprint(self, model: str) -> str:
        """Return what lets the server see whether two parties hold the same key."""
        return self.digest(f"fingerprint {model}").hex()[:16]

    def digest(self, purpose: str) -> bytes:
        return hmac.digest(self.secret, purpose.encode(), "sha256")
