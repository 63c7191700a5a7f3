"""Who wants to hear of changes of status, and what they have been sent."""

from django.conf import settings
from django.contrib.postgres.fields import ArrayField
from django.db import models
from django.db.models import Q
from django.utils import timezone

from jobs.models.catalogue import Queue
from jobs.models.job import JobStatus
from jobs.models.notification import NotificationChannel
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
    """A message to a webhook, or to a notification channel."""

    # No constraint, so that deleting either can never fail a job's change of state. Pruning takes the strays.
    webhook = models.ForeignKey(Webhook, models.CASCADE, null=True, related_name="deliveries", db_constraint=False)
    # A channel's outlast it and name its owner, or removing the channel would reset the owner's hourly limit.
    channel = models.ForeignKey(
        NotificationChannel, models.DO_NOTHING, null=True, related_name="deliveries", db_constraint=False
    )
    user_id = models.BigIntegerField(null=True)
    message_id = models.UUIDField()
    job_id = models.BigIntegerField(null=True)  # it may outlive the job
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
            models.Index(fields=["webhook", "next_attempt_at"], condition=Q(status="pending"), name="delivery_due"),
            models.Index(
                fields=["channel", "next_attempt_at"],
                condition=Q(status="pending", channel__isnull=False),
                name="delivery_due_to_channel",
            ),
            models.Index(fields=["user_id", "created_at"], condition=Q(user_id__isnull=False), name="delivery_by_user"),
        ]
        constraints = [
            models.CheckConstraint(name="delivery_has_one_receiver", condition=Q(webhook=None) ^ Q(channel=None))
        ]

    def __str__(self) -> str:
        return f"delivery {self.pk}"
