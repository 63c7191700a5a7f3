"""An admission pass: under one lock, take a snapshot, plan, and commit."""

from jobs import hints, sql, state
from jobs.database import bounded_transaction
from jobs.scheduling.policy import plan
from jobs.scheduling.snapshot import take_snapshot
from jobs.scheduling.values import Candidate, Load

ADMISSION_LOCK = int.from_bytes(b"admit")
# A pass sees so many of a queue's oldest jobs, and as many more from a window that moves through the rest.
WINDOW = 100

# A queue that has all the replicas it may have is not even read.
BUSY_QUEUES = """
    SELECT id FROM jobs_queue AS queue
    WHERE EXISTS (SELECT FROM jobs_job WHERE queue_id = queue.id AND waiting_replicas > 0)
      AND (maximum_allowed_worker_instances < 0
           OR maximum_allowed_worker_instances > (SELECT count(*) FROM jobs_allocation WHERE queue_id = queue.id))
"""
WAITING = """
    SELECT id, plugin_id, coalesce(cpu_millis, 0), coalesce(memory_bytes, 0), gpus, waiting_replicas FROM jobs_job
    WHERE queue_id = %(queue)s::bigint AND waiting_replicas > 0 AND id > %(after)s::bigint
    ORDER BY id LIMIT %(count)s::int
"""

_window_starts: dict[int, int] = {}


def admit_waiting_jobs() -> int:
    """Run one pass, and return how many jobs it admitted."""
    with bounded_transaction():
        sql.run(f"SELECT pg_advisory_xact_lock({ADMISSION_LOCK})")
        candidates = [job for (queue_id,) in sql.run(BUSY_QUEUES) for job in _window(queue_id)]
        admissions = plan(take_snapshot(candidates)) if candidates else []
        if admissions:
            state.admit(admissions)
        if len(admissions) >= WINDOW // 2:
            hints.admit()  # there may well be room for jobs beyond the window
    return len(admissions)


def _window(queue_id: int) -> list[Candidate]:
    rows = sql.run(WAITING, queue=queue_id, after=0, count=WINDOW)
    if len(rows) == WINDOW:
        after = max(rows[-1][0], _window_starts.get(queue_id, 0))
        further = sql.run(WAITING, queue=queue_id, after=after, count=WINDOW)
        _window_starts[queue_id] = further[-1][0] if len(further) == WINDOW else 0
        rows += further
    return [
        Candidate(pk, queue_id, plugin_id, Load(cpu_millis, memory_bytes, gpus, 1), replicas)
        for pk, plugin_id, cpu_millis, memory_bytes, gpus, replicas in rows
    ]
