"""What a token makes works only while that token does."""

from datetime import datetime, timedelta
from typing import Any

from django.apps import apps
from django.conf import settings
from django.db.models import Exists, OuterRef, Q
from django.utils import timezone


def vouching_period() -> timedelta:
    """For how long an OIDC issuer's word for a user holds."""
    return timedelta(days=settings.RESMAN_OIDC_VOUCH_DAYS)


def backed(holder: str) -> Q:
    """Rows whose `token` works. Without one, the user in the column `holder` must not have lapsed at their issuer."""
    tokens: Any = apps.get_model(settings.RESMAN_TOKEN_MODEL)
    vouched = Q((f"{holder}__identity", None)) | Q((f"{holder}__identity__vouched_at__gt", vouched_since()))
    stands_alone = Q(token=None) & vouched
    return Q((f"{holder}__is_active", True)) & (
        stands_alone | Q(Exists(tokens.objects.usable().filter(pk=OuterRef("token"))))
    )


def outlived() -> Q:
    """Rows whose `token` will never work again."""
    return Q(token__revoked_at__isnull=False) | Q(token__expires_at__lte=timezone.now())


def vouched_since() -> datetime:
    return timezone.now() - vouching_period()
