"""Celery's entry points. A task may come twice, late or never: timers do the same work."""

from celery import shared_task

from jobs import hints
from jobs.database import borrowed_connection
from jobs.scheduling.admission import admit_waiting_jobs


@shared_task(name=hints.ADMIT_TASK)
def admit() -> None:
    with borrowed_connection():
        hints.admission_begins()
        if not hints.offer_to_own_worker(hints.ADMISSION_TOPIC):  # a prefork child has none
            admit_waiting_jobs(search=False)
