"""A new job, from what an ended one asked for."""

from collections.abc import Mapping
from typing import Any

from django.db import transaction

from jobs import access, state
from jobs.changes import RerunChanges, flow_request_of, request_of
from jobs.flows.submitting import open_flow, resolve_flow
from jobs.models import AttemptState, Job, JobStatus, Pipeline, Workspace
from jobs.secrets import inheritance
from jobs.secrets.references import REFERENCES, Reference
from jobs.submission.submitting import resolve
from jobs.util.errors import ConflictError, ForbiddenError, InvalidError
from jobs.workspaces import uploads

ASK_THE_OWNER = "Ask its owner to rerun it, or submit a job of your own."


def rerun(
    caller: access.Submitter,
    original: Job,
    *,
    failed_only: bool = False,
    hold: bool = False,
    changes: RerunChanges | None = None,
) -> Job:
    """The request is resolved afresh, so a mended image or runtime config takes effect.

    It shares or copies the original's files and repeats its request, so the rerun of a private job is private too.
    """
    check_may_rerun(caller, original, changes)
    only_replicas = unsuccessful_replicas(original) if failed_only else None
    if only_replicas == []:
        raise ConflictError(f"No replica of job {original.pk} failed.")
    waits_for = prerequisites_again(caller, original, {})
    # Its workspace has the old folder, or awaits the outputs of jobs that have failed.
    starts_afresh = bool(waits_for or (changes and changes.workdir))
    if starts_afresh and original.parallelism is None:
        only_replicas = None  # a gang shares its workspace
    continues = original if failed_only and not starts_afresh else None
    if continues:  # now too, or a parent that was cleaned with it would be refused first, with 422
        _check_workspace_stays(original)
    fields = {"hold": hold, **waits_for, **(changes.applied_to(original) if changes else {})}
    return submit_again(caller, original, fields, continues, only_replicas)


def check_may_rerun(caller: access.Submitter, original: Job, changes: RerunChanges | None) -> None:
    if changes is not None and changes.queue_id not in (None, original.queue_id):
        access.check_control(caller, original, "rerun")  # submission checks the new queue
    else:
        access.check_start(caller, original, "rerun")
    access.check_write_files(caller, original)
    if original.is_live:
        raise ConflictError(f"Job {original.pk} has not ended. Wait for it, or cancel it first.")
    if changes and changes.workdir and not access.usable_inputs(caller).filter(key=changes.workdir.id).exists():
        raise InvalidError.at("workdir", "id", message=f"You have no input with id {changes.workdir.id}")


def prerequisites_again(caller: access.Submitter, original: Job, new_ids: Mapping[int, int]) -> dict[str, Any]:
    """The fields by which its rerun follows the reruns of the jobs in its `after`, or none if there are no reruns.

    Those are the ones in `new_ids`, and else the caller's newest rerun of each job that has failed.
    """
    ids = {pk: new_ids[pk] for pk in original.after if pk in new_ids}
    if others := set(original.after).difference(ids):
        failed = Job.objects.filter(pk__in=others, status=JobStatus.FAILED).values_list("pk", flat=True)
        ids |= _newest_reruns(caller, list(failed))
    if not ids:
        return {}
    return {
        "after": [ids.get(pk, pk) for pk in original.after],
        "depends_on": [each | {"job_id": ids.get(each["job_id"], each["job_id"])} for each in original.depends_on],
    }


def _newest_reruns(caller: access.Submitter, job_ids: list[int]) -> dict[int, int]:
    """By the id of each of the jobs that has one. The rerun of a rerun counts."""
    if not job_ids:
        return {}
    first_of, newest = {pk: pk for pk in job_ids}, {}
    own = access.visible_jobs(caller).filter(owner=access.user_behind(caller), pk__gt=min(job_ids))
    for pk, rerun_of in own.exclude(rerun_of=None).order_by("pk").values_list("pk", "rerun_of"):
        if rerun_of in first_of:
            first_of[pk] = first_of[rerun_of]
            newest[first_of[pk]] = pk
    return newest


