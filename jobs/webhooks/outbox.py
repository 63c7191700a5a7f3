"""The deliveries in the database: written with the change, claimed, settled and pruned."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Any
from uuid import UUID

from django.db import transaction
from django.db.models import Exists, OuterRef, Q
from django.db.models.functions import Now
from django.utils import timezone

from jobs.access.tokens import backed, vouched_since
from jobs.db import sql
from jobs.db.prepared import Prepared, parameter
from jobs.db.transactions import storable
from jobs.models import Delivery, DeliveryStatus, JobStatus, NotificationChannel, Webhook
from jobs.notifications import channels, messages

RETRY_SECONDS = (5, 30, 120, 600, 1800, 3600, 3 * 3600, 8 * 3600, 12 * 3600)
CLAIM_SECONDS = 60
LONGEST_ATTEMPT_SECONDS = 20  # after which a claim of a dead worker no longer takes a slot
AT_ONCE, AT_ONCE_PER_WEBHOOK = 200, 4  # for each live worker
KEPT = timedelta(days=7)
PRUNE_BATCH = 1000
NO_TOKEN = "The token that saved the webhook has expired, lapsed or been revoked. Save the webhook again."

# The end of the unit of work's statement, whose parts `jobs` and `events` return these columns.
JOB_COLUMNS = ", ".join(
    f"jobs_job.{name}" for name in ("id", "name", "owner_id", "queue_id", "application_id", "reason_code")
)
EVENT_COLUMNS = "job_id, number, kind, message, created_at"
ENQUEUE = f"""
    INSERT INTO jobs_delivery (webhook_id, message_id, job_id, status, attempts, next_attempt_at, created_at, payload)
    SELECT hook.id, gen_random_uuid(), jobs.id, 'pending', 0, now(), events.created_at, jsonb_build_object(
        'type', 'job.' || events.kind,
        'timestamp', events.created_at,
        'data', jsonb_build_object(
            'job_id', jobs.id, 'name', jobs.name, 'queue_id', jobs.queue_id, 'application_id', jobs.application_id,
            'owner', (SELECT username FROM auth_user WHERE id = jobs.owner_id),
            'status', events.kind, 'event_number', events.number, 'message', events.message,
            'reason_code', CASE events.kind WHEN 'failed' THEN jobs.reason_code END
        )
    )
    FROM jobs_webhook AS hook
    JOIN auth_user AS listener ON listener.id = hook.owner_id AND listener.is_active
    JOIN jobs ON (listener.is_superuser OR jobs.owner_id = listener.id)
        AND (hook.queue_id IS NULL OR hook.queue_id = jobs.queue_id)
    JOIN events ON events.job_id = jobs.id AND (hook.statuses = '{{}}' OR events.kind = ANY(hook.statuses))
    WHERE events.kind IN ({", ".join(f"'{status}'" for status in JobStatus.values)})
    RETURNING id
"""
# Each is for webhooks or for channels. A claim shows in how far it has put the next attempt off.
_RECEIVERS = f"""
    SELECT receiver.id, (
        SELECT count(*) FROM jobs_delivery
        WHERE {{kind}}_id = receiver.id AND status = 'pending'
            AND next_attempt_at > statement_timestamp() + make_interval(secs => %(left)s::int)
            AND next_attempt_at <= statement_timestamp() + interval '{CLAIM_SECONDS + 1} s'
            AND next_attempt_at = last_attempt_at + interval '{CLAIM_SECONDS} s'
    ) AS claimed
    FROM {{table}} AS receiver JOIN auth_user AS owner ON owner.id = receiver.owner_id AND owner.is_active
"""
_HEADS = """
    SELECT head.*, claimed + row_number() OVER (PARTITION BY receiver.id ORDER BY next_attempt_at, head.id) AS turn
    FROM {kind}s AS receiver, LATERAL (
        SELECT id, next_attempt_at FROM jobs_delivery
        WHERE {kind}_id = receiver.id AND status = 'pending' AND next_attempt_at <= statement_timestamp()
        ORDER BY next_attempt_at, id LIMIT greatest(0, %(slots_of_each)s::int - claimed)
    ) AS head
"""
DUE = f"""
    WITH webhooks AS MATERIALIZED ({_RECEIVERS.format(kind="webhook", table="jobs_webhook")}),
         channels AS MATERIALIZED ({_RECEIVERS.format(kind="channel", table="jobs_notificationchannel")})
    SELECT id FROM ({_HEADS.format(kind="webhook")} UNION ALL {_HEADS.format(kind="channel")}) AS heads
    ORDER BY turn, next_attempt_at
    LIMIT greatest(0, %(slots)s::int - (SELECT sum(claimed) FROM (TABLE webhooks UNION ALL TABLE channels) AS every))
