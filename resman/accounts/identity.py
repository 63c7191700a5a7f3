from django.conf import settings
from django.db import models
from django.utils import timezone


class Identity(models.Model):
    """Ties a user to a subject of an OIDC issuer. Names play no part, since people can often choose theirs."""

    user = models.OneToOneField(settings.AUTH_USER_MODEL, models.CASCADE, related_name="identity")
    issuer = models.TextField()
    subject = models.CharField(max_length=255)
    claimed_groups = models.JSONField(default=list)
    claimed_at = models.BigIntegerField(default=0)  # the `iat` of the newest token
    vouched_at = models.DateTimeField(
        null=True,
        default=timezone.now,
        help_text="When a token of the issuer last met the rule. Empty if one failed it.",
    )

    class Meta:
        verbose_name = "OIDC identity"
        verbose_name_plural = "OIDC identities"
        constraints = [models.UniqueConstraint(fields=["issuer", "subject"], name="identity_unique")]

    def __str__(self) -> str:
        return self.subject
