"""The job or the pipeline that flags and a job file describe, on its way to the server."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache, partial
from typing import TYPE_CHECKING, Any

import click

from resman.cli import inputs, workdir
from resman.cli.exit_codes import RESMAN_FAILED
from resman.cli.output import note
from resman.cli.submitting import refusal, with_advice
from resman.client import Client, InvalidError, Job, JobFileError, NotFoundError, Pipeline, Problem, StoredWorkdir
from resman.client.submissions import default_name

if TYPE_CHECKING:
    from resman.client.job_files.reading import JobFile

Sources = Sequence[tuple[str, str | None]]

UNSENT_INPUT = "0" * 32  # a dry run takes this id for any files
FILE = click.Path(exists=True, dir_okay=False, allow_dash=True)


class Submission:
    """`flags` are keywords of `Client.submit`, which override the file. `queue` is for the jobs that name none."""

    def __init__(self, path: str | None, flags: Mapping[str, Any], queue: int | str | None = None) -> None:
        self._file = None if path is None else _read(path, flags)
        self.is_pipeline = bool(self._file and self._file.is_pipeline)
        self._jobs = [{"queue": queue, **job} for job in (self._file.jobs if self._file else [flags])]

    def prepare(self, client: Client) -> None:
        """Looks up names, so that a wrong one is refused first, and then sends local files, showing the progress."""
        self._look_up(client)
        self._store_files(client, partial(workdir.send, client), partial(inputs.send, client))

    def prepare_without_files(self, client: Client) -> None:
        """As `prepare`, but local files are only read."""
        self._look_up(client)
        self._store_files(client, _unsent_workdir, _unsent_inputs)

    def body(self, client: Client) -> dict[str, Any]:
        if self._file and self.is_pipeline:
            return client.pipeline_body(self._file.name, self._jobs)
        return client.job_body(**self._jobs[0])

    def submit(self, client: Client) -> Job | Pipeline:
        with self.tracing():
            if self._file and self.is_pipeline:
                return client.submit_pipeline(self._file.name, self._jobs)
            return client.submit(**self._jobs[0])

    @contextmanager
    def tracing(self, within: tuple[str, ...] = (), exit_code: int = RESMAN_FAILED) -> Iterator[None]:
        """Names the line or the flag of each value that the server refuses. The body is `within` the request's."""
        try:
            yield
        except InvalidError as error:
            traced, others = [], []
            for problem in error.problems:
                is_ours = problem.location[1 : 1 + len(within)] == within
                inner = Problem(("body", *problem.location[1 + len(within) :]), problem.message)
                if self._file and is_ours and (fault := self._file.trace(inner)):
                    traced.append(with_advice(fault))
                else:
                    others.append(problem)
            if not traced:
                raise refusal(error, exit_code) from error
            rest = [refusal(InvalidError("", problems=tuple(others))).message] if others else []
            raise JobFileError([*dict.fromkeys(traced), *rest]) from error

    def _look_up(self, client: Client) -> None:
        queue_id = cache(lambda queue: (client.default_queue() if queue is None else client.queue(queue)).id)
        for index, job in enumerate(self._jobs):
            with self._naming_the_line(index, "queue_id"):
                job["queue"] = queue_id(job["queue"])
            if "after" in job:
                with self._naming_the_line(index, "after"):
                    job["after"] = [client.job_or_pipeline(each) for each in job["after"]]
            if "application" in job:
                with self._naming_the_line(index, "application_id"):
                    application = client.application(job["application"])
                job["application"] = application.id
                job.setdefault("name", application.name)
            else:
                job.setdefault("name", default_name(job["image"]))

    def _store_files(
        self,
        client: Client,
        store_workdir: Callable[[str, list[str]], StoredWorkdir],
        store_inputs: Callable[[Sources], list[dict[str, str]]],
    ) -> None:
        self._jobs = client.with_stored_workdirs(self._jobs, store_workdir)
        store_once = cache(store_inputs)  # steps often have the same
        for index, job in enumerate(self._jobs):
            if "inputs" in job:
                with self._naming_the_line(index, "inputs"):
                    job["inputs"] = store_once(tuple(job["inputs"]))

    @contextmanager
    def _naming_the_line(self, index: int, field: str) -> Iterator[None]:
        try:
            yield
        except (NotFoundError, InvalidError) as error:
            step = ("steps", index) if self.is_pipeline else ()
            if self._file and (fault := self._file.trace(Problem(("body", *step, field), str(error)))):
                raise JobFileError([fault]) from error
            raise


def _unsent_workdir(folder: str, outputs: list[str]) -> StoredWorkdir:
    local = workdir.read(folder, outputs)
    return StoredWorkdir(UNSENT_INPUT, local.git_commit, local.git_clean)


def _unsent_inputs(named: Sources) -> list[dict[str, str]]:
    return [{"id": UNSENT_INPUT, "path": each.path} for each in inputs.read(named)]


def _read(path: str, flags: Mapping[str, Any]) -> "JobFile":
    from resman.client import yaml_files  # PyYAML would slow the start of every run
    from resman.client.job_files.reading import JobFile

    file = (
        JobFile(None, sys.stdin.buffer.read(yaml_files.MAX_BYTES + 1), **flags)
        if path == "-"
        else JobFile(path, **flags)
    )
    for warning in file.warnings:
        note(warning)
    return file
