"""The card with a pipeline's steps, which its own page and those of its jobs show."""

from typing import Any

from jobs import access, pipelines
from jobs.models import JobStatus, Pipeline


def pipeline_card(user: access.Caller, pipeline_id: int) -> dict[str, Any] | None:
    """None for a user who does not see all of its jobs."""
    if (pipeline := access.visible_pipelines(user).filter(pk=pipeline_id).first()) is None:
        return None
    return card_of(user, pipeline)


def card_of(user: access.Caller, pipeline: Pipeline) -> dict[str, Any]:
    progress = pipelines.progress_of([pipeline])[pipeline.pk]
    live = [step.job for step in progress.steps if step.job.is_live]
    failed = next((step.job for step in progress.steps if step.job.status == JobStatus.FAILED), None)
    may_control = bool(live or failed) and access.can_control_pipeline(user, pipeline)
    return {
        "pipeline": pipeline,
        "progress": progress,
        "to_cancel": live if may_control else [],
        "to_rerun": failed if may_control else None,
    }
