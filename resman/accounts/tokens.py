"""Issues, checks and revokes bearer tokens."""

import hashlib
import secrets
from datetime import datetime, timedelta

from django.contrib.auth.models import User
from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from jobs import access, audit
from jobs.compiled import Lookup, parameter
from resman.accounts.models import Token

SECRET_PREFIX = "resman_"  # lets people and secret scanners recognise one
SHOWN_LENGTH = len(SECRET_PREFIX) + 6
LAST_USED_PRECISION = timedelta(minutes=1)
USABLE = Lookup(Token.objects.usable(parameter("now")).filter(digest=parameter("digest")), joined="user")


@transaction.atomic
def issue(
    user: User, name: str, expires_at: datetime | None = None, scope: access.Scope = access.WHOLE
) -> tuple[Token, str]:
    """Return the new token and its secret, which cannot be had again."""
    secret = SECRET_PREFIX + secrets.token_hex(24)
    token = Token.objects.create(
        user=user,
        name=name,
        prefix=secret[:SHOWN_LENGTH],
        digest=_digest(secret),
        expires_at=expires_at,
        queue_ids=scope.queue_list,
        read_only=scope.read_only,
    )
    return token, secret


@transaction.atomic
def revoke(tokens: QuerySet[Token]) -> int:
    """Return how many were not revoked before."""
    usable = list(tokens.filter(revoked_at=None))
    audit.record("revoke", usable)
    return Token.objects.filter(pk__in=[each.pk for each in usable], revoked_at=None).update(revoked_at=timezone.now())


def authenticate(secret: str) -> Token | None:
    """The token's `user` is narrowed to its scope."""
    if not (secret.isascii() and secret.startswith(SECRET_PREFIX)):
        return None
    now = timezone.now()
    if (token := USABLE.first(digest=_digest(secret), now=now)) is None:
        return None
    if token.last_used_at is None or now - token.last_used_at >= LAST_USED_PRECISION:
        Token.objects.filter(pk=token.pk, last_used_at=token.last_used_at).update(last_used_at=now)
    access.narrow(token.user, token.scope)
    return token


def _digest(secret: str) -> str:
    # 192 random bits cannot be guessed, so a slow hash would only slow each request.
    return hashlib.sha256(secret.encode()).hexdigest()
