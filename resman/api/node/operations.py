"""Finds the ops that a path names, and gives their statuses."""

from collections.abc import Iterable

from jobs.flows.progress import OpProgress, progress_of
from jobs.models import Job
from resman.api.node.errors import NoSuchOperationError


def find_operations(job: Job, *, group: str | None = None, op: str | None = None) -> list[OpProgress]:
    chosen = [each for each in progress_of(job) if group in (None, each.group)]
    if group is not None and not chosen:
        raise NoSuchOperationError(f"Job {job.pk} has no group {group!r}.")
    if op is not None and not (chosen := [each for each in chosen if each.name == op]):
        raise NoSuchOperationError(f"Job {job.pk} has no op {op!r}{f' in group {group!r}' if group else ''}.")
    return chosen


def statuses(operations: Iterable[OpProgress]) -> dict[str, str]:
    return {each.name: each.live_status for each in operations}


def subject(group: str, op: str | None) -> str:
    return f"Group {group}" if op is None else f"Op {op}"
