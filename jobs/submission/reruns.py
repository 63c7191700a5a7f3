"""A new job, from what an ended one asked for."""

from typing import Any

from django.db import transaction

from jobs import access, state
from jobs.errors import ConflictError, ForbiddenError
from jobs.models import AttemptState, Job, Step
from jobs.submission.request import JobRequest, parse_request
from jobs.submission.submitting import resolve

# Neither is stored as it was asked for. Every other field of a request is a column of the same name.
NOT_COPIED = {"hold", "workspace"}


def rerun(caller: access.Submitter, original: Job, *, failed_only: bool = False, hold: bool = False) -> Job:
    """The request is resolved afresh, so a mended image or runtime config takes effect."""
    access.check_control(caller, original, "rerun")
    if original.is_live:
        raise ConflictError(f"Job {original.pk} has not ended. Wait for it, or cancel it first.")
    only_replicas = _unsuccessful_replicas(original) if failed_only else None
    if only_replicas == []:
        raise ConflictError(f"No replica of job {original.pk} failed.")
    with transaction.atomic():
        job, steps = resolve(caller, parse_request({**_as_submitted(original), "hold": hold}))
        if job.owner_id != original.owner_id:
            _check_lends_nothing(original, job, steps)
        job.rerun_of, job.only_replicas = original.pk, only_replicas
        state.open_job(job, steps)
        access.pass_scope_on(caller, [job])
    return job


def _check_lends_nothing(original: Job, job: Job, steps: list[Step]) -> None:
    """Someone else chose what it runs, and may read its output."""
    own_secrets = [each["name"] for step in steps for each in step.secret_references if each["owner_id"]]
    if own_secrets or job.is_controller:
        lent = f"your own secret {own_secrets[0]}" if own_secrets else "a token that acts as you"
        raise ForbiddenError(
            f"Job {original.pk} is another user's, and your rerun would give it {lent}. "
            "Ask its owner to rerun it, or submit a job of your own."
        )


def _as_submitted(job: Job) -> dict[str, Any]:
    copied = {name: getattr(job, name) for name in JobRequest.model_fields.keys() - NOT_COPIED}
    return {**copied, "workspace": job.workspace_id is not None}


def _unsuccessful_replicas(job: Job) -> list[int]:
    """Those whose last attempt did not succeed, or that never had one."""
    last_attempts = job.attempts.order_by("replica", "-id").distinct("replica").values_list("replica", "state")
    succeeded = {replica for replica, ending in last_attempts if ending == AttemptState.SUCCEEDED}
    return [replica for replica in job.only_replicas or range(job.replica_count) if replica not in succeeded]
