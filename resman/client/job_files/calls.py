"""The client's calls that take a job file."""

import warnings
from typing import TYPE_CHECKING, Any, Unpack

from resman.client.paths import LocalPath
from resman.client.pipelines import Pipeline
from resman.client.records import Job
from resman.client.submissions import JobKeywords
from resman.client.submitting import SubmitCalls

if TYPE_CHECKING:
    from resman.client.job_files.reading import JobFile


class JobFileCalls(SubmitCalls):
    """The keywords are those of `submit`, and they override the file."""

    def submit_file(
        self,
        path: LocalPath,
        *,
        name: str | None = None,
        idempotency_key: str | None = None,
        **overrides: Unpack[JobKeywords],
    ) -> Job | Pipeline:
        """A file with `steps` makes a pipeline. Raises `JobFileError` if the file has faults."""
        file = _read(path, name, overrides)
        if file.is_pipeline:
            return self.submit_pipeline(file.name, file.jobs, idempotency_key=idempotency_key)
        return self.submit(**file.jobs[0], idempotency_key=idempotency_key)

    def file_body(
        self, path: LocalPath, *, name: str | None = None, **overrides: Unpack[JobKeywords]
    ) -> dict[str, Any]:
        """What `submit_file` would send, which has `steps` if it is a pipeline's. It stores the inputs."""
        file = _read(path, name, overrides)
        return self.pipeline_body(file.name, file.jobs) if file.is_pipeline else self.job_body(**file.jobs[0])


def _read(path: LocalPath, name: str | None, overrides: JobKeywords) -> "JobFile":
    from resman.client.job_files.reading import JobFile  # PyYAML would slow the start of every command

    file = JobFile(path, name=name, **overrides)
    for warning in file.warnings:
        warnings.warn(warning.removeprefix("Warning: "), stacklevel=3)
    return file
