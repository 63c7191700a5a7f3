"""Removes what is old, in short transactions. Each search has an index that holds only what is still to remove."""

import time
from collections.abc import Callable
from datetime import datetime, timedelta

from django.conf import settings
from django.db.models import Exists, OuterRef, Q, QuerySet
from django.utils import timezone

from jobs import state
from jobs.database import bounded_transaction
from jobs.models import (
    Attempt,
    AuditEntry,
    Event,
    Job,
    LogChunk,
    Queue,
    Reservation,
    Resources,
    Rollout,
    RolloutWorker,
    Sample,
    Span,
    Store,
    StrayCounter,
    Workspace,
)
from jobs.models.rollout import FINISHED
from jobs.models.workspace import TO_REMOVE

DAY_SECONDS = 24 * 3600
LONGEST_SECONDS = 100 * 365 * DAY_SECONDS
ROWS_AT_ONCE = 1000
CHUNKS_AT_ONCE = 200
JOBS_AT_ONCE = 100
SPANS_AT_ONCE = 2000
PAUSE_SECONDS = 0.05
TURN_SECONDS = 15  # of each kind, so that a backlog of one does not hold up the others


def apply_retention() -> None:
    for remove_batch in (
        remove_samples,
        remove_logs,
        clean_jobs,
        delete_jobs,
        delete_reservations,
        delete_rollouts,
        empty_deleted_stores,
        remove_audit_entries,
    ):
        _repeat(remove_batch)


def remove_samples() -> bool:
    """Like the others, it does one batch and returns whether it found any work."""
    cutoff = _cutoff(settings.RESMAN_SAMPLE_RETENTION_DAYS * DAY_SECONDS)
    return bool(cutoff and _delete_some(Sample.objects.filter(measured_at__lt=cutoff).order_by("measured_at")))


def remove_logs() -> bool:
    if not (cutoff := _cutoff(settings.RESMAN_LOG_RETENTION_DAYS * DAY_SECONDS)):
        return False
    attempts = _first_ids(Attempt.objects.filter(finished_at__lt=cutoff, log_expired=False).order_by("finished_at"))
    if attempts and not _delete_some(LogChunk.objects.filter(attempt__in=attempts), CHUNKS_AT_ONCE):
        with bounded_transaction():
            free = Attempt.objects.filter(pk__in=attempts).select_for_update(no_key=True, skip_locked=True)
            Attempt.objects.filter(pk__in=_first_ids(free)).update(log_expired=True)
    return bool(attempts)


def clean_jobs() -> bool:
    """Cleaning a job stops and cleans its descendants, so it waits until their own time is up."""
    waiting_children = Job.objects.filter(parent_job=OuterRef("pk"), clean_requested=False)
    found = False
    for queue_id, own in Queue.objects.values_list("pk", "attributes__retention_seconds"):
        usual = settings.RESMAN_CONTAINER_RETENTION_DAYS * DAY_SECONDS
        limits = (own or usual, settings.RESMAN_JOB_RETENTION_DAYS * DAY_SECONDS)
        if cutoff := _cutoff(min(filter(None, limits), default=0)):
            old = Job.objects.filter(queue=queue_id, finished_at__lt=cutoff, clean_requested=False)
            if job_ids := _first_ids(old.filter(~Exists(waiting_children)).order_by("finished_at")):
                state.request_clean(job_ids, "Cleaned up by retention.")
                found = True
    return found


def delete_jobs() -> bool:
    """Children go before their parents, and the bulk of a large job before the job."""
    if not (cutoff := _cutoff(settings.RESMAN_JOB_RETENTION_DAYS * DAY_SECONDS)):
        return False
    children = Job.objects.filter(parent_job=OuterRef("pk"))
    old = Job.objects.filter(~Exists(children), cleaned=True, finished_at__lt=cutoff)
    # A workspace's row is all that leads to its volume.
    old = old.filter(~Exists(Workspace.objects.filter(TO_REMOVE, made_by=OuterRef("pk"))))
    if not (job_ids := _first_ids(old.order_by("finished_at"))):
        return False
    if attempts := _first_ids(Attempt.objects.filter(job__in=job_ids), ROWS_AT_ONCE):
        return bool(
            _delete_some(LogChunk.objects.filter(attempt__in=attempts), CHUNKS_AT_ONCE)
            or _delete_some(Sample.objects.filter(attempt__in=attempts))
            or _delete_some(Attempt.objects.filter(pk__in=attempts))
        )
    if not _delete_some(Event.objects.filter(job__in=job_ids)):
        with bounded_transaction():
            locked = Job.objects.filter(pk__in=job_ids).order_by("pk").select_for_update()
            workspaces = [pk for pk in locked.values_list("workspace", flat=True) if pk]
            old.filter(pk__in=job_ids).only("pk").delete()
            volumes = Q(made_by__in=job_ids, removed=True)
            Workspace.objects.filter(Q(pk__in=workspaces) | volumes, jobs=None).delete()
    return True


