"""The certificate that web shows: an administrator's, or one that `resman up` signs itself."""

import logging
import ssl
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from pathlib import Path
from typing import NoReturn

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from resman.local import files
from resman.local.errors import LocalError

logger = logging.getLogger(__name__)

LIFE = timedelta(days=820)  # Apple's systems refuse more than 825
RENEWAL = timedelta(days=30)
CLOCK_SKEW = timedelta(days=1)


class Certificate:
    """Checked as it is read, so that a fault is named before anything starts."""

    def __init__(self, path: Path, key_path: Path | None = None) -> None:
        self.path, self.key_path = path.absolute(), (key_path or path).absolute()
        try:
            self._leaf = x509.load_pem_x509_certificates(path.read_bytes())[0]
        except ValueError:
            raise LocalError(f"{path} holds no certificate in PEM. `openssl x509 -inform der` converts one.") from None
        self.names = _names_in(self._leaf)
        self.expires_at = self._leaf.not_valid_after_utc
        self.context = self._server_context()

    @property
    def pem(self) -> str:
        """Never the file's own text, which may hold the key."""
        return self._leaf.public_bytes(Encoding.PEM).decode()

    @property
    def fingerprint(self) -> str:
        return self._leaf.fingerprint(hashes.SHA256()).hex(":").upper()

    def covers(self, name: str) -> bool:
        name = name.lower()
        return name in self.names or (not _is_address(name) and f"*.{name.partition('.')[2]}" in self.names)

    def check_usable(self) -> None:
        if self.expires_at < datetime.now(UTC):
            raise LocalError(f"The certificate {self.path} expired on {self.expires_at:%Y-%m-%d}.")
        if not self.names:
            raise LocalError(f"The certificate {self.path} has no subjectAltName, so browsers would refuse it.")

    def _server_context(self) -> ssl.SSLContext:
        def refuse_passphrase() -> NoReturn:
            raise LocalError(f"The key {self.key_path} has a passphrase. `openssl pkey` removes it.")

        if b"PRIVATE KEY-----" not in self.key_path.read_bytes():
            raise LocalError(f"{self.key_path} holds no private key in PEM. Name the key's file with --key.")
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        try:
            context.load_cert_chain(self.path, self.key_path, refuse_passphrase)
        except ssl.SSLError as error:
            why = "it is another certificate's" if "MISMATCH" in str(error) else error.reason or "it is damaged"
            raise LocalError(f"Cannot use the key {self.key_path} with {self.path}: {why}.") from None
        return context


def self_signed(folder: Path, needed: Sequence[str], others: Sequence[str]) -> Certificate:
    """The one of an earlier run if it has the `needed` names, since each new one must be handed round again."""
    path, key_path = folder / "certificate.pem", folder / "certificate.key"
    if path.exists():
        kept = Certificate(path, key_path)
        if all(map(kept.covers, needed)) and kept.expires_at - RENEWAL > datetime.now(UTC):
            return kept
        logger.warning("%s lacks a name or is about to expire, and is replaced. Hand the new one round.", path)
        path.unlink()  # first, so that a crash never leaves it beside another's key
    key = ec.generate_private_key(ec.SECP256R1())
    files.write_private(key_path, key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode())
    files.write_private(path, _sign(key, [*needed, *others]).public_bytes(Encoding.PEM).decode())
    return Certificate(path, key_path)


def _sign(key: ec.EllipticCurvePrivateKey, names: Sequence[str]) -> x509.Certificate:
    """It is no authority, so whoever trusts it trusts it for these names alone."""
    serial, now = x509.random_serial_number(), datetime.now(UTC)
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, f"resman {serial % 2**32:08x}")])
    alternatives = [
        x509.IPAddress(ip_address(name)) if _is_address(name) else x509.DNSName(name.encode("idna").decode())
        for name in dict.fromkeys(names)
    ]
    return (
        x509.CertificateBuilder(subject, subject, key.public_key(), serial)
        .not_valid_before(now - CLOCK_SKEW)
        .not_valid_after(now + LIFE)
        .add_extension(x509.SubjectAlternativeName(alternatives), critical=False)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(x509.ExtendedKeyUsage([x509.ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(key.public_key()), critical=False)
        .sign(key, hashes.SHA256())
    )


def _names_in(certificate: x509.Certificate) -> list[str]:
    try:
        found = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    except x509.ExtensionNotFound:
        return []
    return [str(name).lower() for kind in (x509.DNSName, x509.IPAddress) for name in found.get_values_for_type(kind)]


def _is_address(name: str) -> bool:
    try:
        ip_address(name)
    except ValueError:
        return False
    return True
