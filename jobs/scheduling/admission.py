"""An admission pass: under one lock, take a snapshot, plan, and commit."""

from collections.abc import Iterator
from contextlib import contextmanager

from django.utils import timezone

from jobs import hints, sql, state, tallies
from jobs.copies.standing import IS_PAUSED_SQL
from jobs.database import bounded_transaction
from jobs.scheduling import candidates
from jobs.scheduling.policy import plan
from jobs.scheduling.snapshot import take_snapshot

ADMISSION_LOCK = int.from_bytes(b"admit")


@contextmanager
def admission_lock() -> Iterator[bool]:
    """A transaction during which no one else takes capacity. It yields whether work is paused on this database."""
    with bounded_transaction():
        yield sql.run(f"SELECT {IS_PAUSED_SQL}, pg_advisory_xact_lock({ADMISSION_LOCK})")[0][0]


def await_admission_lock() -> None:
    """Return once whoever has the lock now has committed. Call it outside any transaction."""
    sql.run(f"SELECT pg_advisory_xact_lock_shared({ADMISSION_LOCK})")


def admit_waiting_jobs(*, at_a_glance: bool = False) -> int:
    """Run one pass, and return how many jobs it admitted. What a glance misses, the timers' next pass finds."""
    with tallies.timed(tallies.SCHEDULER_PASS), admission_lock() as is_paused:
        if is_paused or not (waiting := candidates.glance() if at_a_glance else candidates.heads_and_windows()):
            return 0
        now = timezone.now()
        snapshot = take_snapshot(waiting, now)
        decided = plan(snapshot, now.timestamp())
        if state.give_defaults(snapshot, decided):
            return 0  # another pass follows at once
        if decided.admissions or decided.preemptions or decided.blocked:
            state.commit_plan(decided)
        depth = candidates.GLANCE if at_a_glance else candidates.LEAST_DEPTH
        if sum(len(admission.slots) for admission in decided.admissions) >= depth:
            hints.admit()  # there may well be room for more than this pass saw
    return len(decided.admissions)
