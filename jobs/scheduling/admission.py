"""An admission pass: under one lock, take a snapshot, plan, and commit."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from django.utils import timezone

from jobs import hints, sql, state, tallies
from jobs.copies.standing import IS_PAUSED_SQL
from jobs.database import bounded_transaction
from jobs.scheduling import candidates, searching
from jobs.scheduling.policy import plan
from jobs.scheduling.snapshot import take_snapshot
from jobs.scheduling.values import Candidate, Plan, QueueOwner, Snapshot

ADMISSION_LOCK = int.from_bytes(b"admit")


@contextmanager
def admission_lock() -> Iterator[bool]:
    """A transaction during which no one else takes capacity. It yields whether work is paused on this database."""
    with bounded_transaction():
        yield sql.run(f"SELECT {IS_PAUSED_SQL}, pg_advisory_xact_lock({ADMISSION_LOCK})")[0][0]


def await_admission_lock() -> None:
    """Return once whoever has the lock now has committed. Call it outside any transaction."""
    sql.run(f"SELECT pg_advisory_xact_lock_shared({ADMISSION_LOCK})")


def admit_waiting_jobs(*, at_a_glance: bool = False, search: bool = True) -> int:
    """Run a pass, and return how many jobs it admitted. What a glance misses, the timers' next pass finds.

    Where a full pass leaves room behind a long line, a search follows, and one more pass for what it finds.
    Passes on hints leave that to the timers, since the next hint would wait for it.
    """
    with tallies.timed(tallies.SCHEDULER_PASS), admission_lock() as is_paused:
        if is_paused:
            return 0
        if at_a_glance:
            return len(_admit(candidates.glance(), candidates.GLANCE)[1].admissions)
        heads = candidates.heads()
        cut_short = candidates.cut_short(heads)
        windows = candidates.windows({queue_id for queue_id, _ in cut_short})
        snapshot, decided = _admit([*heads, *windows], candidates.LEAST_DEPTH, cut_short)
    found = searching.find_fitting(snapshot, decided) if search else []
    return len(decided.admissions) + (_admit_found(found) if found else 0)


def _admit_found(job_ids: Collection[int]) -> int:
    """With the heads of all lines, which may come before them or keep room."""
    with tallies.timed(tallies.SCHEDULER_PASS), admission_lock() as is_paused:
        if is_paused:
            return 0
        return len(_admit([*candidates.heads(), *candidates.chosen(job_ids)], candidates.LEAST_DEPTH)[1].admissions)


def _admit(jobs: Iterable[Candidate], depth: int, cut_short: Collection[QueueOwner] = ()) -> tuple[Snapshot, Plan]:
    """Return what was seen, and what was committed."""
    if not (waiting := list({job.id: job for job in jobs}.values())):
        return Snapshot({}, {}), Plan()
    now = timezone.now()
    snapshot = replace(take_snapshot(waiting, now), cut_short=cut_short)
    decided = plan(snapshot, now.timestamp())
    if state.give_defaults(snapshot, decided):
        return snapshot, Plan()  # another pass follows at once
    if decided.admissions or decided.preemptions or decided.blocked:
        state.commit_plan(decided)
    if sum(len(admission.slots) for admission in decided.admissions) >= depth:
        hints.admit()  # there may well be room for more than this pass saw
    return snapshot, decided
