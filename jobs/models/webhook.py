"""Who wants to hear of changes of status, and what they have been sent."""

from django.conf import settings
from django.contrib.postgres.fields import ArrayField
from django.db import models
from django.db.models import Q
from django.utils import timezone

from jobs.models.catalogue import Queue
from jobs.models.job import JobStatus
from jobs.models.token_field import making_token


class Webhook(models.Model):
    owner = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE, related_name="webhooks")
    token = making_token()
    encrypted_url = models.TextField()  # it often is the secret
    encrypted_secret = models.TextField()
    queue = models.ForeignKey(Queue, models.CASCADE, null=True, related_name="webhooks")
    statuses = ArrayField(models.CharField(max_length=16, choices=JobStatus), default=list)  # empty is all
    created_at = models.DateTimeField(default=timezone.now)

    def __str__(self) -> str:
        return f"webhook {self.pk}"


class DeliveryStatus(models.TextChoices):
    PENDING = "pending"
    DELIVERED = "delivered"
    FAILED = "failed"


class Delivery(models.Model):
    # No constraint, so that deleting a webhook can never fail a job's change of state. Pruning takes the strays.
    webhook = models.ForeignKey(Webhook, models.CASCADE, related_name="deliveries", db_constraint=False)
    message_id = models.UUIDField()
    job_id = models.BigIntegerField()  # it may outlive the job
    payload = models.JSONField()
    status = models.CharField(max_length=16, choices=DeliveryStatus, default=DeliveryStatus.PENDING)
    attempts = models.PositiveIntegerField(default=0)
    next_attempt_at = models.DateTimeField(null=True)  # during an attempt: when to take its worker for dead
    last_attempt_at = models.DateTimeField(null=True)
    response_status = models.PositiveSmallIntegerField(null=True)
    error = models.TextField(null=True)  # noqa: DJ001 - null on the wire
    created_at = models.DateTimeField(default=timezone.now, db_index=True)

    class Meta:
        verbose_name_plural = "deliveries"
        indexes = [
            models.Index(fields=["webhook", "next_attempt_at"], condition=Q(status="pending"), name="delivery_due")
        ]

    def __str__(self) -> str:
        return f"delivery {self.pk}"
