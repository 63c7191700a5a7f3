"""Puts messages for a user in the outbox, within that user's hourly limit."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from uuid import uuid4

from django.conf import settings
from django.contrib.auth.models import User
from django.db import transaction
from django.db.models.functions import Now
from django.utils import timezone

from jobs import wakeups
from jobs.access import audit
from jobs.db.transactions import storable
from jobs.models import Delivery, NotificationChannel
from jobs.util.errors import ConflictError

TEST = "test"  # the type of a message that is tried only once
MAX_SUBJECT_LENGTH = 400


@dataclass(frozen=True, slots=True)
class Message:
    """Both texts are plain, and may quote anything that a user sent."""

    type: str
    subject: str
    text: str
    job_id: int | None = None


def tell(user_id: int, *messages: Message) -> None:
    """Send these to each of the user's channels, if the caller's transaction commits.

    It takes no lock, so transactions that run at once may each take the last place under the limit.
    """
    if not (channels := list(NotificationChannel.objects.filter(owner=user_id, owner__is_active=True))):
        return
    room = _room(user_id)
    if room < 0:
        return
    fitting = list(messages[: room // len(channels)])
    if len(fitting) < len(messages):  # this one goes over the limit, so it is sent once
        fitting.append(Message("limit", "Further notifications are dropped", _limit_reached()))
    _store(channels, fitting)


@transaction.atomic
def send_test(channel: NotificationChannel) -> Delivery:
    """It takes the same way as any other, through a worker, so that its outcome says whether those will arrive."""
    owner = User.objects.select_for_update(no_key=True).get(pk=channel.owner_id)
    if not owner.is_active:
        raise ConflictError(f"The user {owner} is not active.")
    if _room(owner.pk) < 1:
        raise ConflictError(_limit_reached())
    audit.record("test", [channel])
    [delivery] = _store([channel], [Message(TEST, "A test from resman", f"The notifications of {owner} arrive here.")])
    delivery.refresh_from_db(fields=["next_attempt_at"])
    return delivery


def _store(channels: Sequence[NotificationChannel], messages: Sequence[Message]) -> list[Delivery]:
    deliveries = Delivery.objects.bulk_create(
        Delivery(
            channel=channel,
            user_id=channel.owner_id,
            message_id=uuid4(),
            job_id=message.job_id,
            payload={"type": message.type, "subject": _one_line(message.subject), "text": storable(message.text, 8000)},
            next_attempt_at=Now(),
        )
        for message in messages
        for channel in channels
    )
    wakeups.background_work_due(wakeups.WEBHOOK_TASK)
    return deliveries


def _one_line(text: str) -> str:
    return "".join(letter if letter.isprintable() else " " for letter in text[:MAX_SUBJECT_LENGTH])


def _room(user_id: int) -> int:
    sent = Delivery.objects.filter(user_id=user_id, created_at__gte=_this_hour()).count()
    return settings.RESMAN_NOTIFICATIONS_PER_HOUR - sent


def _this_hour() -> datetime:
    return timezone.now().replace(minute=0, second=0, microsecond=0)


def _limit_reached() -> str:
    most, until = settings.RESMAN_NOTIFICATIONS_PER_HOUR, _this_hour() + timedelta(hours=1)
    return f"A user is sent at most {most:,} notifications in an hour. They begin again at {until:%H:%M} UTC."
