from django.conf import settings
from django.db import models
from django.utils import timezone

MAX_KEY_LENGTH = 255


class IdempotencyKey(models.Model):
    """A submission that was stored, and its reply, for when it is sent again."""

    owner = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE, related_name="+", db_index=False)
    controller_id = models.BigIntegerField(default=0)  # each controller job has keys of its own; 0 is the user
    key = models.CharField(max_length=MAX_KEY_LENGTH)
    digest = models.CharField(max_length=64)
    reply = models.JSONField(null=True)
    created_at = models.DateTimeField(default=timezone.now, db_index=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["owner", "controller_id", "key"], name="idempotency_key_unique")]

    def __str__(self) -> str:
        return self.key
