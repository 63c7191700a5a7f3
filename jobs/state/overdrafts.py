"""Stops the jobs whose budget has run out."""

from django.utils import timezone

from jobs import sql
from jobs.database import retrying_deadlocks
from jobs.models import Reason
from jobs.scheduling.budgets import Budgets
from jobs.scheduling.snapshot import take_budget_snapshot
from jobs.state.ledger import open_ledger
from jobs.state.settling import settle
from jobs.state.transitions import stop_jobs

BUSY_BUDGETED_QUEUES = """
    SELECT id FROM jobs_queue AS queue WHERE (monthly_budget <> '{}' OR monthly_budget_per_owner <> '{}')
        AND EXISTS (SELECT FROM jobs_allocation WHERE queue_id = queue.id)
"""


@retrying_deadlocks
def stop_overdrafts() -> None:
    """It takes no room, and so needs no admission lock. As after a timeout, a stopped job's children go on."""
    snapshot = take_budget_snapshot([pk for (pk,) in sql.run(BUSY_BUDGETED_QUEUES)], timezone.now())
    if not (reasons := Budgets(snapshot).overdrafts()):
        return
    with open_ledger() as ledger:
        for job in ledger.lock(reasons):
            if job.live_replicas:
                stop_jobs(ledger, [job], Reason.BUDGET, f"A budget ran out: {reasons[job.pk]}.")
        settle(ledger)