def submit_again(
    caller: access.Submitter,
    original: Job,
    fields: dict[str, Any],
    continues: Job | None = None,
    only_replicas: list[int] | None = None,
    pipeline: Pipeline | None = None,
) -> Job:
    """Store its request, with these fields changed, as a new job. Call `check_may_rerun` first."""
    with transaction.atomic():
        if original.is_flow:
            job = _rerun_flow(caller, original, fields, continues)
        else:
            job = _rerun_plain(caller, original, fields, continues, only_replicas, pipeline)
        # Last, since a cleaning locks jobs before workspaces.
        if job.workspace_id == original.workspace_id:
            _check_workspace_stays(original, but=job.pk)
        else:
            _copy_uploads(original, job)
    return job


def _check_workspace_stays(original: Job, but: int = 0) -> None:
    """Under the workspace's lock, a cleaning either comes first and is seen here, or comes later and sees the rerun."""
    if original.workspace_id is None:
        return
    with transaction.atomic():
        workspace = Workspace.objects.select_for_update(no_key=True).get(pk=original.workspace_id)
        if workspace.is_gone or not workspace.jobs.filter(clean_requested=False).exclude(pk=but).exists():
            raise ConflictError(
                f"The workspace of job {original.pk} is gone, and with it what its replicas left there. "
                "Rerun the whole job."
            )


def _copy_uploads(original: Job, job: Job) -> None:
    """A rerun on hold can be given them again."""
    assert original.workspace_id
    assert job.workspace_id
    if (why := uploads.copy(original.workspace_id, job.workspace_id)) and not job.held:
        raise ConflictError(
            f"The files uploaded to job {original.pk} cannot be given to a rerun: {why}. "
            "Rerun it on hold, upload them again, and release it."
        )


def _rerun_plain(
    caller: access.Submitter,
    original: Job,
    fields: dict[str, Any],
    continues: Job | None,
    only_replicas: list[int] | None,
    pipeline: Pipeline | None,
) -> Job:
    job, steps = resolve(caller, request_of(original, fields), repeats=original, continues=continues, pipeline=pipeline)
    _check_lends_nothing(original, job, REFERENCES.validate_python(steps[0].secret_references))
    job.rerun_of, job.only_replicas = original.pk, only_replicas
    job.private |= original.private
    state.open_job(job, steps)
    access.pass_scope_on(caller, [job])
    return job


def _rerun_flow(caller: access.Submitter, original: Job, fields: dict[str, Any], continues: Job | None) -> Job:
    """All of its ops run again, since each may need what the others leave."""
    request = flow_request_of(original, fields)
    is_foreign = access.user_behind(caller).pk != original.owner_id
    if is_foreign and request.definition != original.flow.definition:
        raise ForbiddenError(f"Job {original.pk} is another user's, and holds their credentials. {ASK_THE_OWNER}")
    if is_foreign and request.definition.get("ssh", {}).get("public_keys"):
        raise ForbiddenError(f"Job {original.pk} is another user's, whose SSH keys would act as you. {ASK_THE_OWNER}")
    resolved = resolve_flow(caller, request, continues)
    _check_lends_nothing(original, resolved.job, resolved.policy.secrets)
    resolved.job.rerun_of = original.pk
    resolved.job.private |= original.private
    return open_flow(caller, resolved)


def _check_lends_nothing(original: Job, job: Job, secrets: list[Reference]) -> None:
    """If someone else chose what it runs, they may read its output."""
    inheritance.check_rerun(original, secrets)
    own_secrets = [each.name for each in secrets if each.owner_id]
    if job.owner_id != original.owner_id and (own_secrets or job.is_controller):
        lent = f"your own secret {own_secrets[0]}" if own_secrets else "a token that acts as you"
        raise ForbiddenError(
            f"Job {original.pk} is another user's, and your rerun would give it {lent}. {ASK_THE_OWNER}"
        )


def unsuccessful_replicas(job: Job) -> list[int]:
    """Those whose last attempt did not succeed, or that never had one. A flow counts as one replica."""
    if job.is_flow:
        return [] if job.status == JobStatus.SUCCEEDED else [0]
    last_attempts = job.attempts.order_by("replica", "-id").distinct("replica").values_list("replica", "state")
    succeeded = {replica for replica, ending in last_attempts if ending == AttemptState.SUCCEEDED}
    return [replica for replica in job.only_replicas or range(job.replica_count) if replica not in succeeded]
