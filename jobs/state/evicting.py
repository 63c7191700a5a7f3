"""Takes work off hosts that are being drained."""

from collections import defaultdict
from collections.abc import Collection

from jobs.models import Attempt, Reason
from jobs.state.ledger import LIVE, open_ledger
from jobs.state.settling import settle
from jobs.state.transitions import stop_attempt


def evict(attempts: Collection[Attempt]) -> None:
    """Preempt these attempts of plain jobs, so that they are admitted again at no cost in retries."""
    with open_ledger() as ledger:
        ledger.lock(attempt.job_id for attempt in attempts)
        by_job = defaultdict(list)
        for attempt in ledger.attempts(attempt.pk for attempt in attempts).values():
            if attempt.is_live and not attempt.stop_reason:
                by_job[attempt.job_id].append(attempt)
        for job_id, leaving in by_job.items():
            job = ledger.jobs[job_id]
            ledger.record(job, "preempting", f"Leaves host {leaving[0].host}, which is being drained.")
            job.regrouping = job.parallelism is None  # a gang goes whole
            for attempt in ledger.attempts_of([job], LIVE) if job.regrouping else leaving:
                if not attempt.stop_reason:
                    stop_attempt(ledger, attempt, Reason.PREEMPTED)
        settle(ledger)
