"""Stops all of a pipeline's jobs in one transaction, so that none starts meanwhile or fails for want of another."""

from collections.abc import Callable

from django.db.models import QuerySet

from jobs import access, control
from jobs.db.transactions import bounded_transaction, retrying_deadlocks
from jobs.models import Job, Pipeline


def cancel(caller: access.Submitter, pipeline: Pipeline) -> None:
    access.check_control_pipeline(caller, pipeline, "cancel")
    _stop(control.cancel, pipeline, Job.objects.live(), caller.username)


def clean(caller: access.Submitter, pipeline: Pipeline) -> None:
    """The jobs that reruns have taken the place of are cleaned too."""
    access.check_control_pipeline(caller, pipeline, "clean")
    _stop(control.clean, pipeline, Job.objects.filter(clean_requested=False), caller.username)


def lock(pipeline: Pipeline) -> None:
    """Under this lock, no rerun adds jobs to it."""
    Pipeline.objects.filter(pk=pipeline.pk).select_for_update(no_key=True).exists()


@retrying_deadlocks
def _stop(act: Callable[[list[int], str], None], pipeline: Pipeline, among: QuerySet[Job], by: str) -> None:
    with bounded_transaction():
        lock(pipeline)
        act(list(among.filter(pipeline=pipeline).values_list("pk", flat=True)), by)
