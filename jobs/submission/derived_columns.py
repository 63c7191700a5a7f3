"""The columns of a job that follow from its options and its queue, with the checks that need the database."""

from dataclasses import asdict
from typing import Any

from jobs.models import Job, OnFailure, Queue, QueueState
from jobs.submission.job_options import JobRequest, Retry
from jobs.submission.lookups import Lookups
from jobs.submission.resources import memory_ceiling
from jobs.submission.spare_jobs import check_spare, usual_timeout
from jobs.util import limits
from jobs.util.errors import ConflictError, InvalidError, Problem
from plugins.values import Resources


def resolve_options(lookups: Lookups, request: JobRequest, queue: Queue, resources: Resources) -> dict[str, Any]:
    """The job's columns whose values are not simply those of the request."""
    check_spare(request, queue)
    retry = request.retry or (Retry() if request.on_failure == OnFailure.RESTART else None)
    grows = retry is not None and retry.memory_factor > 1
    problems = above_maximums(queue, request.priority, request.timeout_seconds)
    problems += _unknown_prerequisites(lookups, request)
    if grows and resources.memory_bytes is None:
        message = "There is no memory value to raise: set resources_requested.memory_gb"
        problems.append(Problem(("retry", "memory_factor"), message))
    if problems:
        raise InvalidError(problems[: limits.MAX_PROBLEMS])
    return {
        "depends_on": [each.model_dump() for each in request.prerequisites],
        "after": list(dict.fromkeys(request.after)),
        "inputs": [each.model_dump() for each in request.inputs],
        "retry": retry.model_dump() if retry else None,
        "memory_ceiling_bytes": memory_ceiling(request.together, queue) if grows else None,
        "timeout_seconds": request.timeout_seconds or usual_timeout(queue, spare=request.spare),
        "preemptible": request.preemptible or request.spare,
        "held": request.hold,
        "resolved_requirements": [asdict(each) for each in lookups.requirements(request)],
        "reservation": lookups.reservation(request),
    }


def check_takes_jobs(queue: Queue, parent: Job | None) -> None:
    """A draining queue still takes the children of its live jobs, which could not end without them."""
    if queue.state == QueueState.DRAINING and not (parent and parent.is_live and parent.queue_id == queue.pk):
        raise ConflictError(f"Queue {queue} is draining, and takes no new jobs.")


def above_maximums(queue: Queue, priority: int | None, timeout_seconds: int | None) -> list[Problem]:
    bounded = {
        "priority": (priority, queue.maximum_priority),
        "timeout_seconds": (timeout_seconds, queue.maximum_timeout_seconds),
    }
    return [
        Problem((field,), f"It is {asked}, but queue {queue} allows at most {most}")
        for field, (asked, most) in bounded.items()
        if asked is not None and most is not None and asked > most
    ]


def _unknown_prerequisites(lookups: Lookups, request: JobRequest) -> list[Problem]:
    if not (wanted := [each.job_id for each in request.depends_on]):
        return []
    known = lookups.visible_among(wanted)
    return [
        Problem(("depends_on", index, "job_id"), f"There is no job with id {pk}")
        for index, pk in enumerate(wanted)
        if pk not in known
    ]
