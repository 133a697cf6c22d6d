"""A party's keys for masked sums: its own secret, one key with each other party, one with all."""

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
    common: str  # which all parties hold, and the server does not
    pairs: dict[str, str]

    @property
    def own_key(self) -> Key:
        return Key(bytes.fromhex(self.own))

    @property
    def common_key(self) -> Key:
        return Key(bytes.fromhex(self.common))

    @property
    def pair_keys(self) -> dict[str, Key]:
        return {party: Key(bytes.fromhex(key)) for party, key in self.pairs.items()}


@dataclass(frozen=True)
class KeyAgreement:
    """One party's side of agreeing on a model's keys, through a server that learns none."""

    party: str
    model: str
    seed: int
    secret: Key
    sketch_key: SharedKey | None

    @property
    def own(self) -> Key:
        return self.secret.derive("noise", self.party)

    def public_key(self) -> m.PublicKey:
        key = masks.public_key(self._private).hex()
        return m.PublicKey(key=key, signature=self._signature(self.party, key))

    def wrapped(self, keys: Mapping[str, m.PublicKey]) -> dict[str, str]:
        """Return the common key for each other party, if it falls to this one to draw it."""
        pairs = self._pairs(keys)
        if self.sketch_key or self.party != min(keys):
            return {}
        return {party: masks.wrap(self._drawn(keys), pair).hex() for party, pair in pairs.items()}

    def keyring(self, keys: Mapping[str, m.PublicKey], wrapped: str | None) -> Keyring:
        pairs = self._pairs(keys)
        if self.sketch_key:
            common = Key(self.sketch_key.secret).derive("common")
        elif self.party == min(keys):
            common = self._drawn(keys)
        else:
            try:
                common = masks.unwrap(bytes.fromhex(wrapped or ""), pairs[min(keys)])
            except ValueError as error:
                raise MIVFLError(f"The key from party {min(keys)!r} is no use: {error}.") from None
        hexes = {party: key.secret.hex() for party, key in pairs.items()}
        return Keyring(own=self.own.secret.hex(), common=common.secret.hex(), pairs=hexes)

    @property
    def _private(self) -> Key:
        return self.secret.derive("X25519", self.party, self.model)

    def _drawn(self, keys: Mapping[str, m.PublicKey]) -> Key:
        return self.secret.derive("common", sorted(keys), self.seed)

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


def new_nonce(own: Key, source: int) -> str:
    """Return a fresh nonce that holds only while the party's data and options, `source`, do."""
    return _tagged(own, source, secrets.token_hex(16))


def check_nonce(own: Key, source: int, nonce: str) -> None:
    if not hmac.compare_digest(nonce, _tagged(own, source, nonce[:32])):
        raise MIVFLError(
            "The request lacks a nonce that it gave for its data as that is now. If its file, "
            "options or policy have changed since this job began, run again."
        )


def _tagged(own: Key, source: int, random: str) -> str:
    return random + own.derive("nonce", source, random).secret[:16].hex()
