"""A rerun of failed replicas has only their outputs. The job that it continues has those of the others."""

from collections.abc import Iterator

from jobs import access
from jobs.models import Job
from jobs.util.errors import ConflictError, ForbiddenError

COLUMNS = ("name", "status", "outputs", "workspace", "replica_count", "only_replicas", "rerun_of")


def check_readable(reader: access.Caller, job: Job) -> None:
    if not (access.visible_jobs(reader).filter(pk=job.pk).exists() and access.can_read_files(reader, job)):
        raise ForbiddenError(f"The outputs of job {job.pk} are not open to you.")


def continued_by(reader: access.Caller, job: Job) -> Iterator[Job]:
    """Newest first. Raises `ConflictError` at one that was deleted, and `ForbiddenError` at one that is hidden."""
    run = job
    while run.only_replicas is not None and len(run.only_replicas) < run.replica_count:
        if (earlier := Job.objects.only(*COLUMNS).filter(pk=run.rerun_of or 0).first()) is None:
            raise ConflictError(f"Job {run.rerun_of}, which had a part of the outputs of job {job}, was deleted.")
        check_readable(reader, run := earlier)
        yield run
