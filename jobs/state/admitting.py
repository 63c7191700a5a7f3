"""From waiting to holding capacity."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from jobs import sql
from jobs.database import reserve_ids
from jobs.models import Allocation, Attempt, GpuLease, Job, JobStatus
from jobs.scheduling.values import Admission, Slot
from jobs.state.ledger import AWAITING_RETRY, Ledger, open_ledger
from jobs.state.transitions import set_status

ATTEMPT_COLUMNS = sql.columns_of(Attempt)
ALLOCATION_COLUMNS = sql.columns_of(Allocation, but=["id"])
FIRST_STEPS = "SELECT job_id, id FROM jobs_step WHERE job_id = ANY(%(ids)s::bigint[]) AND index = 0"
STORE = f"""
    WITH attempts AS ({sql.inserting(Attempt, ATTEMPT_COLUMNS, "attempts")})
    {sql.inserting(Allocation, ALLOCATION_COLUMNS, "allocations")} RETURNING attempt_id, id
"""


@dataclass(frozen=True, slots=True)
class Opening:
    job: Job
    attempt: Attempt
    slot: Slot


def admit(admissions: Sequence[Admission]) -> None:
    """Open an attempt in each slot. The caller holds the admission lock, so the slots are still free."""
    with open_ledger() as ledger:
        jobs = {job.pk: job for job in ledger.lock(admission.job_id for admission in admissions)}
        step_ids = dict(sql.run(FIRST_STEPS, ids=sql.id_array(jobs)))
        retries = defaultdict(list)
        for attempt in ledger.attempts_of([job for job in jobs.values() if job.next_replica], AWAITING_RETRY):
            retries[attempt.job_id].append(attempt)

        openings = []
        for admission in admissions:
            job = jobs[admission.job_id]
            if job.waiting_replicas != admission.waiting_replicas:
                ledger.wants_admission = True  # it changed after the snapshot, so the plan for it is void
                continue
            earlier = iter(retries[job.pk])
            for slot in admission.slots:
                attempt = _next_attempt(ledger, job, step_ids[job.pk], next(earlier, None), slot)
                openings.append(Opening(job, attempt, slot))
            job.waiting_replicas -= len(admission.slots)
            job.live_replicas += len(admission.slots)
            ledger.change(job)
            if job.status == JobStatus.PENDING:
                set_status(ledger, job, JobStatus.SCHEDULED, _placed_on(admission.slots))
        _store(openings)


def _next_attempt(ledger: Ledger, job: Job, step_id: int, earlier: Attempt | None, slot: Slot) -> Attempt:
    attempt = Attempt(
        job_id=job.pk,
        step_id=step_id,
        engine_id=slot.engine_id,
        host_id=slot.host_id,
        gpu_ids=list(slot.gpu_ids),
        created_at=ledger.now,
    )
    if earlier:
        earlier.awaits_retry = False
        ledger.change(earlier)
        attempt.replica, attempt.number = earlier.replica, earlier.number + 1
        attempt.interruptions = earlier.interruptions
    else:
        attempt.replica = job.next_replica
        job.next_replica += 1
    attempt.container_name = f"{job.internal_id}-0-{attempt.replica}-{attempt.number}"
    ledger.engines_with_work.add(slot.engine_id)
    return attempt


def _store(openings: Sequence[Opening]) -> None:
    for opening, attempt_id in zip(openings, reserve_ids(Attempt, len(openings)), strict=True):
        opening.attempt.pk = attempt_id
    allocations = [
        Allocation(
            attempt_id=opening.attempt.pk,
            queue_id=opening.job.queue_id,
            host_id=opening.slot.host_id,
            cpu_millis=opening.job.cpu_millis or 0,
            memory_bytes=opening.job.memory_bytes or 0,
            gpus=opening.job.gpus,
        )
        for opening in openings
    ]
    attempts = sql.json_rows([opening.attempt for opening in openings], ATTEMPT_COLUMNS)
    allocation_ids = dict(sql.run(STORE, attempts=attempts, allocations=sql.json_rows(allocations, ALLOCATION_COLUMNS)))
    GpuLease.objects.bulk_create(
        GpuLease(allocation_id=allocation_ids[opening.attempt.pk], machine=opening.slot.machine, gpu_id=gpu_id)
        for opening in openings
        for gpu_id in opening.slot.gpu_ids
    )


def _placed_on(slots: Sequence[Slot]) -> str:
    places = sorted({slot.place for slot in slots})
    return f"Admitted to {', '.join(places) if len(places) <= 5 else f'{len(places)} hosts'}."
