"""Who gets inside a job: the holder of a bearer token, or for `/terminal` of a grant that its owner has signed."""

from base64 import b64decode
from datetime import datetime, timedelta

from django.utils import timezone
from rest_framework.exceptions import AuthenticationFailed, NotAuthenticated

from jobs import access
from jobs.models import Job
from resman.api.node import authentication
from resman.api.node.sockets import Handshake
from resman.api.terminal.session import Identify

TITLE = "Nosana Terminal Authorization v1"
AUDIENCE = "nosana-web-terminal"
LONGEST_GRANT = timedelta(minutes=5)
CLOCK_SKEW = timedelta(seconds=30)


def by_token(handshake: Handshake) -> Identify:
    """A signed header will not do: it can be replayed for as long as the job lives."""
    if not _has_token(handshake):
        raise NotAuthenticated("Send `Bearer TOKEN` as the header.")
    return lambda: authentication.authorize(handshake.request, handshake.reference, None)


def by_token_or_grant(handshake: Handshake) -> Identify:
    request, reference = handshake.request, handshake.reference
    if _has_token(handshake):
        return by_token(handshake)
    message, signature = handshake.body.get("message"), handshake.body.get("signature")
    if not isinstance(message, str) or not isinstance(signature, str):
        raise NotAuthenticated("Send `Bearer TOKEN` as the header, or a grant as the body's `message` and `signature`.")
    address = _read_grant(message, handshake.body.get("op"))
    try:
        raw_signature = b64decode(signature, validate=True)
    except ValueError:
        raise AuthenticationFailed("The grant's signature is not base64.") from None

    def identify() -> tuple[access.Caller, Job]:
        owner = authentication.authenticate_signature(request, reference, message.encode(), raw_signature)
        if (job := authentication.find_job(owner, reference)).address != address:
            raise AuthenticationFailed("The grant is for another job.")
        return owner, job

    return identify


def _has_token(handshake: Handshake) -> bool:
    return handshake.request.headers.get("Authorization", "").lower().startswith("bearer ")


def _read_grant(message: str, op: object) -> str | None:
    """The address of its job. That is random, so the grant's `node` and `network` have nothing to add."""
    title, *lines = message.splitlines() or [""]
    pairs = [line.partition(": ")[::2] for line in lines if line]
    fields = dict(pairs)
    if title != TITLE or fields.get("audience") != AUDIENCE or len(fields) != len(pairs):
        raise AuthenticationFailed(f"A grant is `{TITLE}`, then one line for each field, with `audience: {AUDIENCE}`.")
    try:
        left = datetime.fromisoformat(fields.get("expiresAt", "")) - timezone.now()
    except (ValueError, TypeError):
        raise AuthenticationFailed("The grant's `expiresAt` must be an ISO 8601 time with its zone.") from None
    if not timedelta() < left <= LONGEST_GRANT + CLOCK_SKEW:
        raise AuthenticationFailed("The grant has expired, or is for more than five minutes.")
    if fields.get("op", op) != op:
        raise AuthenticationFailed("The body's `op` must be the grant's.")
    return fields.get("job")
