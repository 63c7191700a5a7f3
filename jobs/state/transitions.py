"""The rules of the state machine, applied to rows that a ledger has locked."""

from collections.abc import Iterable, Sequence

from django.db import transaction
from django.db.models import Exists, OuterRef, Q

from jobs import sql
from jobs.models import Attempt, AttemptState, Job, JobStatus, Reason
from jobs.models.job import CLEANING
from jobs.state.ledger import AWAITING_RETRY, LIVE, TO_ASK_REMOVED, Ledger, open_ledger

# How often a replica is admitted again after an attempt that resman, not the job, broke off.
MAX_INTERRUPTIONS = 5
NEVER_STARTED = (Reason.IMAGE_PULL, Reason.START_FAILED)

CHILDREN = "SELECT id FROM jobs_job WHERE parent_job_id = ANY(%(ids)s::bigint[])"
LEFT = """
    SELECT job.id,
           EXISTS (SELECT FROM jobs_attempt WHERE job_id = job.id AND NOT removed AND id <> ALL(%(gone)s::bigint[])),
           ARRAY(SELECT id FROM jobs_job WHERE parent_job_id = job.id AND NOT cleaned)
    FROM unnest(%(ids)s::bigint[]) AS job(id)
"""


def set_status(ledger: Ledger, job: Job, status: JobStatus, message: str = "") -> None:
    job.status, job.status_updated_at = status, ledger.now
    ledger.record(job, status, message)


def end_attempt(ledger: Ledger, attempt: Attempt, reason: str | None, message: str) -> None:
    """End a live attempt; no reason is success. What follows for its job waits for `settle`."""
    job = ledger.jobs[attempt.job_id]
    if attempt.stop_reason:
        reason, message = attempt.stop_reason, message if reason == Reason.LOST else "was stopped"
    attempt.state = AttemptState.FAILED if reason else AttemptState.SUCCEEDED
    attempt.reason_code = reason
    attempt.message = f"Replica {attempt.replica} {message.rstrip('.')}." if reason else ""
    attempt.finished_at = attempt.finished_at or ledger.now
    attempt.endpoints = []
    attempt.removed |= not attempt.container_id
    job.live_replicas -= 1
    ledger.record(attempt, f"attempt_{attempt.state}", attempt.message)

    if reason == Reason.START_UNCONFIRMED and attempt.interruptions < MAX_INTERRUPTIONS:
        attempt.interruptions += 1
        attempt.awaits_retry = True
        job.waiting_replicas += 1
    elif reason:
        job.failed_replicas += not attempt.stop_reason
        if not job.verdict_code:
            job.verdict_code, job.verdict = reason, attempt.message
        if reason in NEVER_STARTED:
            ledger.broken_gangs.add(job.pk)


def stop_jobs(ledger: Ledger, jobs: Iterable[Job], reason: Reason, message: str) -> None:
    """Ask live jobs to end. What has no container yet ends now; the supervisors stop the rest."""
    stopping = [job for job in jobs if job.is_live and not job.stop_requested]
    if not stopping:
        return
    for job in stopping:
        job.stop_requested = True
        if reason != Reason.SIBLING_FAILED:  # there, the sibling's own failure is the better reason
            job.verdict_code, job.verdict = reason, f"{message} {job.verdict}".strip()
        ledger.record(job, "stopping", message)
        job.waiting_replicas = 0
    for attempt in ledger.attempts_of(stopping, AWAITING_RETRY):
        attempt.awaits_retry = False
        ledger.change(attempt)
    for attempt in ledger.attempts_of(stopping, LIVE):
        ledger.change(attempt)
        attempt.stop_requested_at, attempt.stop_reason = ledger.now, reason
        ledger.engines_with_work.add(attempt.engine_id)
        if attempt.state == AttemptState.ASSIGNED:
            end_attempt(ledger, attempt, reason, message)
            ledger.release(attempt)


