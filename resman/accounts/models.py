from datetime import datetime
from typing import Self

from django.conf import settings
from django.contrib.postgres.fields import ArrayField
from django.db import models
from django.db.models import Exists, F, Func, OuterRef, Q, Subquery, Value
from django.db.models.functions import Coalesce
from django.utils import timezone

from jobs.access import Scope
from jobs.access.tokens import vouched_since, vouching_period
from jobs.models.token_field import making_token
from resman.accounts.identity import Identity

__all__ = ["Identity", "SigningKey", "Token"]


class TokenQuerySet(models.QuerySet["Token"]):
    def usable(self, at: datetime | None = None, since: datetime | None = None) -> Self:
        lapsed = _identities().exclude(vouched_at__gt=since or vouched_since())
        unexpired = Q(expires_at=None) | Q(expires_at__gt=at or timezone.now())
        return self.filter(unexpired, ~Exists(lapsed), revoked_at=None, user__is_active=True)

    def with_lapse(self) -> Self:
        """Adds `lapses_at`: when the token stops, unless the OIDC issuer vouches again."""
        ends = _identities().annotate(end=Coalesce(F("vouched_at") + Value(vouching_period()), OuterRef("created_at")))
        return self.annotate(lapses_at=Subquery(ends.order_by("end").values("end")[:1]))


def _identities() -> models.QuerySet[Identity]:
    """Those of the outer query's token."""
    among = {"template": "%(expressions)s)", "arg_joiner": " = ANY("}
    return Identity.objects.filter(Func("pk", OuterRef("identity_ids"), output_field=models.BooleanField(), **among))


class Token(models.Model):
    """A bearer token. Make one with `resman.accounts.tokens.issue`: the secret itself is never stored."""

    user = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE, related_name="tokens")
    name = models.CharField(max_length=255, help_text="What it is for, such as a machine or a pipeline.")
    prefix = models.CharField(max_length=16, editable=False, help_text="How the secret begins.")
    digest = models.CharField(max_length=64, unique=True, editable=False)
    created_at = models.DateTimeField(default=timezone.now, editable=False)
    expires_at = models.DateTimeField(null=True, blank=True, help_text="Leave empty for a token that never expires.")
    # Not a relation: a token that lost its last queue must be good for none, not for all.
    queue_ids = ArrayField(models.BigIntegerField(), null=True, editable=False)
    read_only = models.BooleanField(default=False, help_text="It changes nothing, whatever its user may.")
    parent = models.ForeignKey(
        "self", models.CASCADE, null=True, editable=False, related_name="children", verbose_name="issued by"
    )
    # The OIDC identities that made it or an ancestor. It works while their issuer vouches for them all.
    identity_ids = ArrayField(models.BigIntegerField(), default=list, editable=False)
    revoked_at = models.DateTimeField(null=True, editable=False)
    last_used_at = models.DateTimeField(null=True, editable=False, help_text="To the nearest minute.")

    objects = TokenQuerySet.as_manager()

    def __str__(self) -> str:
        return f"{self.name} ({self.prefix}…)"

    @property
    def scope(self) -> Scope:
        return Scope.of(self.queue_ids, read_only=self.read_only, expires_at=self.expires_at, token_id=self.pk)


class SigningKey(models.Model):
    """An Ed25519 key whose signatures the Node API takes for its user's, on that user's own jobs."""

    user = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE, related_name="signing_keys", db_index=False)
    name = models.CharField(max_length=255, help_text="What it is for, such as a machine or a wallet.")
    public_key = models.CharField(max_length=44, help_text="In base58, as a Solana address is.")
    any_message = models.BooleanField(
        default=False,
        help_text="Take any signed message, not only a job's address. One header then opens all jobs.",
    )
    token = making_token()
    created_at = models.DateTimeField(default=timezone.now, editable=False)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["user", "public_key"], name="signing_key_unique")]

    def __str__(self) -> str:
        return f"{self.name} ({self.public_key[:8]}…)"
