"""Jobs that have outlived their reservation."""

from django.db.models.functions import Now

from jobs.database import retrying_deadlocks
from jobs.models import Job, Reason
from jobs.state.ledger import open_ledger
from jobs.state.settling import settle
from jobs.state.transitions import stop_jobs

AT_ONCE = 500


def fail_unreserved_jobs() -> None:
    """What runs may finish. Once only waiting replicas are left, the job fails, as no host will ever take them."""
    stranded = Job.objects.live().filter(reservation__expires_at__lte=Now(), live_replicas=0, stop_requested=False)
    while job_ids := list(stranded.values_list("pk", flat=True)[:AT_ONCE]):
        _fail(job_ids)


@retrying_deadlocks
def _fail(job_ids: list[int]) -> None:
    with open_ledger() as ledger:
        for job in ledger.lock(job_ids):
            if not job.live_replicas:
                message = f"Reservation {job.reservation_id} ended while the job waited."
                stop_jobs(ledger, [job], Reason.RESERVATION_ENDED, message)
        settle(ledger)
