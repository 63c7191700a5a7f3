"""Decides what may be changed in a job as it stands, and has it changed."""

from collections.abc import Mapping
from typing import Any

from pydantic import TypeAdapter

from jobs import access, state
from jobs.access import audit
from jobs.catalogue.amounts import format_cpu, format_memory
from jobs.changes import Changes, optional
from jobs.db.transactions import bounded_transaction
from jobs.models import Job
from jobs.scheduling.lock import admission_lock
from jobs.submission.derived_columns import above_maximums
from jobs.submission.spare_jobs import check_spare_timeout, usual_timeout
from jobs.updates.resolving import one_replica_of, resolve_again
from jobs.updates.timeouts import checking_timeout
from jobs.util.errors import ConflictError, InvalidError

FIELDS = ("timeout_seconds", "priority", "hold", "resources_requested", "queue_id")
RESOLVED = {"queue_id", "resources_requested"}  # a change of these takes the job through submission again


class JobUpdate(Changes):
    """What is left out stays as it is. Either all of it is changed, or nothing."""

    hold: bool = optional("Whether its waiting replicas are kept from starting.")


JOB_UPDATE = TypeAdapter(JobUpdate)


def update(caller: access.Submitter, job: Job, changes: JobUpdate) -> None:
    """Raises `InvalidError`, `ForbiddenError` or `ConflictError`.

    Under the admission lock, a pass either comes first and is seen here, or comes later and sees the change.
    """
    access.check_start(caller, job, "change")
    sweep = one_replica_of(job) if RESOLVED & changes.model_fields_set else {}  # before the lock: it reads every row
    with bounded_transaction(savepoint=True), admission_lock():
        seen, job = job, Job.objects.select_for_update(no_key=True).get(pk=job.pk)
        if job.queue_id != seen.queue_id:
            access.check_start(caller, job, "change")
        fields = changes.applied_to(job)
        if changes.hold not in (None, job.held):
            fields["hold"] = changes.hold
        _check_state(job, fields)
        if "queue_id" in fields:
            access.check_move(caller, job)
        columns, parts = _resolved(caller, job, fields | sweep)
        if not (differences := _differences(job, columns)) and not parts:
            return
        message = "; ".join(f"{name} from {old} to {new}" for name, (old, new) in differences.items())
        audit.record("update", [job], {name: {"old": old, "new": new} for name, (old, new) in differences.items()})
        with checking_timeout(caller, job, columns.get("timeout_seconds", job.timeout_seconds)):
            state.update_job(job.pk, columns, parts, f"Changed by {caller.username}: {message or 'its request'}.")


def changeable(job: Job) -> list[str]:
    """The fields that the job's state allows to be changed."""
    return [name for name in FIELDS if not _why_fixed(job, name)]


def _check_state(job: Job, fields: Mapping[str, Any]) -> None:
    for name in [name for name in FIELDS if name in fields] or ["timeout_seconds"]:
        if reason := _why_fixed(job, name):
            raise ConflictError(f"Job {job.pk} {reason}.")


def _why_fixed(job: Job, field: str) -> str:
    if not job.is_live:
        return "has ended. A rerun takes the same changes"
    if job.stop_requested:
        return "is being stopped. Once it has ended, a rerun takes the same changes"
    if field == "timeout_seconds" or (field == "hold" and job.held):
        return ""
    if not job.waiting_replicas:
        return "has no replica that waits, so only its timeout can be changed"
    if field == "resources_requested" and job.live_replicas:  # they are charged for by the job's figures
        return "has live replicas. To change the resources of the others, put it on hold until those have ended"
    if field == "queue_id" and job.next_replica:  # its attempts are found on their runtime by the job's workload
        return "has been admitted before, so it stays in its queue. Cancel it, and rerun it on the other"
    return ""


def _resolved(caller: access.Submitter, job: Job, fields: dict[str, Any]) -> tuple[dict[str, Any], state.Parts]:
    """The job's new columns, and the other rows that change with them."""
    columns, parts = resolve_again(caller, job, fields) if RESOLVED & fields.keys() else ({}, {})
    queue, timeout = columns.get("queue", job.queue), fields.get("timeout_seconds")
    check_spare_timeout(timeout if job.spare else None, queue)
    if problems := above_maximums(queue, fields.get("priority"), timeout):
        raise InvalidError(problems)
    if "timeout_seconds" in fields:
        columns["timeout_seconds"] = timeout or usual_timeout(queue, spare=job.spare)
    if "priority" in fields:
        columns["priority"] = fields["priority"]
    if "hold" in fields:
        columns["held"] = fields["hold"]
    if parts or fields.get("hold"):
        columns["blocked_since"] = None  # no capacity is kept for it on the strength of an earlier wait
    return columns, parts


def _differences(job: Job, columns: Mapping[str, Any]) -> dict[str, tuple[str, str]]:
    """In words, by what people call them."""
    described: dict[str, tuple[str, Any]] = {
        "queue": ("queue", str),
        "reservation_id": ("reservation", str),
        "cpu_millis": ("CPU", format_cpu),
        "memory_bytes": ("memory", format_memory),
        "gpus": ("GPUs", str),
        "timeout_seconds": ("timeout", "{} s".format),
        "priority": ("priority", str),
        "held": ("hold", lambda held: "on" if held else "off"),
    }
    differences = {}
    for column, (name, describe) in described.items():
        if column in columns and (old := getattr(job, column)) != columns[column]:
            before, after = ("none" if it is None else describe(it) for it in (old, columns[column]))
            differences[name] = before, after
    return differences
