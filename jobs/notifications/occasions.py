"""The words of a job's `notify`."""

import re
from collections.abc import Iterable, Sequence
from typing import Annotated

from pydantic import AfterValidator, Field

from jobs.models import Job, Reason
from jobs.notifications import channels
from jobs.util.limits import MAX_SECONDS

END, FAIL, TIMEOUT = "end", "fail", "timeout-"
MAX_OCCASIONS = 10
UNIT_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_AMOUNT = re.compile(r"([0-9]+(?:\.[0-9]+)?)([dhms]|\Z)")


def _lead_seconds(word: str) -> float | None:
    duration = word.removeprefix(TIMEOUT)
    if duration == word or _AMOUNT.sub("", duration):
        return None
    return sum(float(amount) * UNIT_SECONDS[unit or "s"] for amount, unit in _AMOUNT.findall(duration))


def _check(word: str) -> str:
    if word not in (END, FAIL) and not 1 <= (_lead_seconds(word) or 0) <= MAX_SECONDS:
        raise ValueError("Expected end, fail, or timeout- and a duration from 1s to 366d, such as timeout-15m")
    return word


Occasions = Annotated[
    list[Annotated[str, Field(max_length=32), AfterValidator(_check)]], Field(max_length=MAX_OCCASIONS)
]


def leads(notify: Iterable[str]) -> set[float]:
    """How many seconds before the timeout each warning is due."""
    return set(filter(None, map(_lead_seconds, notify)))


def tells_of_end(job: Job) -> bool:
    return END in job.notify or tells_of_failure(job)


def tells_of_failure(job: Job) -> bool:
    """As in Slurm, a cancellation is an end but no failure."""
    return FAIL in job.notify and job.reason_code not in (None, Reason.CANCELLED)


def warnings(jobs: Sequence[Job]) -> list[str]:
    """For the submitter of one owner's new jobs. Neither is refused, since both can be mended while the jobs run."""
    asking = [job for job in jobs if job.notify]
    found = []
    if asking and not channels.working(asking[0].owner_id).exists():
        found.append("You have no working notification channel, so you will not be told. Add one: resman notify add")
    if any(leads(job.notify) and job.timeout_seconds is None for job in asking):
        found.append("The job has no timeout, so no warning of one will come")
    return found
