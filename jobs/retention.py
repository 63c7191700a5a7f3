"""Removes what is old, in short transactions. Each search has an index that holds only what is still to remove."""

import time
from collections.abc import Callable
from datetime import datetime, timedelta

from django.conf import settings
from django.db.models import BooleanField, Exists, F, Func, OuterRef, Q, QuerySet, Value
from django.utils import timezone

from jobs import state
from jobs.database_copies.deletions import note_deletion
from jobs.db import sql
from jobs.db.transactions import bounded_transaction
from jobs.expiry import DAY_SECONDS, LONGEST_SECONDS, Periods, needed_jobs, periods_by_queue, scheduled_prerequisites
from jobs.logs.losses import note_loss
from jobs.models import (
    Attempt,
    AuditEntry,
    Event,
    Job,
    LogChunk,
    LogLoss,
    Output,
    ParamRow,
    Pipeline,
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
from jobs.models.job import LIVE
from jobs.models.rollout import FINISHED
from jobs.models.workspace import TO_REMOVE
from jobs.workspaces.inspecting import Inspection, request_inspection

ROWS_AT_ONCE = 1000
CHUNKS_AT_ONCE = 200
JOBS_AT_ONCE = 100
SPANS_AT_ONCE = 2000
PAUSE_SECONDS = 0.05
TURN_SECONDS = 15  # of each kind, so that a backlog of one does not hold up the others

UNCLEANED_CHILDREN = Job.objects.filter(parent_job=OuterRef("pk"), clean_requested=False)
CONTAINERS = Attempt.objects.filter(job=OuterRef("pk"), removed=False, remove_requested=False)


class NotAmong(Func):
    """Takes a column and `sql.id_array`, which is one parameter however many ids it has."""

    template, arg_joiner = "(%(expressions)s::bigint[])) IS FALSE", " = ANY("
    output_field = BooleanField()


def apply_retention() -> None:
    for remove_batch in (
        remove_samples,
        remove_logs,
        clean_jobs,
        remove_containers,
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
    old = Attempt.objects.filter(finished_at__lt=cutoff, log_expired=False).order_by("finished_at")
    attempts = _first_ids(_unneeded(old, "job_id"))
    if not attempts:
        return False
    with bounded_transaction():  # readers learn of the loss with the first rows that go
        free = Attempt.objects.filter(pk__in=attempts).select_for_update(no_key=True, skip_locked=True)
        locked = _first_ids(free)
        note_loss(_first_ids(Attempt.objects.filter(pk__in=locked, log_bytes__gt=0)), LogLoss.RETENTION)
        if not _delete_some(LogChunk.objects.filter(attempt__in=locked), CHUNKS_AT_ONCE):
            Attempt.objects.filter(pk__in=locked).update(log_expired=True)
    return True


def clean_jobs() -> bool:
    """Only a period that an administrator has set takes files."""
    return _for_each_queue(lambda periods: periods.files, lambda old, _: _clean(old))


def remove_containers() -> bool:
    """A job that has no files is cleaned. Any other loses only its containers."""

    def remove(old: QuerySet[Job], cutoff: datetime) -> bool:
        old = old.filter(keeps_files=False)
        return bool(_first_ids(old, 1)) and (
            _clean(old.filter(~_holds_workspace()))
            or _remove_only_containers(old)
            or _inspect_workspaces(old, cutoff)
            or _leave_those_with_files(old)
        )

    return _for_each_queue(lambda periods: periods.containers, remove)


def delete_jobs() -> bool:
    """Children go before their parents, and the bulk of a large job before the job."""
    if not (cutoff := _cutoff(settings.RESMAN_JOB_RETENTION_DAYS * DAY_SECONDS)):
        return False
    children = Job.objects.filter(parent_job=OuterRef("pk"))
    old = Job.objects.filter(~Exists(children), cleaned=True, finished_at__lt=cutoff)
    # A workspace's row is all that leads to its volume, and to uploads that a rerun may share.
    old = old.filter(~Exists(Workspace.objects.filter(TO_REMOVE | Q(transfers__isnull=False), made_by=OuterRef("pk"))))
    old = old.filter(~_hides_workspace())
    if not (job_ids := _first_ids(_whole_pipelines(_unscheduled(_unneeded(old.order_by("finished_at")))))):
        return False
    note_deletion(job_ids)
    if attempts := _first_ids(Attempt.objects.filter(job__in=job_ids), ROWS_AT_ONCE):
        return bool(
            _delete_some(LogChunk.objects.filter(attempt__in=attempts), CHUNKS_AT_ONCE)
            or _delete_some(Sample.objects.filter(attempt__in=attempts))
            or _delete_some(Attempt.objects.filter(pk__in=attempts))
        )
    if not any(_delete_some(part.objects.filter(job__in=job_ids)) for part in (Event, ParamRow)):
        with bounded_transaction():
            locked = Job.objects.filter(pk__in=job_ids).order_by("pk").select_for_update()
            workspaces = [pk for pk in locked.values_list("workspace", flat=True) if pk]
            pipelines = list(Job.objects.filter(pk__in=job_ids).exclude(pipeline=None).values_list("pipeline"))
            _close_outputs(old.filter(pk__in=job_ids))
            old.filter(pk__in=job_ids).only("pk").delete()
            Pipeline.objects.filter(pk__in=[pk for (pk,) in pipelines], jobs=None).delete()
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


def _for_each_queue(period: Callable[[Periods], int], act: Callable[[QuerySet[Job], datetime], bool]) -> bool:
    found = False
    for queue_id, periods in periods_by_queue().items():
        if cutoff := _cutoff(period(periods)):
            old = Job.objects.filter(queue=queue_id, finished_at__lt=cutoff, clean_requested=False)
            found |= act(old.order_by("finished_at"), cutoff)
    return found


def _clean(old: QuerySet[Job]) -> bool:
    """Cleaning a job cleans its descendants, so it waits until they are cleaned in their own time."""
    leaves = old.filter(~Exists(UNCLEANED_CHILDREN))
    if not (job_ids := _first_ids(_unneeded(leaves))):
        return False
    with bounded_transaction():
        # Locked, they gain no child and no dependant, so a second look is the last word.
        _first_ids(Job.objects.filter(pk__in=job_ids).order_by("pk").select_for_update(no_key=True))
        state.request_clean(_first_ids(_unneeded(leaves.filter(pk__in=job_ids))), "Cleaned up by retention.")
    return True


def _remove_only_containers(old: QuerySet[Job]) -> bool:
    if job_ids := _first_ids(old.filter(Exists(CONTAINERS))):
        state.request_container_removal(job_ids, "Retention removes its containers. Its files and logs stay.")
    return bool(job_ids)


def _inspect_workspaces(old: QuerySet[Job], cutoff: datetime) -> bool:
    """Those that prove empty are removed, and their jobs are then cleaned."""
    makers = _unneeded(old.filter(~Exists(UNCLEANED_CHILDREN))).values("pk")
    recent_reruns = Job.objects.filter(LIVE | Q(finished_at__gte=cutoff), workspace=OuterRef("pk"))
    unknown = Workspace.objects.filter(made_by__in=makers, remove_requested=False, inspection=Inspection.NONE)
    for workspace in (found := unknown.filter(~Exists(recent_reruns))[:JOBS_AT_ONCE]):
        request_inspection(workspace)
    return bool(found)


def _leave_those_with_files(old: QuerySet[Job]) -> bool:
    """Take them out of the index, or every later search would read them again."""
    has_files = _holds_workspace(inspection=Inspection.NOT_EMPTY) | Exists(UNCLEANED_CHILDREN.filter(keeps_files=True))
    with bounded_transaction():
        free = old.filter(has_files, ~Exists(CONTAINERS)).select_for_update(no_key=True, skip_locked=True)
        return bool(Job.objects.filter(pk__in=_first_ids(free)).update(keeps_files=True))


def _holds_workspace(**conditions: object) -> Q:
    """The job made one, or shares one as a rerun. One that it has from its parent does not depend on it."""
    there = Workspace.objects.filter(remove_requested=False, **conditions)
    inherited = Job.objects.filter(pk=OuterRef("parent_job"), workspace=OuterRef("workspace"))
    shares = Q(Exists(there.filter(pk=OuterRef("workspace"))), ~Exists(inherited))
    return Q(Exists(there.filter(made_by=OuterRef("pk")))) | shares


def _hides_workspace() -> Exists:
    """Some who see the job that made its workspace may not see this one. Without it, they would read what it wrote."""
    there = Workspace.objects.filter(pk=OuterRef("workspace"), remove_requested=False, private=False)
    return Exists(there.exclude(queue=OuterRef("queue"), private=OuterRef("private")))


def _close_outputs(leaving: QuerySet[Job]) -> None:
    """What such a job wrote may be among the outputs of those that shared its workspace, which outlast the folder."""
    hidden = leaving.exclude(queue=F("workspace__queue"), private=F("workspace__private"))
    with_outputs = Exists(Output.objects.filter(job__workspace=OuterRef("pk")))
    Workspace.objects.filter(with_outputs, pk__in=hidden.values("workspace"), private=False).update(private=True)


def _unneeded(rows: QuerySet, job_column: str = "id") -> QuerySet:
    """Without the rows of jobs that live ones may still need. Finding those is left out when there are no rows."""
    if not _first_ids(rows, 1):
        return rows.none()
    return rows.filter(NotAmong(job_column, Value(sql.id_array(needed_jobs()))))


def _unscheduled(jobs: QuerySet[Job]) -> QuerySet[Job]:
    """Without those that the runs of a schedule will wait for, or get outputs from."""
    return jobs.filter(NotAmong("id", Value(sql.id_array(scheduled_prerequisites())))) if _first_ids(jobs, 1) else jobs


def _whole_pipelines(leaving: QuerySet[Job]) -> QuerySet[Job]:
    """With a part of its jobs, a pipeline would show a wrong status, and its rerun would leave steps out."""
    staying = Job.objects.filter(~Exists(leaving.filter(pk=OuterRef("pk"))), pipeline=OuterRef("pipeline"))
    return leaving.filter(Q(pipeline=None) | ~Exists(staying))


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
