"""A party's keys for masked sums: its own secret, and one key with each other party."""

import hmac
import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from mivfl_flwr.crypto import masks
from mivfl_flwr.crypto.keys import KEY_BYTES, Key
from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.io.storage import Stored
from mivfl_flwr.party.keys import SharedKey
from mivfl_flwr.protocol import messages as m
from mivfl_flwr.records import Record


class PartySecret(Stored):
    """What a party's noise and keys come from. It lasts, so that a job's noise repeats."""

    FORMAT = "mivfl-party-secret"
    VERSION = 1

    key: str

    @classmethod
    def open(cls, state_dir: Path) -> Self:
        if not (path := state_dir / "secret.safetensors").exists():
            cls(key=secrets.token_hex(KEY_BYTES)).save(path)
        return cls.load(path)


class Keyring(Record):
    """The keys of one model, in hexadecimal."""

    own: str
    pairs: dict[str, str]

    @property
    def own_key(self) -> Key:
        return Key(bytes.fromhex(self.own))

    @property
    def pair_keys(self) -> dict[str, Key]:
        return {party: Key(bytes.fromhex(key)) for party, key in self.pairs.items()}


@dataclass(frozen=True)
class KeyAgreement:
    """One party's side of agreeing on a model's keys, through a server that learns none."""

    party: str
    model: str
    secret: Key
    sketch_key: SharedKey | None

    @property
    def own(self) -> Key:
        return self.secret.derive("noise", self.party)

    @property
    def blinding(self) -> Key:
        """The key under which the bands of sketches are matched."""
        return self.secret.derive("bands", self.party, self.model)

    def public_key(self) -> m.PublicKey:
        key = masks.public_key(self._private).hex()
        return m.PublicKey(key=key, signature=self._signature(self.party, key))

    def keyring(self, keys: Mapping[str, m.PublicKey]) -> Keyring:
        pairs = {party: key.secret.hex() for party, key in self._pairs(keys).items()}
        return Keyring(own=self.own.secret.hex(), pairs=pairs)

    @property
    def _private(self) -> Key:
        return self.secret.derive("X25519", self.party, self.model)

    def _signature(self, party: str, key: str) -> str | None:
        signed = f"public key {self.model} {key} {party}"
        return self.sketch_key.digest(signed).hex() if self.sketch_key else None

    def _pairs(self, keys: Mapping[str, m.PublicKey]) -> dict[str, Key]:
        if keys.get(self.party) != self.public_key():
            raise MIVFLError("Its public key was changed on the way, or its state folder was.")
        pairs = {}
        for party in keys.keys() - {self.party}:
            theirs, expected = keys[party], self._signature(party, keys[party].key)
            if not hmac.compare_digest(theirs.signature or "", expected or ""):
                raise MIVFLError(f"The public key of {party!r} is not signed with its sketch key.")
            try:
                pairs[party] = masks.agree(self._private, bytes.fromhex(theirs.key))
            except ValueError as error:
                raise MIVFLError(f"The public key of {party!r} is no use: {error}.") from None
        return pairs
