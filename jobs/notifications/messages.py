"""Puts messages for a user in the outbox, within that user's hourly limit."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from uuid import uuid4

from django.conf import settings
from django.contrib.auth.models import User
from django.db import transaction
from django.db.models import Q
from django.db.models.functions import Now
from django.utils import timezone

from jobs import wakeups
from jobs.access import audit
from jobs.db.transactions import storable
from jobs.models import Delivery, DeliveryStatus, NotificationChannel
from jobs.util.errors import ConflictError

TEST = "test"  # the type of a message that is tried only once
TOKEN_ENDED = "token.ended"  # that of the only one which is sent without a working token
HELD = "held"  # a key of the payload of one that is over the limit, and waits for a summary
MAX_SUBJECT_LENGTH = 400
MOST_IN_SUMMARY = 30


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
    fitting = max(0, room) // len(channels)
    _store(channels, messages[:fitting])
    if over := messages[fitting:]:
        if room >= 0:  # this one goes over the limit, so it is sent once
            text = f"{_limit_reached()} You then get a summary of the rest."
            _store(channels, [Message("limit", "Further notifications are held back", text)])
        _store(channels, over, held=True)


@transaction.atomic
def summarise_held(channel: NotificationChannel) -> None:
    """Replace the messages that were over the limit, and whose hour has passed, with one that lists them."""
    if not _lock(channel):
        return
    held = channel.deliveries.filter(status=DeliveryStatus.PENDING, next_attempt_at__lte=Now(), payload__has_key=HELD)
    successes_last = held.alias(is_success=Q(payload__type__endswith=".succeeded")).order_by("is_success", "pk")
    lines = [payload["subject"] for payload in successes_last.values_list("payload", flat=True)[:MOST_IN_SUMMARY]]
    if count := held.delete()[0]:
        lines += [f"And {count - len(lines):,} more."] if count > len(lines) else []
        _store([channel], [Message("summary", f"Notifications that were held back: {count:,}", "\n".join(lines))])


@transaction.atomic
def tell_of_ended_token(channel: NotificationChannel) -> None:
    """In place of a message that it may not be sent, and once a day. It tells nothing of its owner or their jobs."""
    if not _lock(channel) or (channel.token_id and not _is_unrevoked(channel)):
        return
    if not channel.deliveries.filter(payload__type=TOKEN_ENDED, created_at__gt=Now() - timedelta(days=1)).exists():
        text = (
            "resman has a message for you, but the token that added this channel has expired or lapsed. "
            "Schedules that were saved with it have stopped too.\n"
            "To go on, sign in and run: resman notify add, and resman schedule list"
        )
        _store([channel], [Message(TOKEN_ENDED, "Your notifications have stopped", text)])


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


def _lock(channel: NotificationChannel) -> bool:
    """False if it has been removed."""
    return NotificationChannel.objects.select_for_update().filter(pk=channel.pk).exists()


def _is_unrevoked(channel: NotificationChannel) -> bool:
    """Whoever stole a token must hear nothing once it is revoked."""
    return NotificationChannel.objects.filter(
        pk=channel.pk, token__created_at__isnull=False, token__revoked_at=None
    ).exists()


def _store(channels: Sequence[NotificationChannel], messages: Sequence[Message], held: bool = False) -> list[Delivery]:
    deliveries = Delivery.objects.bulk_create(
        Delivery(
            channel=channel,
            user_id=channel.owner_id,
            message_id=uuid4(),
            job_id=message.job_id,
            payload=_payload(message) | ({HELD: True} if held else {}),
            next_attempt_at=_next_hour() if held else Now(),
        )
        for message in messages
        for channel in channels
    )
    wakeups.background_work_due(wakeups.WEBHOOK_TASK)
    return deliveries


def _payload(message: Message) -> dict[str, object]:
    return {"type": message.type, "subject": _one_line(message.subject), "text": storable(message.text, 15_000)}


def _one_line(text: str) -> str:
    return "".join(letter if letter.isprintable() else " " for letter in text[:MAX_SUBJECT_LENGTH])


def _room(user_id: int) -> int:
    sent = Delivery.objects.filter(user_id=user_id, created_at__gte=_this_hour()).count()
    return settings.RESMAN_NOTIFICATIONS_PER_HOUR - sent


def _this_hour() -> datetime:
    return timezone.now().replace(minute=0, second=0, microsecond=0)


def _next_hour() -> datetime:
    return _this_hour() + timedelta(hours=1)


def _limit_reached() -> str:
    most, until = settings.RESMAN_NOTIFICATIONS_PER_HOUR, _next_hour()
    return f"A user is sent at most {most:,} notifications in an hour. They begin again at {until:%H:%M} UTC."
