"""Rights on notification channels."""

from django.db.models import QuerySet

from jobs.access.callers import Caller, Controller, is_administrator, scope_of
from jobs.models import NotificationChannel
from jobs.util.errors import ForbiddenError


def visible_channels(user: Caller) -> QuerySet[NotificationChannel]:
    """Whoever sees a channel may test and remove it, and read what it was sent."""
    if is_administrator(user):
        return NotificationChannel.objects.all()
    if isinstance(user, Controller) or not user.is_active or scope_of(user).queue_ids is not None:
        return NotificationChannel.objects.none()
    return NotificationChannel.objects.filter(owner=user.pk)


def check_use_channels(caller: Caller) -> None:
    """A channel is told of its owner's jobs on every queue."""
    if scope_of(caller).queue_ids is not None:
        raise ForbiddenError("Notification channels take a token that is not scoped to queues.")
