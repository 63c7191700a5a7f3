"""The unit of work behind every change of state."""

import logging
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from functools import partial

from django.db import transaction
from django.db.models import Max, Q
from django.utils import timezone

from jobs import counters, wakeups
from jobs.db import sql
from jobs.db.prepared import Prepared, among, parameter
from jobs.db.transactions import bounded_transaction
from jobs.models import Attempt, Event, Job
from jobs.models.attempt import LIVE_STATES
from jobs.models.job import FINAL_STATUSES
from jobs.scheduling import past_usage
from jobs.state.job_messages import tell_of_endings
from jobs.usage.accounting import account
from jobs.webhooks import outbox

logger = logging.getLogger(__name__)

JOB_COLUMNS = (
    "id",
    *("status", "status_updated_at", "started_at", "finished_at", "reason_code", "failed_reason", "event_count"),
    *("waiting_replicas", "live_replicas", "failed_replicas", "next_replica", "ready_replicas"),
    *("delayed_replicas", "wake_at", "unmet_dependencies", "held", "regrouping", "blocked_since", "memory_bytes"),
    *("awaits_definition", "expired", "verdict_code", "verdict", "stop_requested", "clean_requested", "cleaned"),
    "has_unstored_outputs",
)
ATTEMPT_COLUMNS = (
    *("id", "state", "host_id", "host_confirmed", "container_id", "image_digest", "endpoints", "enforcement"),
    *("exit_code", "reason_code", "message", "launched_at", "started_at", "running_since", "finished_at"),
    *(
        "awaits_retry",
        "retry_at",
        "failures",
        "interruptions",
        "stop_requested_at",
        "stop_reason",
        "stop_sent",
        "remove_requested",
        "removed",
        "ending",
    ),
)
# What a user sent can be large, and no change of state reads it.
SUBMITTED_COLUMNS = (
    "arguments",
    "env",
    "labels",
    "attributes",
    "resources_requested",
    "depends_on",
    "after",
    "inputs",
    "only_replicas",
    "param_axes",
    "requirements",
    "resolved_requirements",
)
EVENT_COLUMNS = sql.columns_of(Event, but=["id"])

JOBS = Prepared(Job.objects.filter(among("pk", "ids")).order_by("pk").defer(*SUBMITTED_COLUMNS), lock="NO KEY UPDATE")
ATTEMPTS = Prepared(Attempt.objects.filter(among("pk", "ids")))
_LAST_IDS = (
    Attempt.objects.filter(job=parameter("job")).values("step", "replica").annotate(last=Max("pk")).values("last")
)
LATEST_ATTEMPTS = Prepared(Attempt.objects.filter(pk__in=_LAST_IDS))
WRITE = f"""
    WITH jobs AS ({sql.updating(Job, JOB_COLUMNS, "jobs")} RETURNING {outbox.JOB_COLUMNS}),
         attempts AS ({sql.updating(Attempt, ATTEMPT_COLUMNS, "attempts")}),
         events AS ({sql.inserting(Event, EVENT_COLUMNS, "events")} RETURNING {outbox.EVENT_COLUMNS}),
         counters AS ({counters.INSERT}),
         released AS (DELETE FROM jobs_allocation WHERE attempt_id = ANY(%(released)s::bigint[]) RETURNING id),
         leases AS (DELETE FROM jobs_gpulease WHERE allocation_id IN (SELECT id FROM released))
    {outbox.ENQUEUE}
"""


class Which:
    """One condition on attempts, for those that are stored and for those changed in memory."""

    def __init__(self, stored: Q, holds: Callable[[Attempt], bool]) -> None:
        self.stored, self.holds = Prepared(Attempt.objects.filter(among("job", "ids"), stored)), holds


LIVE = Which(Q(state__in=LIVE_STATES), lambda attempt: attempt.is_live)
STORING = Which(Q(ending__isnull=False), lambda attempt: attempt.is_storing)
AWAITING_RETRY = Which(Q(awaits_retry=True), lambda attempt: attempt.awaits_retry)
TO_ASK_REMOVED = Which(Q(removed=False, remove_requested=False), lambda it: not (it.removed or it.remove_requested))


