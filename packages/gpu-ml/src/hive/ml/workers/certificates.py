"""Creates the TLS certificate of one Dask cluster. Only holders of its key can join."""

from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from distributed.security import Security

# Dask's own certificates start at once, which a node with a slow clock reports as a timeout.
BACKDATED = timedelta(days=30)
LIFETIME = timedelta(days=365)


@dataclass(frozen=True)
class Credentials:
    """A certificate and its private key, both in PEM form."""

    certificate: str
    key: str = field(repr=False)

    def security(self) -> Security:
        """Return Dask's settings for mutual TLS with this certificate in every role."""
        roles = ("client", "scheduler", "worker")
        return Security(  # type: ignore[no-untyped-call]
            require_encryption=True,
            tls_ca_file=self.certificate,
            **{f"tls_{role}_cert": self.certificate for role in roles},
            **{f"tls_{role}_key": self.key for role in roles},
        )


def new_credentials() -> Credentials:
    """Generate a new key and a self-signed certificate for it."""
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "hive-ml")])
    now = datetime.now(UTC)
    certificate = x509.CertificateBuilder(
        issuer_name=name,
        subject_name=name,
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=(now - BACKDATED).replace(tzinfo=None),
        not_valid_after=(now + LIFETIME).replace(tzinfo=None),
    ).sign(key, hashes.SHA256())
    pem = serialization.Encoding.PEM
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return Credentials(certificate.public_bytes(pem).decode(), secret.decode())
