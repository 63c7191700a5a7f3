"""The client's calls that submit an ended job or pipeline again."""

from typing import Any, Unpack

from resman.client.changes import Changes, changes_body
from resman.client.jobs import JobLike
from resman.client.paths import LocalPath
from resman.client.pipelines import Pipeline, PipelineCalls, PipelineLike
from resman.client.records import Job
from resman.client.submissions import check_keywords
from resman.client.workdir import StoredWorkdir
from resman.client.workdir.calls import WorkdirCalls


class RerunCalls(PipelineCalls, WorkdirCalls):
    def rerun(
        self,
        job: JobLike,
        *,
        failed_only: bool = False,
        workdir: LocalPath | StoredWorkdir | None = None,
        idempotency_key: str | None = None,
        **changes: Unpack[Changes],
    ) -> Job:
        """Submits an ended job again, as a new one that differs by the changes. `workdir` replaces its folder."""
        check_keywords(self.rerun, Changes, changes)
        body = {"failed_only": failed_only, "hold": False, **changes_body(changes, lambda name: self.queue(name).id)}
        if workdir is not None:
            body |= self._new_workdir(job := self.job(job), workdir)
        return self.job(self._create(f"/jobs/{self._id(job)}/rerun", body, idempotency_key))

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

    def _new_workdir(self, original: Job | Pipeline, workdir: LocalPath | StoredWorkdir) -> dict[str, Any]:
        """The field of a rerun. As at first, the folder is sent without any step's outputs."""
        if not isinstance(workdir, StoredWorkdir):
            workdir = self.store_workdir(workdir, self.outputs_around(self.jobs_with(original)))
        return {"workdir": {"id": workdir.input_id, "git_commit": workdir.git_commit, "git_clean": workdir.git_clean}}
