"""Requests to end, restart or clean jobs."""

from collections.abc import Collection

from jobs.database import retrying_deadlocks
from jobs.errors import ConflictError
from jobs.models import Reason
from jobs.state.auto_cleaning import auto_clean, due_for_auto_clean
from jobs.state.cleaning import remove_containers
from jobs.state.ledger import LIVE, open_ledger
from jobs.state.settling import settle
from jobs.state.transitions import clean_jobs, lock_families, stop_attempt, stop_jobs


@retrying_deadlocks
def request_stop(job_ids: Collection[int], reason: Reason, message: str) -> None:
    """Stop the jobs and their descendants."""
    with open_ledger() as ledger:
        stop_jobs(ledger, lock_families(ledger, job_ids), reason, message)
        settle(ledger)


@retrying_deadlocks
def request_expiry(job_id: int, message: str) -> None:
    """Stop the job and its descendants, and remember that its time was declared to be up."""
    with open_ledger() as ledger:
        family = lock_families(ledger, [job_id])
        job = ledger.jobs[job_id]
        job.expired |= job.is_live and not job.stop_requested
        stop_jobs(ledger, family, Reason.CANCELLED, message)
        settle(ledger)


@retrying_deadlocks
def restart_replicas(job_id: int, message: str) -> None:
    """Stop a plain job's containers, to be admitted again at no cost in retries. Raises `ConflictError`."""
    with open_ledger() as ledger:
        [job] = ledger.lock([job_id])
        attempts = ledger.attempts_of([job], LIVE)
        if not attempts or any(each.stop_reason for each in attempts):
            raise ConflictError(f"Job {job_id} is not running, or is already being stopped.")
        ledger.record(job, "restarting", message)
        job.regrouping = job.parallelism is None
        for attempt in attempts:
            stop_attempt(ledger, attempt, Reason.RESTARTED)
        settle(ledger)


@retrying_deadlocks
def request_clean(job_ids: Collection[int], message: str) -> None:
    """Stop the jobs and their descendants, then have their containers removed."""
    with open_ledger() as ledger:
        clean_jobs(ledger, lock_families(ledger, job_ids), message)
        settle(ledger)


def request_auto_clean() -> None:
    """Clean the jobs whose `auto_clean` has waited for their descendants."""
    if job_ids := due_for_auto_clean():
        with open_ledger() as ledger:
            auto_clean(ledger, job_ids)
            settle(ledger)


def request_container_removal(job_ids: Collection[int], message: str) -> None:
    """Have the containers of ended jobs removed, and leave their files."""
    with open_ledger() as ledger:
        ended = [job for job in ledger.lock(job_ids) if not job.is_live]
        for job_id in remove_containers(ledger, ended):
            ledger.record(ledger.jobs[job_id], "removing_containers", message)
