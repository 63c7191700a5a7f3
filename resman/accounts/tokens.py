"""Issues, checks, rotates and revokes bearer tokens."""

import hashlib
import secrets
from collections.abc import Iterable
from datetime import datetime, timedelta

from django.contrib.auth.models import User
from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from jobs import access
from jobs.access import audit
from jobs.access.tokens import vouched_since
from jobs.db.prepared import Prepared, parameter
from jobs.models import NotificationChannel, Schedule
from jobs.util.errors import ConflictError, ForbiddenError
from resman.accounts.models import Identity, Token

SECRET_PREFIX = "resman_"  # lets people and secret scanners recognise one
SHOWN_LENGTH = len(SECRET_PREFIX) + 6
LAST_USED_PRECISION = timedelta(minutes=1)
MOST_NAMED = 20
USABLE = Prepared(
    Token.objects.usable(parameter("now"), parameter("vouched_since"))
    .filter(digest=parameter("digest"))
    .select_related("user")
)


@transaction.atomic
def issue(
    user: User,
    name: str,
    expires_at: datetime | None = None,
    scope: access.Scope = access.WHOLE,
    *,
    by: User | None = None,
) -> tuple[Token, str]:
    """Return the new token and its secret, which cannot be had again.

    It inherits all that could end the token with which `by` calls, so that authentication reads no ancestor.
    """
    hold_active(user)
    parent = _hold_token_of(by) if by else None
    if parent and parent.expires_at:
        if expires_at and expires_at > parent.expires_at:
            raise ForbiddenError(f"A token cannot issue one that outlives it, at {parent.expires_at.isoformat()}.")
        expires_at = expires_at or parent.expires_at
    identity_ids = set(parent.identity_ids if parent else ())
    if by:
        identity_ids.update(Identity.objects.filter(user=by).values_list("pk", flat=True))
    secret = _new_secret()
    token = Token.objects.create(
        user=user,
        name=name,
        prefix=secret[:SHOWN_LENGTH],
        digest=_digest(secret),
        expires_at=expires_at,
        queue_ids=scope.queue_list,
        read_only=scope.read_only,
        parent=parent,
        identity_ids=sorted(identity_ids),
    )
    return token, secret


def hold_active(user: User) -> None:
    """Until the transaction ends, so that a deactivation finds what is made for the user in it."""
    if not User.objects.select_for_update(no_key=True).filter(pk=user.pk, is_active=True).exists():
        raise ConflictError(f"The user {user} is not active.")


@transaction.atomic
def rotate(token: Token) -> str:
    """Return a new secret, which takes the place of the old one. All else stays, and so does what the token made."""
    secret = _new_secret()
    token.prefix, token.digest, before = secret[:SHOWN_LENGTH], _digest(secret), token.prefix
    unchanged = Token.objects.usable().filter(pk=token.pk, prefix=before).select_for_update(of=["self"])
    if not unchanged.exists():
        raise ConflictError(f"Token {token.pk} no longer works, or has just been rotated.")
    Token.objects.filter(pk=token.pk).update(prefix=token.prefix, digest=token.digest)
    audit.record("rotate", [token], {"prefix": {"old": before, "new": token.prefix}})
    return secret


@transaction.atomic
def revoke(tokens: QuerySet[Token]) -> int:
    """Revoke them and their descendants, and return how many were not revoked before."""
    revoked = with_descendants(tokens.values_list("pk", flat=True), lock=True)
    audit.record("revoke", revoked)
    return Token.objects.filter(pk__in=[each.pk for each in revoked]).update(revoked_at=timezone.now())


def with_descendants(token_ids: Iterable[int], *, lock: bool = False) -> list[Token]:
    """The unrevoked ones. A locked token gains no child, so a generation is locked before the next is read."""
    unrevoked = Token.objects.filter(revoked_at=None).select_related("user").order_by("pk")
    if lock:
        unrevoked = unrevoked.select_for_update(of=["self"], no_key=True)
    found: dict[int, Token] = {}
    generation = list(unrevoked.filter(pk__in=list(token_ids)))
    while generation:
        found |= {each.pk: each for each in generation}
        generation = [each for each in unrevoked.filter(parent__in=generation) if each.pk not in found]
    return list(found.values())


def revocation_warnings(token_ids: Iterable[int]) -> list[str]:
    """Name what would stop unnoticed, since no one calls it. Ask before the tokens are revoked."""
    ending, warnings = with_descendants(token_ids), []
    for model, words in (
        (Schedule, "These schedules stop until their owners resume them"),
        (NotificationChannel, "These channels stop until their owners add them again"),
    ):
        found = model.objects.filter(token__in=ending).select_related("owner").order_by("pk")
        if names := [f"{each} (of {each.owner})" for each in found]:
            warnings.append(f"{words} ({len(names):,}): {', '.join(names[:MOST_NAMED])}")
    return warnings


def authenticate(secret: str) -> Token | None:
    """The token's `user` is scoped to its scope."""
    if not (secret.isascii() and secret.startswith(SECRET_PREFIX)):
        return None
    now = timezone.now()
    if (token := USABLE.first(digest=_digest(secret), now=now, vouched_since=vouched_since())) is None:
        return None
    if token.last_used_at is None or now - token.last_used_at >= LAST_USED_PRECISION:
        Token.objects.filter(pk=token.pk, last_used_at=token.last_used_at).update(last_used_at=now)
    access.limit_to(token.user, token.scope)
    return token


def _hold_token_of(caller: User) -> Token | None:
    if (token_id := access.scope_of(caller).token_id) is None:
        return None
    held = Token.objects.select_for_update(no_key=True).filter(pk=token_id, revoked_at=None)
    if (token := held.first()) is None:
        raise ForbiddenError("This token has just been revoked.")
    return token


def _new_secret() -> str:
    return SECRET_PREFIX + secrets.token_hex(24)


def _digest(secret: str) -> str:
    # 192 random bits cannot be guessed, so a slow hash would only slow each request.
    return hashlib.sha256(secret.encode()).hexdigest()
