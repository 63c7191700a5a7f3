"""What the owners of jobs with `notify` are told."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime

from jobs.models import Job, Reason
from jobs.notifications import Message, occasions, tell
from jobs.replicas import ReplicaCounts, count_replicas

MOST_APART = 10  # more jobs of one owner that end together, as in a cancel by filter, share a message
MOST_LISTED = 15
_UNITS = (("d", 86400), ("h", 3600), ("min", 60), ("s", 1))
_VERBS: dict[str | None, str] = {
    None: "succeeded",
    Reason.CANCELLED: "was cancelled",
    Reason.TIMEOUT: "timed out",
    Reason.DEPENDENCY: "was not run",
}


def tell_of_endings(ended: Iterable[Job]) -> None:
    """In the transaction that has ended them. It runs no query unless one of them asked."""
    by_owner = defaultdict(list)
    for job in sorted(filter(occasions.tells_of_end, ended), key=_failures_first):
        by_owner[job.owner_id].append(job)
    for owner_id, jobs in by_owner.items():
        groups = defaultdict(list)  # a failed step shares its message with the steps that it stops
        for job in jobs:
            groups[job.pipeline_id or job.pk].append(job)
        if len(groups) > MOST_APART:
            tell(owner_id, Message("jobs.ended", f"{len(jobs):,} jobs have ended", "\n".join(_outcomes(jobs))))
        else:
            counts = count_replicas([first for first, *_ in groups.values()])
            tell(owner_id, *(_ending(first, counts[first.pk], others) for first, *others in groups.values()))


def timeout_warning(job: Job, deadline: datetime, now: datetime) -> Message:
    which = "Its first replica to run out of time" if job.parallelism and job.replica_count > 1 else "It"
    subject = f"{_title(job)} reaches its timeout in {_duration((deadline - now).total_seconds())}"
    text = f"{which} will be stopped at {deadline:%Y-%m-%d %H:%M:%S} UTC."
    return Message("job.timeout", subject, f"{text}\nTo extend it: resman update {job.pk} --timeout +1h", job.pk)


def _ending(job: Job, replicas: ReplicaCounts, others: Sequence[Job]) -> Message:
    lines = [job.failed_reason] if job.failed_reason else []
    if job.replica_count > 1:
        lines.append(f"{replicas.succeeded:,} of {replicas.succeeded + replicas.failed:,} replicas succeeded.")
    if job.started_at and job.finished_at:
        lines.append(f"It ran for {_duration((job.finished_at - job.started_at).total_seconds())}.")
    lines += [*_outcomes(others), f"For more: resman describe {job.pk}"]
    return Message(f"job.{job.status}", _outcome(job), "\n".join(lines), job.pk)


def _failures_first(job: Job) -> tuple[bool, bool, int]:
    return job.reason_code == Reason.DEPENDENCY, job.reason_code in (None, Reason.CANCELLED), job.pk


def _outcomes(jobs: Sequence[Job]) -> list[str]:
    more = len(jobs) - MOST_LISTED
    return [*map(_outcome, jobs[:MOST_LISTED]), *([f"And {more:,} more."] if more > 0 else [])]


def _outcome(job: Job) -> str:
    return f"{_title(job)} {_VERBS.get(job.reason_code, 'failed')}"


def _title(job: Job) -> str:
    return f"Job {job.pk} ({job.name}{f' of {job.pipeline.name}' if job.pipeline else ''})"


def _duration(seconds: float) -> str:
    """Its two largest units, such as `3 h 5 min`."""
    left, parts = max(0, round(seconds)), list[str]()
    for unit, size in _UNITS:
        amount, left = divmod(left, size)
        if amount or parts:
            parts.append(f"{amount} {unit}" if amount else "")
    return " ".join(parts[:2]).strip() or "0 s"
