"""Adding channels, and reading where they lead."""

from urllib.parse import urlsplit

from django.contrib.auth.models import User
from django.db import transaction
from django.db.models import Case, OuterRef, QuerySet, Subquery, TextField, Value, When

from jobs import access
from jobs.access.tokens import backed
from jobs.models import ChannelKind, Delivery, DeliveryStatus, NotificationChannel
from jobs.notifications import mail
from jobs.util import crypto, outbound
from jobs.util.errors import ConflictError, InvalidError

MAX_PER_OWNER = 10
NO_TOKEN = "The token that added the channel has expired, lapsed or been revoked. Add the channel again."


def add(caller: User, target: str) -> NotificationChannel:
    """Adding a target again makes no second channel: it ties the first to the caller's token."""
    access.check_use_channels(caller)
    target = target.strip()
    kind = _checked_kind(target)
    with transaction.atomic():
        owned = list(User.objects.select_for_update(no_key=True).get(pk=caller.pk).notification_channels.all())
        channel = next((each for each in owned if _target(each) == target), None)
        if channel is None:
            if len(owned) >= MAX_PER_OWNER:
                raise ConflictError(f"A user may have at most {MAX_PER_OWNER} notification channels.")
            channel = NotificationChannel(owner=caller, kind=kind, encrypted_target=crypto.encrypt(target))
        channel.token_id = access.scope_of(caller).token_id
        channel.save()
    return channel


def working(owner_id: int) -> QuerySet[NotificationChannel]:
    return NotificationChannel.objects.filter(backed("owner"), owner=owner_id)


def with_problem(channels: QuerySet[NotificationChannel]) -> QuerySet[NotificationChannel]:
    """Adds `problem`: why a channel sends nothing, or why its latest try failed."""
    tried = Delivery.objects.filter(channel=OuterRef("pk"), last_attempt_at__isnull=False).order_by("-last_attempt_at")
    tried = tried.exclude(error=NO_TOKEN)  # which adding it again has mended
    tried = tried.exclude(status=DeliveryStatus.PENDING, error=None)  # its first try is under way
    latest_error = When(backed("owner"), then=Subquery(tried.values("error")[:1]))
    return channels.annotate(problem=Case(latest_error, default=Value(NO_TOKEN), output_field=TextField()))


def shown_target(channel: NotificationChannel) -> str | None:
    """A mail address, or only the host of a URL. None if no key decrypts it."""
    target = _target(channel)
    return urlsplit(target).netloc if target and channel.kind == ChannelKind.SLACK else target


def _target(channel: NotificationChannel) -> str | None:
    try:
        return crypto.decrypt(channel.encrypted_target)
    except crypto.UndecryptableError:
        return None


def _checked_kind(target: str) -> ChannelKind:
    if "://" in target:
        try:
            outbound.check_destination(target)
        except outbound.OutboundError as error:
            raise InvalidError.at("target", message=f"This URL cannot be used: {error}") from None
        return ChannelKind.SLACK
    if not mail.is_address(target):
        raise InvalidError.at("target", message="Expected one mail address, or a URL that begins with https://")
    if obstacle := mail.obstacle(target):
        raise InvalidError.at("target", message=f"This address cannot be used: {obstacle}")
    return ChannelKind.MAIL
