"""The client's calls of pipelines, and of the jobs in `after`."""

import os
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any, Unpack

from resman.client.changes import Changes, changes_body
from resman.client.errors import ConflictError, NotFoundError
from resman.client.filters import equals
from resman.client.paths import LocalPath
from resman.client.records import Job, Queue, Record, outcome_of
from resman.client.submissions import as_list, check_keywords
from resman.client.workdir import StoredWorkdir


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
Earlier = Record | int | str  # a job or a pipeline


class PipelineCalls(ABC):
    """A part of `Client`."""

    job: Callable[..., Job]
    jobs: Callable[..., Iterator[Job]]
    job_body: Callable[..., dict[str, Any]]
    queue: Callable[..., Queue]
    request: Callable[..., Any]
    store_workdir: Callable[..., StoredWorkdir]
    wait: Callable[..., Any]
    _pages: Callable[..., Iterator[dict[str, Any]]]

    @abstractmethod
    def _create(self, path: str, body: object, key: str | None) -> Any: ...

    def submit_pipeline(
        self, name: str, steps: Sequence[Mapping[str, Any]], *, idempotency_key: str | None = None
    ) -> Pipeline:
        """Submits all the steps or none. Each has the keywords of `submit`, a `name`, and the names that it `needs`."""
        return self.pipeline(self._create("/pipelines", self.pipeline_body(name, steps), idempotency_key))

    def pipeline_body(self, name: str, steps: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
        """What `submit_pipeline` would send to `POST /pipelines`. It stores the inputs, and submits nothing."""
        if not all(isinstance(step, Mapping) and "name" in step for step in steps):
            raise TypeError("steps is a list of mappings, each with a name.")
        return {
            "name": name,
            "steps": [self._step_body(**step) for step in with_stored_workdirs(steps, self.store_workdir)],
        }

    def check_pipeline(self, body: Mapping[str, Any]) -> dict[str, Any]:
        """Refuses what `pipeline_body` returned as a submission would, or says what would become of its `steps`."""
        return self.request("POST", "/pipelines/dry-run", json=body, repeatable=True)

    def pipelines(self, where: str | None = None, *, newest_first: bool = False) -> Iterator[Pipeline]:
        return map(Pipeline.model_validate, self._pages("/pipelines", where, newest_first=newest_first))

    def pipeline(self, pipeline: PipelineLike, *, unique: bool = False) -> Pipeline:
        """Reads it afresh. Of several with one name this is the newest, or with `unique` an error."""
        if not isinstance(pipeline, str):
            return Pipeline.model_validate(self.request("GET", f"/pipelines/{self._pipeline_id(pipeline)}"))
        found = self._pages("/pipelines", equals("name", pipeline), newest_first=True, size=2)
        if not (newest := next(found, None)):
            raise NotFoundError(f"There is no pipeline named {pipeline}.")
        if unique and (other := next(found, None)):
            ids = f"{newest['id']} and {other['id']}"
            raise ConflictError(f"Several pipelines are named {pipeline}; the newest are {ids}. Give an id.")
        return Pipeline.model_validate(newest)

    def job_or_pipeline(self, which: int | str, *, unique: bool = False) -> Job | Pipeline:
        """No id is both. A name means the newest that has it, and a pipeline rather than its step of the same name."""
        try:
            job = self.job(which)
        except NotFoundError as no_job:
            try:
                return self.pipeline(which, unique=unique)
            except NotFoundError:
                raise no_job from None
        if isinstance(which, int):
            return job
        try:
            pipeline = self.pipeline(which)
        except NotFoundError:
            return self.job(which, unique=True) if unique else job
        if unique and job.pipeline_id != pipeline.id:
            raise ConflictError(f"Job {job.id} and pipeline {pipeline.id} are both named {which}. Give an id.")
        if unique:
            return self.pipeline(which, unique=True)
        return pipeline if pipeline.id >= (job.pipeline_id or job.id) else job

    def wait_pipeline(self, pipeline: PipelineLike, timeout: float | None = None) -> Pipeline:
        """Returns it once every step has ended. `WaitTimeoutError` has the job of a step that has not."""
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        latest = self.pipeline(pipeline)
        while live := [step.job_id for step in latest.steps if not step.finished_at]:  # a rerun may add more
            self.wait(live, deadline - time.monotonic())
            latest = self.pipeline(latest)
        return latest

    def rerun_pipeline(
        self,
        pipeline: PipelineLike,
        *,
        failed_only: bool = False,
        workdir: LocalPath | StoredWorkdir | None = None,
        idempotency_key: str | None = None,
        **changes: Unpack[Changes],
    ) -> Pipeline:
        """Submits it again as a new one. With `failed_only` your own goes on, from the steps that failed."""
        check_keywords(self.rerun_pipeline, Changes, changes)
        body = {"failed_only": failed_only, **changes_body(changes, lambda name: self.queue(name).id)}
        found = self.pipeline(pipeline)
        if workdir is not None:
            body |= self._new_workdir(found, workdir)
        return self.pipeline(self._create(f"/pipelines/{found.id}/rerun", body, idempotency_key))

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
        self.request("POST", f"/pipelines/{self._pipeline_id(pipeline)}/cancel", repeatable=True)

    def clean_pipeline(self, pipeline: PipelineLike) -> None:
        self.request("POST", f"/pipelines/{self._pipeline_id(pipeline)}/clean", repeatable=True)

    def _new_workdir(self, original: Job | Pipeline, workdir: LocalPath | StoredWorkdir) -> dict[str, Any]:
        """The field of a rerun. As at first, the folder is sent without any step's outputs."""
        if not isinstance(workdir, StoredWorkdir):
            workdir = self.store_workdir(workdir, output_paths(self.jobs_with(original)))
        return {"workdir": {"id": workdir.input_id, "git_commit": workdir.git_commit, "git_clean": workdir.git_clean}}

    def _pipeline_id(self, pipeline: PipelineLike) -> int:
        if isinstance(pipeline, str):
            pipeline = self.pipeline(pipeline, unique=True)
        return pipeline if isinstance(pipeline, int) else pipeline.id

    def _step_body(self, name: str, needs: Sequence[str] = (), **keywords: Any) -> dict[str, Any]:
        try:
            return self.job_body(name, **keywords) | {"needs": as_list("needs", needs)}
        except TypeError as error:
            raise TypeError(f"Step {name}: {error}") from None

    def _earlier_ids(self, after: Earlier | Sequence[Earlier]) -> list[int]:
        """A pipeline stands for its last steps, which no other needs."""
        ids = []
        for each in [after] if isinstance(after, Earlier) else after:
            found = each if isinstance(each, Job) else self.job_or_pipeline(_id_or_name(each))
            if isinstance(found, Job):
                ids.append(found.id)
            else:
                needed = {name for step in found.steps for name in step.needs}
                ids += [step.job_id for step in found.steps if step.name not in needed]
        return ids


def output_paths(jobs: Sequence[Job]) -> list[str]:
    return list(dict.fromkeys(path for job in jobs for path in job.outputs))


def with_stored_workdirs(
    steps: Sequence[Mapping[str, Any]], store: Callable[[str, list[str]], StoredWorkdir]
) -> list[dict[str, Any]]:
    """Has each local folder stored once, without any step's outputs, so that no step finds those of an earlier run."""
    outputs = [path for step in steps for path in as_list("outputs", step.get("outputs", ()))]
    stored: dict[Path, StoredWorkdir] = {}
    copies = [dict(step) for step in steps]
    for step in copies:
        if isinstance(folder := step.get("workdir"), str | os.PathLike):
            if (key := Path(folder).resolve()) not in stored:
                stored[key] = store(os.fspath(folder), list(dict.fromkeys(outputs)))
            step["workdir"] = stored[key]
    return copies


def _id_or_name(earlier: Earlier) -> int | str:
    if isinstance(earlier, Pipeline):
        return earlier.id
    if isinstance(earlier, int | str):
        return earlier
    raise TypeError(f"after takes jobs and pipelines, or their ids or names, and not {earlier!r}.")
