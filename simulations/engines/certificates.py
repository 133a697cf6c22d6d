"""Throwaway certificates for 127.0.0.1. A real deployment gets them from its own authority."""

import ipaddress
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from mivfl_flwr.io.storage import write_atomically


def write_certificates(folder: Path, names: Iterable[str]) -> None:
    """Write `ca.crt`, and for each name NAME.pem and NAME.key, which that authority signs."""
    authority, now = ec.generate_private_key(ec.SECP384R1()), datetime.now(UTC)

    def write(
        path: Path, key: ec.EllipticCurvePrivateKey, *extensions: x509.ExtensionType, critical: bool
    ) -> None:
        builder = x509.CertificateBuilder(
            issuer_name=x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "ca")]),
            subject_name=x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, path.stem)]),
            public_key=key.public_key(),
            serial_number=x509.random_serial_number(),
            not_valid_before=now - timedelta(hours=1),
            not_valid_after=now + timedelta(days=1),
        ).add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False)
        for extension in extensions:
            builder = builder.add_extension(extension, critical)
        write_atomically(path, builder.sign(authority, hashes.SHA384()).public_bytes(Encoding.PEM))

    signs = x509.KeyUsage(True, False, False, False, False, True, True, False, False)
    write(folder / "ca.crt", authority, x509.BasicConstraints(True, None), signs, critical=True)
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(authority.public_key())
    for name in names:
        key = ec.generate_private_key(ec.SECP384R1())
        write(folder / f"{name}.pem", key, address, issuer, critical=False)
        private = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
        write_atomically(folder / f"{name}.key", private)
