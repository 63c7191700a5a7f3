"""Who changed what."""

from typing import Any

from django.core.serializers.json import DjangoJSONEncoder
from django.db import models
from django.utils import timezone


class AuditEntry(models.Model):
    """Only ever added, until retention takes it. It has no foreign keys, so that it outlives whatever it names."""

    created_at = models.DateTimeField(default=timezone.now, db_index=True)
    actor = models.TextField()
    token = models.TextField(blank=True)
    action = models.TextField()
    target_type = models.TextField()
    target_id = models.BigIntegerField()
    target_name = models.TextField(blank=True)
    changes = models.JSONField(default=dict, encoder=DjangoJSONEncoder)  # field: {old, new}, or null if not shown
    request_id = models.TextField(blank=True)
    address = models.TextField(blank=True)

    class Meta:
        verbose_name_plural = "audit trail"
        indexes = [models.Index(fields=["target_type", "target_id"], name="audit_by_target")]

    def __str__(self) -> str:
        return f"audit entry {self.pk}"

    def save(self, *args: Any, **kwargs: Any) -> None:
        if not self._state.adding:
            raise TypeError("An audit entry cannot be changed.")
        super().save(*args, **kwargs)
