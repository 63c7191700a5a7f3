"""Values that jobs get by name, and that nobody reads back. Write these through `jobs.secrets.storing`."""

from django.conf import settings
from django.db import models
from django.db.models import Q

from jobs.models.catalogue import NAME_LENGTH, Queue


class Secret(models.Model):
    name = models.CharField(max_length=NAME_LENGTH)
    owner = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE, null=True, blank=True, related_name="secrets")
    queue = models.ForeignKey(Queue, models.CASCADE, null=True, blank=True, related_name="secrets")
    shared = models.BooleanField(default=False, help_text="Whether the queue's submitters may name it, and so read it.")
    server = models.CharField(max_length=NAME_LENGTH, blank=True)  # only a registry login has one
    encrypted_value = models.TextField(editable=False)
    created_at = models.DateTimeField(auto_now_add=True)
    updated_at = models.DateTimeField(auto_now=True)

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["owner", "name"], name="secret_unique_for_owner"),
            models.UniqueConstraint(fields=["queue", "name"], name="secret_unique_in_queue"),
            models.CheckConstraint(name="secret_has_one_scope", condition=Q(owner=None) ^ Q(queue=None)),
        ]

    def __str__(self) -> str:
        return self.name