def delete_reservations() -> bool:
    """They are kept for as long as jobs are, and until the last job that names one has gone."""
    cutoff = _cutoff(settings.RESMAN_JOB_RETENTION_DAYS * DAY_SECONDS)
    unused = Reservation.objects.filter(~Exists(Job.objects.filter(reservation=OuterRef("pk"))), holds=None)
    return bool(cutoff and _delete_some(unused.filter(expires_at__lt=cutoff).order_by("expires_at")))


def delete_rollouts() -> bool:
    """A rollout that was reopened keeps its `end_time`, so its status counts too."""
    if not (cutoff := _cutoff(settings.RESMAN_ROLLOUT_RETENTION_DAYS * DAY_SECONDS)):
        return False
    old = Rollout.objects.filter(end_time__lt=cutoff.timestamp(), status__in=FINISHED)
    return _delete_some_rollouts(old.order_by("end_time"))


def empty_deleted_stores() -> bool:
    """A store's own row goes last, and only once its runners' jobs have ended."""
    for store in Store.objects.exclude(deleted_at=None).order_by("deleted_at"):
        parts = (model._default_manager.filter(store=store) for model in (Resources, RolloutWorker, StrayCounter))
        if any(map(_delete_some, parts)) or _delete_some_rollouts(store.rollouts.order_by("pk")):
            return True
        if _delete_some(Store.objects.filter(pk=store.pk, rollouts=None, runners=None)):
            return True
    return False


def remove_audit_entries() -> bool:
    cutoff = _cutoff(settings.RESMAN_AUDIT_RETENTION_DAYS * DAY_SECONDS)
    return bool(cutoff and _delete_some(AuditEntry.objects.filter(created_at__lt=cutoff).order_by("created_at")))


def _repeat(remove_batch: Callable[[], bool]) -> None:
    until = time.monotonic() + TURN_SECONDS
    while remove_batch() and time.monotonic() < until:
        time.sleep(PAUSE_SECONDS)


def _cutoff(seconds: int) -> datetime | None:
    """None for 0, which keeps for ever."""
    return timezone.now() - timedelta(seconds=seconds) if 0 < seconds <= LONGEST_SECONDS else None


def _first_ids(rows: QuerySet, most: int = JOBS_AT_ONCE) -> list[int]:
    return list(rows.values_list("pk", flat=True)[:most])


def _delete_some(rows: QuerySet, most: int = 0) -> int:
    if not (ids := _first_ids(rows, most or ROWS_AT_ONCE)):
        return 0
    with bounded_transaction():
        return rows.filter(pk__in=ids).delete()[0]


def _delete_some_rollouts(rollouts: QuerySet[Rollout]) -> bool:
    """Some of one store, under the lock that its writers take. Spans go first, as one rollout may have millions."""
    if not (found := list(rollouts.values_list("store", "pk")[:JOBS_AT_ONCE])):
        return False
    store_id = found[0][0]
    with bounded_transaction():
        Store.objects.filter(pk=store_id).select_for_update(no_key=True).exists()
        ids = _first_ids(rollouts.filter(pk__in=[pk for its_store, pk in found if its_store == store_id]))
        spans = Span.objects.filter(rollout__in=ids).order_by("rollout_id").values("pk")[:SPANS_AT_ONCE]
        if Span.objects.filter(pk__in=spans).delete()[0] < SPANS_AT_ONCE:
            Rollout.objects.filter(pk__in=ids).only("pk").delete()
    return True
