"""An administrator's word on what a copy of the database is to be."""

import time

from jobs import installation, schedules, wakeups
from jobs.database_copies import status
from jobs.models import Delivery, Download, Errand, Installation, Leftover, Schedule, Workspace
from jobs.models.coordination import new_installation_key
from jobs.models.webhook import DeliveryStatus
from jobs.scheduling.lock import admission_lock
from jobs.state.adopt import disown_jobs, hold_adopted_jobs
from jobs.util.errors import ConflictError

NO_DOUBT = "Nothing shows that this database is a copy or an old state. If you know that it is, add --force."


def take_over(*, force: bool = False) -> int:
    """Go on with the original's containers and workspaces. Return how many jobs are put on hold."""
    with admission_lock():
        _begin_generation(force)
        schedules.skip_due("The database was adopted, and its original may have made this run.")
        return hold_adopted_jobs()


def separate(*, force: bool = False) -> int:
    """Keep the history, and give up every claim on the engines. Return how many live jobs are ended."""
    with admission_lock():
        _begin_generation(force)
        Download.objects.all().delete()
        Leftover.objects.all().delete()
        Workspace.objects.filter(removed=False).update(remove_requested=True, removed=True)
        Schedule.objects.update(next_run_at=None)  # the original goes on with them
        ended = disown_jobs()
        Errand.objects.all().delete()
        unsent = Delivery.objects.filter(status=DeliveryStatus.PENDING)
        unsent.update(status=DeliveryStatus.FAILED, next_attempt_at=None, error="It was left to the original.")
        Installation.objects.update(key=new_installation_key())
    installation.key.cache_clear()
    return ended


def _begin_generation(force: bool) -> None:
    """Workers stay paused until they have looked at the engines anew."""
    row = Installation.objects.select_for_update().get_or_create(pk=1)[0]
    if not (force or status.doubt()):
        raise ConflictError(NO_DOUBT)
    # Counting would not do: one backup may be adopted twice, and the later must win.
    row.generation = max(row.generation + 1, time.time_ns() // 10**6)
    row.doubt, row.place, row.boot, row.cleared = "", {}, "", False
    row.save()
    status.review()
    wakeups.plugins_changed()
