"""Many jobs in one transaction."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from django.db import transaction

from jobs import access, state
from jobs.db.prepared import Prepared, among
from jobs.models import Job
from jobs.submission.job_options import JobRequest, parse_request
from jobs.submission.lookups import Lookups
from jobs.submission.submitting import resolve
from jobs.util import limits
from jobs.util.errors import ConflictError, ForbiddenError, InvalidError, Problem, under

Item = TypeVar("Item")
Result = TypeVar("Result")

LOCK = Prepared(Job.objects.filter(among("pk", "ids")).order_by("pk").values_list("pk"), lock="SHARE")


def parse_batch(data: Any) -> list[JobRequest]:
    """Raises `InvalidError`, whose paths begin with the index."""
    if not isinstance(data, list):
        raise InvalidError([Problem((), "A batch must be a JSON array of jobs", "list_type")])
    if len(data) > limits.MAX_BATCH:
        message = f"A batch has at most {limits.MAX_BATCH:,} jobs, and this has {len(data):,}"
        raise InvalidError([Problem((), message, "too_long")])
    return _each(data, parse_request)


def submit_batch(caller: access.Submitter, requests: Sequence[JobRequest]) -> list[Job]:
    """Store all of the jobs, or none. Their ids rise in the order of the requests."""
    if not requests:
        return []
    with transaction.atomic():
        lock_named_jobs(caller, requests)
        lookups = Lookups(caller)
        submissions = _each(requests, lambda request: resolve(caller, request, lookups))
        state.open_jobs(submissions)
        access.pass_scope_on(caller, (job for job, _ in submissions))
    return [job for job, _ in submissions]


def lock_named_jobs(caller: access.Submitter, requests: Sequence[JobRequest]) -> None:
    """In id order, as a cancel does. Taken one request at a time, the locks could deadlock with it."""
    parents = {access.default_parent_id(caller), *(request.parent_job_id for request in requests)}
    prerequisites = {each.job_id for request in requests for each in request.prerequisites}
    if named := prerequisites.union(filter(None, parents)):
        LOCK.tuples(ids=named)


def _each(items: Sequence[Item], convert: Callable[[Item], Result]) -> list[Result]:
    results, problems = [], []
    for index, item in enumerate(items):
        try:
            results.append(convert(item))
        except InvalidError as error:
            problems += under((index,), error.problems)
            if len(problems) >= limits.MAX_PROBLEMS:
                break
        except (ConflictError, ForbiddenError) as error:
            raise type(error)(f"At index {index}: {error}") from None
    if problems:
        raise InvalidError(problems)
    return results
