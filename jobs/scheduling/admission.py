"""An admission pass: under one lock, take a snapshot, plan, and commit."""

from django.db import connection
from django.db.models import Exists, OuterRef

from jobs import hints, state
from jobs.database import bounded_transaction
from jobs.models import Job, Queue
from jobs.models.job import WAITING
from jobs.scheduling.policy import plan
from jobs.scheduling.snapshot import CANDIDATE_COLUMNS, candidate, take_snapshot
from jobs.scheduling.values import Candidate

ADMISSION_LOCK = int.from_bytes(b"admit")
LOCK_TIMEOUT = "20s"
# A pass sees so many of a queue's oldest jobs, and as many more from a window that moves through the rest.
WINDOW = 100

_window_starts: dict[int, int] = {}


def admit_waiting_jobs() -> int:
    """Run one pass, and return how many jobs it admitted."""
    with bounded_transaction():
        with connection.cursor() as cursor:
            cursor.execute("SELECT set_config('lock_timeout', %s, true)", [LOCK_TIMEOUT])
            cursor.execute("SELECT pg_advisory_xact_lock(%s)", [ADMISSION_LOCK])
        busy_queues = Queue.objects.filter(Exists(Job.objects.filter(WAITING, queue=OuterRef("pk"))))
        windows = [_window(queue_id) for queue_id in busy_queues.values_list("pk", flat=True)]
        candidates = [job for window in windows for job in window]
        admissions = plan(take_snapshot(candidates)) if candidates else []
        if admissions:
            state.admit(admissions)
        if len(admissions) >= WINDOW // 2:
            hints.admit()  # there may well be room for jobs beyond the window
    return len(admissions)


def _window(queue_id: int) -> list[Candidate]:
    waiting = Job.objects.filter(WAITING, queue=queue_id).order_by("pk").values_list(*CANDIDATE_COLUMNS, named=True)
    rows = list(waiting[:WINDOW])
    if len(rows) == WINDOW:
        further = list(waiting.filter(pk__gt=max(rows[-1].id, _window_starts.get(queue_id, 0)))[:WINDOW])
        _window_starts[queue_id] = further[-1].id if len(further) == WINDOW else 0
        rows += further
    return [candidate(row) for row in rows]