"""
IS_DUE = Q(status=DeliveryStatus.PENDING, next_attempt_at__lte=Now())
_BACKED = backed("owner", parameter("now"), parameter("since"))
TO_CLAIM = Prepared(
    Delivery.objects.filter(IS_DUE, pk=parameter("id"))
    .filter(Q(webhook__owner__is_active=True) | Q(channel__owner__is_active=True))
    .annotate(
        has_token=Exists(Webhook.objects.filter(_BACKED, pk=OuterRef("webhook_id")))
        | Exists(NotificationChannel.objects.filter(_BACKED, pk=OuterRef("channel_id")))
    )
    .select_related("webhook", "channel__owner")
)


@dataclass(frozen=True, slots=True)
class Claim:
    """One attempt at a delivery. Unless it is settled in time, the delivery falls due again."""

    delivery_id: int
    message_id: UUID
    attempt: int
    payload: dict[str, Any]
    receiver: Webhook | NotificationChannel


def due_ids(workers: int) -> list[int]:
    """As many as there are free slots. Webhooks with the fewest under way go first, so slow ones hold up no other."""
    slots = {"slots": AT_ONCE * workers, "slots_of_each": AT_ONCE_PER_WEBHOOK * workers}
    return [pk for (pk,) in sql.run(DUE, left=CLAIM_SECONDS - LONGEST_ATTEMPT_SECONDS, **slots)]


def claim(delivery_id: int) -> Claim | None:
    """Begin an attempt, if one is still due."""
    if not (row := TO_CLAIM.first(id=delivery_id, now=timezone.now(), since=vouched_since())):
        return None
    if row.channel and messages.HELD in row.payload:
        messages.summarise_held(row.channel)
        return None
    due = Delivery.objects.filter(IS_DUE, pk=delivery_id)
    attempt, lapses_at = row.attempts + 1, Now() + timedelta(seconds=CLAIM_SECONDS)
    if not due.filter(attempts=row.attempts).update(attempts=attempt, last_attempt_at=Now(), next_attempt_at=lapses_at):
        return None
    receiver = row.webhook or row.channel
    assert receiver
    if not vars(row)["has_token"] and row.payload.get("type") != messages.TOKEN_ENDED:
        _fail_for_lack_of_token(receiver)
        return None
    return Claim(row.pk, row.message_id, attempt, row.payload, receiver)


def _fail_for_lack_of_token(receiver: Webhook | NotificationChannel) -> None:
    """All its deliveries fail here, so that its owner sees why."""
    error = NO_TOKEN if isinstance(receiver, Webhook) else channels.NO_TOKEN
    notices = Q(payload__contains={"type": messages.TOKEN_ENDED})
    pending = receiver.deliveries.filter(~notices, status=DeliveryStatus.PENDING)
    free = pending.select_for_update(skip_locked=True).values("pk")
    with transaction.atomic():
        if isinstance(receiver, NotificationChannel):
            messages.tell_of_ended_token(receiver)
        Delivery.objects.filter(pk__in=free).update(status=DeliveryStatus.FAILED, next_attempt_at=None, error=error)


def settle(claim: Claim, response_status: int | None, error: str | None) -> None:
    """Record an attempt's outcome, unless a later attempt has begun, or the delivery was given up meanwhile."""
    if error is None:
        status, next_attempt_at = DeliveryStatus.DELIVERED, None
    elif claim.attempt > len(RETRY_SECONDS) or claim.payload.get("type") == messages.TEST:
        status, next_attempt_at = DeliveryStatus.FAILED, None
    else:
        status, next_attempt_at = DeliveryStatus.PENDING, Now() + timedelta(seconds=RETRY_SECONDS[claim.attempt - 1])
    Delivery.objects.filter(pk=claim.delivery_id, attempts=claim.attempt, status=DeliveryStatus.PENDING).update(
        status=status, next_attempt_at=next_attempt_at, response_status=response_status, error=error and storable(error)
    )


def prune_deliveries() -> None:
    has_webhook = Exists(Webhook.objects.filter(pk=OuterRef("webhook_id")))
    has_channel = Exists(NotificationChannel.objects.filter(pk=OuterRef("channel_id")))
    done_with = ~Q(status=DeliveryStatus.PENDING) | (~has_webhook & ~has_channel)
    old = Delivery.objects.filter(done_with, created_at__lt=Now() - KEPT)
    while Delivery.objects.filter(pk__in=old.values("pk")[:PRUNE_BATCH]).delete()[0] == PRUNE_BATCH:
        pass
