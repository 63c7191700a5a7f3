"""The SSH host key, which is the same in every process of an installation, with no file to keep."""

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, PublicFormat
from django.conf import settings
from django.utils.crypto import salted_hmac


def private_bytes() -> bytes:
    return _key().private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption())


def public_line() -> str:
    return _key().public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH).decode()


def _key() -> Ed25519PrivateKey:
    seed = salted_hmac("resman.ssh-host-key", "", settings.SECRET_KEY, algorithm="sha256").digest()
    return Ed25519PrivateKey.from_private_bytes(seed)
