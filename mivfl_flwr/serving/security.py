"""Who may connect: TLS, client certificates and the callers' token."""

import ssl
from dataclasses import dataclass
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding

from mivfl_flwr.errors import MIVFLError

SHORTEST_TOKEN = 16


@dataclass(frozen=True)
class Identity:
    """A certificate and its key, in PEM files."""

    certificate: Path
    key: Path | None  # None if it is in the certificate's file

    def load_into(self, context: ssl.SSLContext) -> ssl.SSLContext:
        try:
            context.load_cert_chain(self.certificate, self.key, password="")
        except OSError as error:
            raise MIVFLError(
                f"{self.certificate} and {self.key or 'its key'} are not a PEM certificate and "
                f"its key without a passphrase: {error.strerror}."
            ) from None
        return context


def accepting(own: Identity, clients: Path | None) -> ssl.SSLContext:
    """Return a server's context. With `clients`, only they or those that they signed get in."""
    context = own.load_into(ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER))
    if clients:
        context.verify_mode = ssl.CERT_REQUIRED
        _trust(context, clients)
    return context


def connecting(own: Identity, servers: Path | None) -> ssl.SSLContext:
    """Return a client's context, which trusts `servers` or else the system's authorities."""
    context = own.load_into(ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))
    if servers:
        _trust(context, servers)
    else:
        context.load_default_certs()
    return context


def certificates(path: Path) -> list[bytes]:
    """Return the certificates in a PEM file, as DER."""
    found = x509.load_pem_x509_certificates(path.read_bytes())
    return [certificate.public_bytes(Encoding.DER) for certificate in found]


def read_token(path: Path) -> bytes:
    token = path.read_text("utf-8-sig", errors="replace").strip()
    if len(token) < SHORTEST_TOKEN or not all("!" <= letter <= "~" for letter in token):
        raise MIVFLError(
            f"{path} must hold one token of at least {SHORTEST_TOKEN} ASCII characters, without "
            "spaces. `openssl rand -hex 32` makes one."
        )
    return token.encode()


def _trust(context: ssl.SSLContext, path: Path) -> None:
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # so that one certificate can be pinned
    try:
        context.load_verify_locations(path)
    except OSError as error:
        raise MIVFLError(f"{path} holds no PEM certificate: {error.strerror}.") from None
