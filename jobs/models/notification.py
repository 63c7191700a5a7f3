"""Where a user wants to be told. Write these through `jobs.notifications.channels`."""

from django.conf import settings
from django.db import models
from django.utils import timezone

from jobs.models.token_field import making_token


class ChannelKind(models.TextChoices):
    SLACK = "slack"
    MAIL = "mail"


class NotificationChannel(models.Model):
    owner = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE, related_name="notification_channels")
    token = making_token()
    kind = models.CharField(max_length=16, choices=ChannelKind)
    encrypted_target = models.TextField()  # a mail address, or a URL that lets anyone post
    created_at = models.DateTimeField(default=timezone.now)

    def __str__(self) -> str:
        return f"{self.kind} channel {self.pk}"
