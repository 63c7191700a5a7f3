"""The client's calls that find pipelines, wait for them and stop them."""

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime

from resman.client.errors import ConflictError, NotFoundError
from resman.client.records import Job, Record, outcome_of
from resman.client.waiting import WaitCalls


class PipelineStep(Record):
    name: str
    needs: list[str]
    job_id: int  # its current job, which the fields below describe
    earlier_job_ids: list[int]
    status: str
    reason_code: str | None
    failed_reason: str | None
    started_at: datetime | None
    finished_at: datetime | None

    @property
    def outcome(self) -> str:
        """As a job's, or `not run` if a step that it needs has failed."""
        return "not run" if self.reason_code == "dependency" else outcome_of(self.status, self.reason_code)


class Pipeline(Record):
    id: int
    name: str
    owner: str
    status: str
    steps: list[PipelineStep]  # each after those that it needs
    created_at: datetime
    finished_at: datetime | None

    @property
    def ended(self) -> bool:
        return self.finished_at is not None

    @property
    def succeeded(self) -> bool:
        return self.status == "succeeded"

    @property
    def job_ids(self) -> dict[str, int]:
        """By the name of the step."""
        return {step.name: step.job_id for step in self.steps}

    @property
    def first_failure(self) -> PipelineStep | None:
        """The step that failed first by itself, or else one that was stopped."""
        failed = [step for step in self.steps if step.status == "failed"]
        return min(failed, key=lambda step: (step.reason_code == "dependency", step.finished_at), default=None)

    @property
    def outcome(self) -> str:
        return outcome_of(self.status, self.first_failure.reason_code if self.first_failure else None)

    @property
    def failed_reason(self) -> str | None:
        return f"Step {step.name}: {step.failed_reason}" if (step := self.first_failure) else None


PipelineLike = Pipeline | int | str


class PipelineCalls(WaitCalls):
    def pipelines(self, where: str | None = None, *, newest_first: bool = False) -> Iterator[Pipeline]:
        return map(Pipeline.model_validate, self._pages("/pipelines", where, newest_first=newest_first))

    def pipeline(self, pipeline: PipelineLike, *, unique: bool = False, live: bool = False) -> Pipeline:
        """Reads it afresh. A name that several have is understood as in `job`."""
        if isinstance(pipeline, str):
            return Pipeline.model_validate(self._meant("pipeline", pipeline, unique=unique, live=live))
        return Pipeline.model_validate(self.request("GET", f"/pipelines/{self._pipeline_id(pipeline)}"))

    def job_or_pipeline(self, which: int | str, *, unique: bool = False, live: bool = False) -> Job | Pipeline:
        """No id is both. A name means your newest that has it, and a pipeline rather than its step of the same name."""
        try:
            job = self.job(which)
        except NotFoundError as no_job:
            try:
                return self.pipeline(which, unique=unique, live=live)
            except NotFoundError:
                raise no_job from None
        if isinstance(which, int):
            return job
        try:
            pipeline = self.pipeline(which)
        except NotFoundError:
            return self.job(which, unique=True, live=live) if unique else job
        if unique and job.pipeline_id != pipeline.id:
            raise ConflictError(f"Job {job.id} and pipeline {pipeline.id} are both named {which}. Give an id.")
        if unique:
            return self.pipeline(which, unique=True, live=live)
        if job.owner != pipeline.owner and self._username in {job.owner, pipeline.owner}:
            return job if job.owner == self._username else pipeline
        return pipeline if pipeline.id >= (job.pipeline_id or job.id) else job

    def wait_pipeline(self, pipeline: PipelineLike, timeout: float | None = None) -> Pipeline:
        """Returns it once every step has ended. `WaitTimeoutError` has the job of a step that has not."""
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        latest = self.pipeline(pipeline)
        while live := [step.job_id for step in latest.steps if not step.finished_at]:  # a rerun may add more
            self.wait(live, deadline - time.monotonic())
            latest = self.pipeline(latest)
        return latest

    def jobs_with(self, named: Job | Pipeline) -> list[Job]:
        """As `jobs_of`, but a step stands for its pipeline."""
        if pipeline_id := named.id if isinstance(named, Pipeline) else named.pipeline_id:
            with suppress(NotFoundError):  # not all of its jobs are open to this user
                return self.jobs_of(self.pipeline(pipeline_id))
        return self.jobs_of(named)

    def jobs_of(self, named: Job | Pipeline) -> list[Job]:
        """The current jobs of a pipeline's steps, in their order, or else the job itself."""
        if isinstance(named, Job):
            return [named]
        jobs = {job.id: job for job in self.jobs(f"pipeline_id eq {named.id}")}
        return [jobs[step.job_id] for step in named.steps if step.job_id in jobs]

    def cancel_pipeline(self, pipeline: PipelineLike) -> None:
        self.request("POST", f"/pipelines/{self._pipeline_id(pipeline, live=True)}/cancel", repeatable=True)

    def clean_pipeline(self, pipeline: PipelineLike) -> None:
        self.request("POST", f"/pipelines/{self._pipeline_id(pipeline)}/clean", repeatable=True)

    def outputs_around(self, jobs: Sequence[Job]) -> list[str]:
        """The paths that these jobs store, or get from others. A new workdir for them is sent without those."""
        earlier = {pk for job in jobs for pk in job.after} - {job.id for job in jobs}
        return list(dict.fromkeys([*(path for job in jobs for path in job.outputs), *self._outputs_of(earlier)]))

    def _outputs_of(self, job_ids: Iterable[int]) -> list[str]:
        return [path for job in self._read(job_ids).values() for path in job.outputs]

    def _pipeline_id(self, pipeline: PipelineLike, *, live: bool = False) -> int:
        if isinstance(pipeline, str):
            pipeline = self.pipeline(pipeline, unique=True, live=live)
        return pipeline if isinstance(pipeline, int) else pipeline.id
