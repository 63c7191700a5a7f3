"""The new job of one step."""

from collections.abc import Mapping
from typing import Any

from django.conf import settings

from jobs import access, reruns
from jobs.changes import RerunChanges
from jobs.hosts.liveness import seconds_ago
from jobs.models import Job, Pipeline, Queue, Workspace
from jobs.outputs import paths


def rerun_step(
    caller: access.Submitter,
    original: Job,
    into: Pipeline,
    new_ids: Mapping[int, int],
    *,
    hold: bool,
    changes: RerunChanges | None,
) -> Job:
    """It needs the jobs that `new_ids` puts in the place of its own. In its own pipeline, it keeps what it can.

    A step that was never released is on hold again.
    """
    reruns.check_may_rerun(caller, original, changes)
    fields: dict[str, Any] = {
        "hold": hold or original.held,
        **reruns.prerequisites_again(caller, original, new_ids),
        **(changes.applied_to(original) if changes else {}),
    }
    if into.pk != original.pipeline_id:
        return reruns.submit_again(caller, original, fields, pipeline=into)
    keeps = not (changes and changes.workdir) and _can_continue(original, fields.get("queue_id", original.queue_id))
    return reruns.submit_again(caller, original, fields, original if keeps else None, _replicas(original, keeps), into)


def _can_continue(job: Job, queue_id: int) -> bool:
    """Whether its workspace was filled, and is still within reach. Otherwise the step starts afresh, from storage."""
    filled = Workspace.objects.filter(pk=job.workspace_id or 0, ready=True, remove_requested=False, removed=False)
    return (
        not job.clean_requested
        and filled.filter(engine__seen_at__gte=seconds_ago(settings.RESMAN_HOST_LOST_SECONDS)).exists()
        and Queue.objects.filter(pk=queue_id, plugin=job.plugin_id).exists()
    )


def _replicas(job: Job, keeps_workspace: bool) -> list[int] | None:
    """Those to run, or None for all. A gang runs only as a whole, and a shared output needs every replica's part."""
    if job.parallelism is None or (paths.shared_by_replicas(job) and not keeps_workspace):
        return None
    return reruns.unsuccessful_replicas(job) or job.only_replicas
