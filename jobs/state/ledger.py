"""The unit of work behind every change of state."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from django.db.models import Q
from django.utils import timezone

from jobs import hints
from jobs.database import bounded_transaction, update_rows
from jobs.models import Allocation, Attempt, Event, Job

JOB_COLUMNS = (
    *("status", "status_updated_at", "started_at", "finished_at", "reason_code", "failed_reason", "event_count"),
    *("waiting_replicas", "live_replicas", "failed_replicas", "next_replica"),
    *("verdict_code", "verdict", "stop_requested", "clean_requested", "cleaned"),
)
ATTEMPT_COLUMNS = (
    *("state", "host_id", "container_id", "image_digest", "endpoints", "enforcement"),
    *("exit_code", "reason_code", "message", "launched_at", "started_at", "finished_at"),
    *("awaits_retry", "interruptions", "stop_requested_at", "stop_reason", "remove_requested", "removed"),
)
# What a user sent can be large, and no change of state reads it.
SUBMITTED_COLUMNS = ("arguments", "env", "labels", "attributes", "resources_requested")


class Ledger:
    """Locked jobs and their attempts, one object for each row, changed in memory and written together.

    A job's row lock guards its attempts and events too.
    """

    def __init__(self) -> None:
        self.now = timezone.now()
        self.jobs: dict[int, Job] = {}
        self.engines_with_work: set[int] = set()
        self.wants_admission = False
        self._attempts: dict[int, Attempt] = {}
        self._changed_jobs: set[int] = set()
        self._changed_attempts: set[int] = set()
        self._released_attempts: set[int] = set()
        self._events: list[Event] = []

    def lock(self, job_ids: Iterable[int]) -> list[Job]:
        """Lock in id order, as everyone does, so that no two wait for each other."""
        wanted = sorted(set(job_ids))
        if missing := [pk for pk in wanted if pk not in self.jobs]:
            rows = Job.objects.filter(pk__in=missing).defer(*SUBMITTED_COLUMNS).order_by("pk")
            self.jobs.update({job.pk: job for job in rows.select_for_update(no_key=True)})
        return [self.jobs[pk] for pk in wanted if pk in self.jobs]

    def attempts(self, condition: Q) -> list[Attempt]:
        """The attempts of locked jobs that meet the condition, with the changes made so far."""
        self.write_attempts()
        rows = Attempt.objects.filter(condition).order_by("pk")
        return [self._attempts.setdefault(attempt.pk, attempt) for attempt in rows]

    def change(self, row: Job | Attempt) -> None:
        if isinstance(row, Attempt):
            self._changed_attempts.add(row.pk)
        self._changed_jobs.add(row.job_id if isinstance(row, Attempt) else row.pk)

    def record(self, row: Job | Attempt, kind: str, message: str = "") -> None:
        """Change the row, and say so in its job's events."""
        self.change(row)
        job = self.jobs[row.job_id] if isinstance(row, Attempt) else row
        job.event_count += 1
        event = Event(job_id=job.pk, number=job.event_count, kind=kind, message=message, created_at=self.now)
        if isinstance(row, Attempt):
            event.replica, event.attempt = row.replica, row.number
        self._events.append(event)

    def release(self, attempt: Attempt) -> None:
        self._released_attempts.add(attempt.pk)
        self.wants_admission = True

    def write_attempts(self) -> None:
        update_rows([self._attempts[pk] for pk in self._changed_attempts], ATTEMPT_COLUMNS)
        self._changed_attempts.clear()

    def write(self) -> None:
        self.write_attempts()
        update_rows([self.jobs[pk] for pk in self._changed_jobs], JOB_COLUMNS)
        Event.objects.bulk_create(self._events)
        if self._released_attempts:
            Allocation.objects.filter(attempt__in=self._released_attempts).delete()
        hints.changed(job_ids=self._changed_jobs, engine_ids=self.engines_with_work)
        if self.wants_admission:
            hints.admit()


@contextmanager
def open_ledger() -> Iterator[Ledger]:
    with bounded_transaction():
        ledger = Ledger()
        yield ledger
        ledger.write()
