"""Finds or makes the user behind verified claims. After a token's first use, that is one query."""

import re
import secrets
from contextlib import suppress

from django.conf import settings
from django.contrib.auth.models import Group, User
from django.db import IntegrityError, transaction

from jobs import origin
from resman.accounts.identity import Identity
from resman.oidc.claims import Claims, RefusedError

ACTOR = "the OIDC issuer"  # no username has a space
NAME_LENGTH = 140  # leaves room for a suffix


def user_for(claims: Claims) -> User:
    origin.attribute(ACTOR)
    stored = Identity.objects.select_related("user").filter(issuer=claims.issuer, subject=claims.subject)
    while (identity := stored.first()) is None:
        _enrol(claims)
    if not identity.user.is_active:
        raise RefusedError("its user is not active")
    if _is_behind(identity, claims):
        with transaction.atomic():
            identity = stored.select_for_update(no_key=True).get()
            if _is_behind(identity, claims):
                _follow(identity, claims)
    return identity.user


def _enrol(claims: Claims) -> None:
    """Does nothing if another request takes the subject or the name first."""
    name = re.sub(r"[^\w.@+-]", "_", User.normalize_username(claims.username))[:NAME_LENGTH]
    if User.objects.filter(username__iexact=name).exists():
        name = f"{name}-{secrets.token_hex(4)}"
    with suppress(IntegrityError), transaction.atomic():
        Identity.objects.create(user=User.objects.create_user(name), issuer=claims.issuer, subject=claims.subject)


def _is_behind(identity: Identity, claims: Claims) -> bool:
    """An older token that is still valid must not bring back what a newer one took away."""
    differs = identity.claimed_groups != claims.groups or identity.user.is_superuser != _is_admin(identity, claims)
    return claims.issued_at > identity.claimed_at or (differs and claims.issued_at == identity.claimed_at)


def _is_admin(identity: Identity, claims: Claims) -> bool:
    group = settings.RESMAN_OIDC_ADMIN_GROUP
    return group in claims.groups if group else identity.user.is_superuser


def _follow(identity: Identity, claims: Claims) -> None:
    """Memberships that an administrator gave, and no token ever named, stay."""
    user = identity.user
    Group.objects.bulk_create([Group(name=name) for name in claims.groups], ignore_conflicts=True)
    user.groups.remove(*Group.objects.filter(name__in=set(identity.claimed_groups) - set(claims.groups)))
    user.groups.add(*Group.objects.filter(name__in=claims.groups))
    user.is_superuser = _is_admin(identity, claims)
    user.save(update_fields=["is_superuser"])
    identity.claimed_groups, identity.claimed_at = claims.groups, claims.issued_at
    identity.save()
