"""How far a pipeline has come. It is read from its jobs, and stored nowhere else."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from jobs.models import Job, JobStatus, Pipeline

_READ = ("pipeline", "name", "after", "status", "held", "reason_code", "failed_reason", "started_at", "finished_at")


@dataclass(frozen=True, slots=True)
class StepProgress:
    job: Job  # the current one, with only some of its columns read
    needs: list[str]
    earlier_job_ids: list[int]  # those that reruns have taken the place of


@dataclass(frozen=True, slots=True)
class Progress:
    steps: list[StepProgress]  # each after those that it needs

    @property
    def status(self) -> JobStatus:
        jobs = [step.job for step in self.steps]
        if any(job.is_live for job in jobs):
            return JobStatus.RUNNING if any(job.started_at for job in jobs) else JobStatus.PENDING
        return JobStatus.SUCCEEDED if all(job.status == JobStatus.SUCCEEDED for job in jobs) else JobStatus.FAILED

    @property
    def finished_at(self) -> datetime | None:
        ends = [step.job.finished_at for step in self.steps if step.job.finished_at]
        return max(ends, default=None) if len(ends) == len(self.steps) else None


def progress_of(pipelines: Sequence[Pipeline]) -> dict[int, Progress]:
    """By id, from one statement."""
    runs: dict[int | None, defaultdict[str, list[Job]]] = {each.pk: defaultdict(list) for each in pipelines}
    for job in Job.objects.filter(pipeline__in=pipelines).only(*_READ).order_by("pk"):
        runs[job.pipeline_id][job.name].append(job)
    return {each.pk: _progress(list(runs[each.pk].values())) for each in pipelines}


def _progress(runs: list[list[Job]]) -> Progress:
    names = {job.pk: job.name for jobs in runs for job in jobs}
    return Progress(
        [
            StepProgress(current, [names[pk] for pk in current.after if pk in names], [job.pk for job in earlier])
            for *earlier, current in runs
        ]
    )
