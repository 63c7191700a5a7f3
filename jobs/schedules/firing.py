"""Runs schedules. One transaction submits the jobs, records the run and moves the next time, so each fires once."""

import logging
import shlex
import time
from datetime import datetime, timedelta

from django.db import InterfaceError, OperationalError, transaction
from django.db.models.functions import Now
from django.utils import timezone

from jobs.access import audit
from jobs.db.clock import read_clock
from jobs.db.transactions import bounded_transaction, storable
from jobs.models import RunOutcome, Schedule, ScheduleRun
from jobs.notifications import Message, tell
from jobs.schedules import defining, submitting, times
from jobs.util.error_log import ThrottledErrorLog
from jobs.util.errors import ConflictError, DomainError, UnavailableError

logger = logging.getLogger(__name__)
_error_log = ThrottledErrorLog(logger, "schedules")

ON_TIME = timedelta(minutes=5)  # a run that is later was missed in an outage
RUNS_KEPT = 500  # of each schedule
PROMPT = timedelta(seconds=10)  # a worker that comes later may not know yet which jobs ended while none ran
OBSERVING_SECONDS = 30  # for it to find that out
STUCK_HOURS = 12
_STUCK = f"has been live for over {STUCK_HOURS} hours."

_observing: dict[int, tuple[datetime, float]] = {}  # by schedule: the time that is due, and when this process met it

DUE = Schedule.objects.filter(next_run_at__lte=Now(), owner__is_active=True)


def fire_due() -> None:
    """Any number of workers may call it at once."""
    for schedule_id in DUE.order_by("next_run_at").values_list("pk", flat=True):
        try:
            fire(schedule_id)
        except Exception as error:  # it stays due, and the others go on
            _error_log.note(error)


def fire(schedule_id: int) -> None:
    with bounded_transaction():
        if not (schedule := DUE.select_for_update(of=["self"], skip_locked=True).filter(pk=schedule_id).first()):
            return
        now, due_at = read_clock(), schedule.next_run_at
        assert due_at
        if due_at < now - PROMPT and _awaits_news_of_jobs(schedule, due_at):
            return
        _observing.pop(schedule_id, None)
        if not schedule.runs.filter(due_at=due_at).exists():  # it does only if the clock was set back
            run = _attempt(schedule, due_at, now)
            _tell_of_new_obstacle(run)
            _store(run)
        _advance(schedule, now)


@transaction.atomic
def skip_due(message: str) -> None:
    """The times that have passed are not made up for."""
    now = read_clock()
    for schedule in DUE.select_for_update(of=["self"]).order_by("pk"):
        if not schedule.runs.filter(due_at=schedule.next_run_at).exists():
            _store(
                ScheduleRun(schedule=schedule, due_at=schedule.next_run_at, outcome=RunOutcome.SKIPPED, message=message)
            )
        _advance(schedule, now)


@transaction.atomic
def run_now(schedule: Schedule, *, by: str, force: bool = False) -> ScheduleRun:
    """Also while it is paused, and its times stay as they are. Raises `ConflictError` if it submits nothing."""
    schedule = defining.locked(schedule)
    if not force and (overlap := _overlap(schedule)):
        raise ConflictError(f"{overlap} Wait for it, or force the run.")
    try:
        run = _submit(schedule, None, f"Asked for by {by}.")
    except UnavailableError:
        raise
    except DomainError as error:  # what is wrong is stored, and not in this request
        raise ConflictError(f"Schedule {schedule} was refused: {error}") from None
    _store(run)
    audit.record("run_now", [schedule])
    return run


def _advance(schedule: Schedule, now: datetime) -> None:
    Schedule.objects.filter(pk=schedule.pk).update(next_run_at=times.next_after(schedule.cron, schedule.timezone, now))


def _awaits_news_of_jobs(schedule: Schedule, due_at: datetime) -> bool:
    """Or the run that makes up for an outage would be skipped for a job that ended during that outage."""
    if _observing.get(schedule.pk, (None,))[0] != due_at:
        _observing[schedule.pk] = due_at, time.monotonic()
    return time.monotonic() - _observing[schedule.pk][1] < OBSERVING_SECONDS and bool(_overlap(schedule))


def _attempt(schedule: Schedule, due_at: datetime, now: datetime) -> ScheduleRun:
    """Unsaved. However many times have passed, they get this one run."""

    def not_submitted(outcome: RunOutcome, message: str) -> ScheduleRun:
        return ScheduleRun(schedule=schedule, due_at=due_at, outcome=outcome, message=storable(message))

    is_late = due_at < now - ON_TIME and times.next_after(schedule.cron, schedule.timezone, now - ON_TIME) > now
    if is_late and not schedule.catch_up:
        return not_submitted(RunOutcome.SKIPPED, "No worker ran at that time.")
    if overlap := _overlap(schedule):
        return not_submitted(RunOutcome.SKIPPED, overlap)
    try:
        return _submit(schedule, due_at, "Made up for after an outage." if is_late else "")
    except (OperationalError, InterfaceError, UnavailableError):
        raise
    except DomainError as error:
        return not_submitted(RunOutcome.REFUSED, str(error))
    except Exception:  # trying again every second would only hide it from the owner
        logger.exception("Schedule %s could not submit", schedule.pk)
        return not_submitted(RunOutcome.REFUSED, "An unexpected error stopped it. The worker's log has more.")


def _overlap(schedule: Schedule) -> str | None:
    if schedule.allow_overlap or not (job := submitting.live_jobs(schedule).only("created_at").order_by("pk").first()):
        return None
    is_stuck = job.created_at < timezone.now() - timedelta(hours=STUCK_HOURS)
    return f"Job {job.pk} of an earlier run {_STUCK if is_stuck else 'is still live.'}"


def _submit(schedule: Schedule, due_at: datetime | None, message: str) -> ScheduleRun:
    run = ScheduleRun(schedule=schedule, due_at=due_at, outcome=RunOutcome.SUBMITTED, message=message)
    run.job_id, run.pipeline_id = submitting.submit(schedule)
    return run


def _tell_of_new_obstacle(run: ScheduleRun) -> None:
    """The same one once a day, or a schedule of every minute would use up its owner's messages."""
    if run.outcome != RunOutcome.REFUSED and not run.message.endswith(_STUCK):
        return
    schedule = run.schedule
    if not schedule.runs.filter(message=run.message, created_at__date=run.created_at.date()).exists():
        text = f"{run.message}\nIt tries again at its next time. For more: resman schedule describe "
        subject = f"Schedule {schedule} could not submit"
        tell(schedule.owner_id, Message(f"schedule.{run.outcome}", subject, text + shlex.quote(schedule.name)))


def _store(run: ScheduleRun) -> None:
    run.save()
    ScheduleRun.objects.filter(pk__in=run.schedule.runs.order_by("-pk").values("pk")[RUNS_KEPT:]).delete()
