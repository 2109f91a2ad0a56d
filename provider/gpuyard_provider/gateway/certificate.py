"""The gateway's self-signed certificate. Clients trust it by its hash on chain, so it needs no domain."""

import datetime
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from gpuyard_protocol.errors import InputError
from gpuyard_protocol.local.files import read_text, write_private


def write_certificate(path: Path) -> None:
    """One PEM file with the key and the certificate."""
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "gpuyard gateway")])
    certificate = x509.CertificateBuilder(
        issuer_name=name,
        subject_name=name,
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=datetime.datetime(2020, 1, 1),
        not_valid_after=datetime.datetime(2120, 1, 1),
    ).sign(key, hashes.SHA256())
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    write_private(path, private + certificate.public_bytes(pem))


def certificate_hash(path: Path) -> str:
    """Makes a new certificate if there is none: the daemon publishes whichever it has."""
    if not path.exists():
        write_certificate(path)
    try:
        return x509.load_pem_x509_certificate(read_text(path).encode()).fingerprint(hashes.SHA256()).hex()
    except ValueError:
        raise InputError(f"{path} is not a certificate. Delete it, and a new one is made.") from None
