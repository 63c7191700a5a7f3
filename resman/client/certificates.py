"""Trusting a server whose certificate no public authority has signed."""

import re
import ssl
from pathlib import Path

import httpx

from resman.client.errors import ConfigurationError
from resman.client.paths import LocalPath

MAX_BYTES = 1024**2
_BEGIN = "-----BEGIN CERTIFICATE-----"
_CERTIFICATE = re.compile(rf"{_BEGIN}[A-Za-z0-9+/=\s]+-----END CERTIFICATE-----", re.ASCII)


def read_certificates(source: LocalPath) -> str:
    """From a PEM file or its text. All else in it is left out, since that may be a private key."""
    if isinstance(source, str) and _BEGIN in source:
        name, text = "The certificate's text", source
    else:
        try:
            with Path(source).open("rb") as file:
                name, text = str(source), file.read(MAX_BYTES).decode(errors="replace")
        except OSError as error:
            raise ConfigurationError(f"Cannot read the certificate {source}: {error.strerror}.") from None
    if not (found := _CERTIFICATE.findall(text.replace("\r\n", "\n"))):
        raise ConfigurationError(f"{name} holds no certificate in PEM, which begins with {_BEGIN}.")
    return "".join(f"{each}\n" for each in found)


def trusting(certificates: str) -> ssl.SSLContext:
    """The usual authorities, and these."""
    context = httpx.create_ssl_context()
    if certificates:
        try:
            context.load_verify_locations(cadata=certificates)
        except ssl.SSLError:
            raise ConfigurationError("The certificate to trust is damaged. Get a new copy of it.") from None
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # so that the server's own will do, without its issuer's
    return context
