"""The Ed25519 key with which this installation signs as a node. It is derived from the secret key."""

import time

import base58
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from django.utils.crypto import salted_hmac


def node_address() -> str:
    return base58.b58encode(_key().public_key().public_bytes_raw()).decode()


def signed_header(message: str) -> str:
    return f"{message}:{base58.b58encode(_key().sign(message.encode())).decode()}:{int(time.time() * 1000)}"


def _key() -> Ed25519PrivateKey:
    return Ed25519PrivateKey.from_private_bytes(salted_hmac("resman.node", "", algorithm="sha256").digest())
