"""The errors that a user can act on."""

REFUSAL = "Its policy (`"  # how every refusal by a party begins


class MIVFLError(Exception):
    """A mistake in the input or a failure of the run, with its cause and remedy.

    A party passes these messages on to the server, so they may name files, columns
    and line numbers, but never a cell's value or an ID.
    """


class PartyError(MIVFLError):
    """A party failed, stayed silent or sent a reply that cannot be used."""

    def __init__(self, party: str, cause: str) -> None:
        super().__init__(party, cause)
        self.party = party
        self.cause = cause

    def __str__(self) -> str:
        return f"Party {self.party!r}: {self.cause}"
