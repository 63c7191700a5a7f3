"""Hosts that are kept for one user's jobs."""

from django.conf import settings
from django.db import models
from django.utils import timezone

from jobs.models.catalogue import Queue
from jobs.models.host import Host


class Reservation(models.Model):
    owner = models.ForeignKey(settings.AUTH_USER_MODEL, models.PROTECT, related_name="reservations")
    queue = models.ForeignKey(Queue, models.PROTECT, related_name="reservations")
    created_at = models.DateTimeField(default=timezone.now)
    expires_at = models.DateTimeField()  # a release brings it forward

    def __str__(self) -> str:
        return f"reservation {self.pk}"


class Hold(models.Model):
    """It counts until its reservation expires, by the database's clock. It is made under the admission lock."""

    reservation = models.ForeignKey(Reservation, models.CASCADE, related_name="holds")
    host = models.ForeignKey(Host, models.PROTECT, related_name="holds")
    machine = models.TextField(unique=True)  # two plugins may lead to one machine

    def __str__(self) -> str:
        return f"hold on {self.machine}"
