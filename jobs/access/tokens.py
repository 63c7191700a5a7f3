"""What a token makes works only while that token does."""

from datetime import datetime, timedelta
from typing import Any

from django.apps import apps
from django.conf import settings
from django.db.models import Exists, OuterRef, Q
from django.utils import timezone

from jobs.access.callers import Caller, is_administrator, scope_of
from jobs.models import Job, Runner
from jobs.util.errors import ForbiddenError


def vouching_period() -> timedelta:
    """For how long an OIDC issuer's word for a user holds."""
    return timedelta(days=settings.RESMAN_OIDC_VOUCH_DAYS)


def backed(holder: str, at: datetime | None = None, since: datetime | None = None) -> Q:
    """Rows whose `token` works. Without one, the user in the column `holder` must not have lapsed at their issuer.

    A `Prepared` queryset gives parameters for the present time and for `vouched_since()`.
    """
    tokens: Any = apps.get_model(settings.RESMAN_TOKEN_MODEL)
    vouched = Q((f"{holder}__identity", None)) | Q((f"{holder}__identity__vouched_at__gt", since or vouched_since()))
    stands_alone = Q(token=None) & vouched
    return Q((f"{holder}__is_active", True)) & (
        stands_alone | Q(Exists(tokens.objects.usable(at, since).filter(pk=OuterRef("token"))))
    )


def outlived() -> Q:
    """Rows whose `token` will never work again."""
    return Q(token__revoked_at__isnull=False) | Q(token__expires_at__lte=timezone.now())


def check_lasts_as_long(caller: Caller, job: Job) -> None:
    """Whoever gets inside a controller or a runner can take its token away, which must not outlive their own."""
    own_id = scope_of(caller).token_id
    if own_id in (None, job.token_id) or is_administrator(caller):
        return
    if not (job.is_controller or Runner.objects.filter(job=job).exists()):
        return
    tokens: Any = apps.get_model(settings.RESMAN_TOKEN_MODEL)
    expiries = dict(tokens.objects.filter(pk__in=[own_id, job.token_id]).values_list("pk", "expires_at"))
    own, held = expiries.get(own_id), expiries.get(job.token_id)
    if own and (held is None or held > own):
        raise ForbiddenError(
            f"Job {job.pk} holds a token that outlives yours. To get inside it, use the token that submitted it, "
            "one that expires no sooner, or the admin."
        )


def expiry_warnings(caller: Caller, made: str) -> list[str]:
    """For one who saves something that is meant to last."""
    scope = scope_of(caller)
    if scope.token_id and scope.expires_at:
        return [f"Your token expires on {scope.expires_at:%Y-%m-%d}, and the {made} stops with it"]
    return []


def vouched_since() -> datetime:
    return timezone.now() - vouching_period()
