"""Rights on pipelines. A caller has those that they have on every one of its jobs."""

from django.db.models import Exists, OuterRef, QuerySet

from jobs.access.callers import Caller
from jobs.access.jobs import controllable_jobs, visible_jobs
from jobs.models import Job, Pipeline
from jobs.util.errors import ForbiddenError


def visible_pipelines(caller: Caller) -> QuerySet[Pipeline]:
    """A part of its steps would give a wrong status."""
    return _with_all_among(visible_jobs(caller))


def can_control_pipeline(caller: Caller, pipeline: Pipeline) -> bool:
    return _with_all_among(controllable_jobs(caller)).filter(pk=pipeline.pk).exists()


def check_control_pipeline(caller: Caller, pipeline: Pipeline, verb: str) -> None:
    if not can_control_pipeline(caller, pipeline):
        raise ForbiddenError(
            f"Only its owner, an operator of all its queues or an administrator may {verb} pipeline {pipeline.pk}."
        )


def _with_all_among(allowed: QuerySet[Job]) -> QuerySet[Pipeline]:
    its_jobs = Job.objects.filter(pipeline=OuterRef("pk"))
    return Pipeline.objects.filter(
        Exists(its_jobs), ~Exists(its_jobs.filter(~Exists(allowed.filter(pk=OuterRef("pk")))))
    )