class UnitOfWork:
    """Locked jobs and their attempts, one object for each row, changed in memory and written together.

    A job's row lock guards its attempts and events too.
    """

    def __init__(self) -> None:
        self.now = timezone.now()
        self.jobs: dict[int, Job] = {}
        self.engines_with_work: set[int] = set()
        self.new_attempts: list[Attempt] = []
        self.wants_admission = False
        self.to_stop: dict[int, str] = {}  # by job id: why its other replicas must stop
        self.ended_attempts: list[Attempt] = []
        self.exited_attempts: list[Attempt] = []  # to be charged now, although some go on to store their outputs
        self.events: list[Event] = []
        self.counters = counters.Counters()
        self._attempts: dict[int, Attempt] = {}
        self._changed_jobs: set[int] = set()
        self._changed_attempts: set[int] = set()
        self._released_attempts: set[int] = set()

    def lock(self, job_ids: Iterable[int]) -> list[Job]:
        """Lock in id order, as everyone does, so that no two wait for each other."""
        wanted = sorted(set(job_ids))
        if missing := [pk for pk in wanted if pk not in self.jobs]:
            self.jobs.update({job.pk: job for job in JOBS.all(ids=missing)})
        return [self.jobs[pk] for pk in wanted if pk in self.jobs]

    def attempts(self, attempt_ids: Iterable[int]) -> dict[int, Attempt]:
        """Attempts of locked jobs, by id."""
        return {row.pk: row for row in self.track(ATTEMPTS.all(ids=attempt_ids))}

    def latest_attempts(self, job: Job) -> list[Attempt]:
        """That of each replica or op of a locked job."""
        return self.track(LATEST_ATTEMPTS.all(job=job.pk))

    def track(self, stored: Iterable[Attempt]) -> list[Attempt]:
        """For attempts of locked jobs that were just read, the objects that this unit of work writes."""
        return [self._attempts.setdefault(row.pk, row) for row in stored]

    def attempts_of(self, jobs: Collection[Job], which: Which) -> list[Attempt]:
        """Those attempts of locked jobs that meet a condition, with the changes made so far."""
        job_ids = {job.pk for job in jobs}
        if not jobs:
            return []
        self.track(which.stored.all(ids=job_ids))
        known = sorted(self._attempts.items())
        return [attempt for _, attempt in known if attempt.job_id in job_ids and which.holds(attempt)]

    def tracked(self, job: Job) -> list[Attempt]:
        """Those of its attempts that were read so far, which may differ from what is stored."""
        return [attempt for attempt in self._attempts.values() if attempt.job_id == job.pk]

    def add_attempt(self, attempt: Attempt) -> Attempt:
        """The end of the one before it is stored first, since a step may have only one that is live."""
        for earlier in self._attempts.values():
            if earlier.step_id == attempt.step_id and earlier.pk in self._changed_attempts:
                earlier.save(update_fields=["state", "finished_at"])
        attempt.save()
        self._attempts[attempt.pk] = attempt
        self.new_attempts.append(attempt)
        return attempt

    def gone_attempts(self) -> list[int]:
        """Those that this unit of work knows to have no container left."""
        return [pk for pk, attempt in self._attempts.items() if attempt.removed]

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
        self.events.append(event)

    def release(self, attempt: Attempt) -> None:
        self._released_attempts.add(attempt.pk)
        self.wants_admission = True

    def write(self) -> None:
        ended = [self.jobs[it.job_id] for it in self.events if it.kind in FINAL_STATUSES and it.replica is None]
        self._count_endings(ended)
        deliveries = sql.run(
            WRITE,
            jobs=sql.json_rows([self.jobs[pk] for pk in self._changed_jobs], JOB_COLUMNS),
            jobs_ids=sql.id_array(self._changed_jobs),
            attempts=sql.json_rows([self._attempts[pk] for pk in self._changed_attempts], ATTEMPT_COLUMNS),
            attempts_ids=sql.id_array(self._changed_attempts),
            events=sql.json_rows(self.events, EVENT_COLUMNS),
            counters=self.counters.json_rows(),
            released=sql.id_array(self._released_attempts),
        )
        exited = [(self.jobs[attempt.job_id], attempt) for attempt in self.exited_attempts]
        past_usage.charge(exited, self.now)
        account(exited, self.now)
        tell_of_endings(ended)
        self._dispatch_new_attempts()
        wakeups.changed(job_ids=self._changed_jobs, engine_ids=self.engines_with_work)
        if deliveries:
            wakeups.background_work_due(wakeups.WEBHOOK_TASK)
        if self.wants_admission:
            wakeups.admit()

    def _dispatch_new_attempts(self) -> None:
        by_engine: dict[int, list[int]] = {}
        for attempt in self.new_attempts:
            by_engine.setdefault(attempt.engine_id, []).append(attempt.pk)
        wakeups.dispatch(by_engine)

    def _count_endings(self, ended: Iterable[Job]) -> None:
        for attempt in self.ended_attempts:
            queue_id = self.jobs[attempt.job_id].queue_id
            self.counters.count(counters.ATTEMPTS_ENDED, queue_id, attempt.reason_code or counters.SUCCEEDED)
        for job in ended:
            self.counters.count(counters.JOBS_ENDED, job.queue_id, job.reason_code or counters.SUCCEEDED)
            transaction.on_commit(partial(_log_ending, job))


def _log_ending(job: Job) -> None:
    """Without the reason's text, which may quote what a user sent."""
    if job.reason_code:
        logger.info("Job %s failed: %s", job.pk, job.reason_code, extra={"job_id": job.pk})
    else:
        logger.debug("Job %s succeeded", job.pk, extra={"job_id": job.pk})


@contextmanager
def open_unit() -> Iterator[UnitOfWork]:
    with bounded_transaction():
        unit = UnitOfWork()
        yield unit
        unit.write()
