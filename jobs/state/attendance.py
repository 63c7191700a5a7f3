"""An interactive job lives only while a client attends to it."""

from datetime import timedelta

from django.conf import settings
from django.db.models.functions import Coalesce, Now

from jobs.models import Attempt, Job, Reason
from jobs.models.attempt import CONTAINER_RUNS
from jobs.models.job import LIVE_INTERACTIVE
from jobs.state.stop import request_stop
from plugins.values import Interaction

INTERACTIVE_JOBS = Job.objects.filter(LIVE_INTERACTIVE)


def claim_first_attachment(attempt: Attempt) -> bool:
    """Whether no client has attached to it before."""
    return bool(Attempt.objects.filter(pk=attempt.pk, attended_at=None).update(attended_at=Now()))


def release_first_attachment(attempt: Attempt) -> None:
    """It could not be made."""
    Attempt.objects.filter(pk=attempt.pk).update(attended_at=None)


def note_heartbeat(job: Job) -> None:
    job.attempts.filter(CONTAINER_RUNS, attended_at__isnull=False).update(attended_at=Now())


def stop_abandoned(job: Job) -> None:
    request_stop([job.pk], Reason.CANCELLED, "Cancelled, because its client has left.")


def stop_jobs_with_cut_pipes(engine_id: int) -> None:
    """For a new supervisor. Pipes end with the last one, and a command takes that for the end of its input."""
    piped = INTERACTIVE_JOBS.filter(interactive=Interaction.PIPE)
    cut = Attempt.objects.filter(CONTAINER_RUNS, job__in=piped, engine=engine_id, attended_at__isnull=False)
    if job_ids := list(cut.values_list("job", flat=True)):
        request_stop(job_ids, Reason.CANCELLED, "Cancelled, because the worker that carried its input has stopped.")


def stop_unattended_jobs() -> None:
    seconds = settings.RESMAN_UNATTENDED_SECONDS
    running = Attempt.objects.filter(CONTAINER_RUNS, job__in=INTERACTIVE_JOBS.filter(stop_requested=False))
    silent = running.alias(heard_at=Coalesce("attended_at", "running_since"))
    if job_ids := list(silent.filter(heard_at__lt=Now() - timedelta(seconds=seconds)).values_list("job", flat=True)):
        request_stop(job_ids, Reason.CANCELLED, f"Cancelled, because no client has attended to it for {seconds:g} s.")