def clean_jobs(ledger: Ledger, jobs: Sequence[Job], message: str) -> None:
    for job in jobs:
        if not job.clean_requested:
            job.clean_requested = True
            ledger.record(job, "cleaning", message)
    stop_jobs(ledger, jobs, Reason.CANCELLED, message)


def lock_families(ledger: Ledger, job_ids: Iterable[int]) -> list[Job]:
    """Lock the jobs and all their descendants. A locked job can gain no child."""
    family = set(job_ids)
    while True:
        generation = family
        while generation:
            generation = {pk for (pk,) in sql.run(CHILDREN, ids=sql.id_array(generation))} - family
            family = family | generation
        if family <= ledger.jobs.keys():
            return ledger.lock(family)
        family = {job.pk for job in ledger.lock(family)}  # then look again, for children born before the lock


def settle(ledger: Ledger) -> None:
    """Draw every conclusion that follows from the changes so far."""
    stop_jobs(
        ledger,
        [job for job in ledger.lock(ledger.broken_gangs) if job.live_replicas],
        Reason.SIBLING_FAILED,
        "A replica could not start, so the others are stopped.",
    )
    while ended := [job for job in ledger.jobs.values() if _settle_status(ledger, job)]:
        if to_clean := [job.pk for job in ended if job.auto_clean and not job.clean_requested]:
            clean_jobs(ledger, lock_families(ledger, to_clean), "Cleaned up by auto_clean.")
    _settle_cleaning(ledger)


def _settle_status(ledger: Ledger, job: Job) -> bool:
    """Return whether the job has just ended."""
    if not job.is_live or job.live_replicas:
        return False
    if job.waiting_replicas:
        if job.status != JobStatus.PENDING:
            set_status(ledger, job, JobStatus.PENDING, "Waits to be admitted again.")
        return False
    job.finished_at = ledger.now
    if job.verdict_code:
        job.reason_code, job.failed_reason = job.verdict_code, job.verdict
        if job.failed_replicas > 1:
            job.failed_reason += f" {job.failed_replicas} of {job.replica_count} replicas failed."
    set_status(ledger, job, JobStatus.FAILED if job.verdict_code else JobStatus.SUCCEEDED, job.failed_reason or "")
    return True


def _settle_cleaning(ledger: Ledger) -> None:
    cleaning = [job for job in ledger.jobs.values() if job.clean_requested and not job.cleaned and not job.is_live]
    if not cleaning:
        return
    for attempt in ledger.attempts_of(cleaning, TO_ASK_REMOVED):
        attempt.remove_requested = True
        ledger.change(attempt)
        ledger.engines_with_work.add(attempt.engine_id)
    job_ids, gone = sql.id_array(job.pk for job in cleaning), sql.id_array(ledger.gone_attempts())
    left = {pk: (containers, set(children)) for pk, containers, children in sql.run(LEFT, ids=job_ids, gone=gone)}
    cleaned: set[int] = set()
    for job in sorted(cleaning, key=lambda job: -job.pk):  # children before their parents
        containers, children = left[job.pk]
        if not containers and children <= cleaned:
            job.cleaned = True
            ledger.record(job, "cleaned")
            cleaned.add(job.pk)
    # A parent has a lower id, so locking it now could deadlock. If this call is lost, the sweep makes it.
    if parents := {ledger.jobs[pk].parent_job_id for pk in cleaned} - cleaned - {None}:
        transaction.on_commit(lambda: finish_cleaning(Q(pk__in=parents)), robust=True)


def finish_cleaning(among: Q) -> None:
    """Mark as cleaned the jobs that waited only for their children."""
    unfinished = Job.objects.filter(CLEANING, parent_job=OuterRef("pk"))
    containers = Attempt.objects.filter(job=OuterRef("pk"), removed=False)
    ready = Job.objects.filter(among, CLEANING, ~Exists(unfinished), ~Exists(containers))
    if job_ids := list(ready.values_list("pk", flat=True)[:500]):
        with open_ledger() as ledger:
            ledger.lock(job_ids)
            settle(ledger)
