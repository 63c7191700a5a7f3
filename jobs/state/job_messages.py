"""What the owners of jobs with `notify` are told."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime

from jobs.db.locks import lock_name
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
_AFTER_FAILURES: dict[str | None, int] = {Reason.CANCELLED: 1, Reason.DEPENDENCY: 2, None: 3}
_OF_STEPS = ("owner", "pipeline", "name", "notify", "reason_code", "failed_reason", "started_at", "finished_at")


def tell_of_endings(ended: Iterable[Job]) -> None:
    """In the transaction that has ended them. It runs no query unless one of them asked."""
    asking = sorted(filter(occasions.tells_of_end, ended), key=_failures_first)
    pipelines = _told_as_one(asking)
    by_owner = defaultdict(list)
    for job in asking:
        steps = pipelines.get(job.pipeline_id)
        if not steps or (occasions.tells_of_failure(job) and any(step.is_live for step in steps)):
            by_owner[job.owner_id].append(job)
    for steps in pipelines.values():
        if not any(step.is_live for step in steps):
            tell(steps[0].owner_id, _pipeline_ending(sorted(steps, key=_failures_first)))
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


def _told_as_one(ended: Iterable[Job]) -> dict[int | None, list[Job]]:
    """The current steps of each of their pipelines in which every step asks for `end`."""
    found = dict[int | None, list[Job]]()
    for pipeline_id in sorted({job.pipeline_id for job in ended if job.pipeline_id and occasions.END in job.notify}):
        # Or two steps that end at once would each leave the message to the other. Its row is locked before its jobs.
        lock_name("pipeline_ending", pipeline_id)
        jobs = Job.objects.filter(pipeline=pipeline_id).select_related("pipeline").only(*_OF_STEPS)
        steps = list(jobs.order_by("name", "-pk").distinct("name"))
        if all(occasions.END in step.notify for step in steps):
            found[pipeline_id] = steps
    return found


def _pipeline_ending(steps: Sequence[Job]) -> Message:
    """The step that explains its outcome comes first."""
    first, failed = steps[0], [step for step in steps if step.reason_code]
    pipeline = first.pipeline
    assert pipeline
    verb = _VERBS[first.reason_code] if first.reason_code in (None, Reason.CANCELLED) else "failed"
    lines = [f"Step {first.name}: {first.failed_reason}"] if first.failed_reason else []
    lines.append(f"{len(steps) - len(failed):,} of {len(steps):,} steps succeeded.")
    if starts := [step.started_at for step in steps if step.started_at]:
        lines.append(_ran_for(min(starts), max(step.finished_at for step in steps if step.finished_at)))
    lines += [*_outcomes(failed), f"For more: resman describe {pipeline.pk}"]
    subject = f"Pipeline {pipeline.pk} ({pipeline.name}) {verb}"
    return Message("pipeline.failed" if failed else "pipeline.succeeded", subject, "\n".join(lines), first.pk)


def _ending(job: Job, replicas: ReplicaCounts, others: Sequence[Job]) -> Message:
    lines = [job.failed_reason] if job.failed_reason else []
    if job.replica_count > 1:
        lines.append(f"{replicas.succeeded:,} of {replicas.succeeded + replicas.failed:,} replicas succeeded.")
    if job.started_at and job.finished_at:
        lines.append(_ran_for(job.started_at, job.finished_at))
    lines += [*_outcomes(others), f"For more: resman describe {job.pk}"]
    return Message(f"job.{job.status}", _outcome(job), "\n".join(lines), job.pk)


def _failures_first(job: Job) -> tuple[int, int]:
    return _AFTER_FAILURES.get(job.reason_code, 0), job.pk


def _outcomes(jobs: Sequence[Job]) -> list[str]:
    more = len(jobs) - MOST_LISTED
    return [*map(_outcome, jobs[:MOST_LISTED]), *([f"And {more:,} more."] if more > 0 else [])]


def _outcome(job: Job) -> str:
    return f"{_title(job)} {_VERBS.get(job.reason_code, 'failed')}"


def _title(job: Job) -> str:
    return f"Job {job.pk} ({job.name}{f' of {job.pipeline.name}' if job.pipeline else ''})"


def _ran_for(start: datetime, end: datetime) -> str:
    return f"It ran for {_duration((end - start).total_seconds())}."


def _duration(seconds: float) -> str:
    """Its two largest units, such as `3 h 5 min`."""
    left, parts = max(0, round(seconds)), list[str]()
    for unit, size in _UNITS:
        amount, left = divmod(left, size)
        if amount or parts:
            parts.append(f"{amount} {unit}" if amount else "")
    return " ".join(parts[:2]).strip() or "0 s"
