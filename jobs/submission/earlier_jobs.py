"""The jobs in a request's `after`."""

from jobs import access
from jobs.models import JobStatus
from jobs.outputs import needed, runs
from jobs.submission.job_options import JobRequest
from jobs.submission.lookups import Lookups
from jobs.util import limits
from jobs.util.errors import InvalidError, Problem


def check_earlier_jobs(lookups: Lookups, request: JobRequest) -> None:
    known = lookups.visible_among(request.after)
    unknown = [(index, pk) for index, pk in enumerate(request.after) if pk not in known][: limits.MAX_PROBLEMS]
    if unknown:
        raise InvalidError([Problem(("after", index), f"There is no job with id {pk}") for index, pk in unknown])


def gives_outputs(caller: access.Submitter, request: JobRequest) -> bool:
    """Whether any of them has outputs. What would stop the job from getting them is refused now, if it is known."""
    sources = needed.sources_of(request.after) if request.after else []
    for source in sources:
        if source.status == JobStatus.SUCCEEDED:
            needed.whole_outputs(caller, source)
        else:
            runs.check_readable(caller, source)
    return bool(sources)
