from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import click

from resman.cli.connection import connect
from resman.cli.errors import CommandError
from resman.cli.output import print_json, print_table
from resman.cli.parameters import job_argument
from resman.cli.progress import copying, files_in_words, showing, size_in_words
from resman.client import (
    ApiError,
    Client,
    IncompleteCopyError,
    Job,
    NotFoundError,
    OutputFile,
    OutputTotals,
    Pipeline,
    Progress,
    ResmanError,
)
from resman.client.fetched import EXISTS, OwnFiles
from resman.client.outputs import MOST_NAMED, Outputs
from resman.printable import printable

NO_CONTENT = "is not a file, a folder or a link"  # the server's words for a socket or the like


@click.command()
@job_argument
@click.argument("path", default="")
@click.option(
    "--to",
    "folder",
    type=click.Path(file_okay=False),
    metavar="FOLDER",
    help="Fetch into this folder instead of the current one.",
)
@click.option("--force", is_flag=True, help="Replace local files that differ.")
@click.option("--list", "lists", is_flag=True, help="List the outputs instead of fetching them.")
@click.option("--json", "as_json", is_flag=True, help="List them as JSON.")
@click.option("--delete", "deletes", is_flag=True, help="Delete the stored outputs, with those of earlier attempts.")
@click.option("-r", "--replica", type=click.IntRange(min=0), metavar="N", help="Only what this replica stored.")
@click.option("--attempt", type=click.IntRange(min=1), metavar="N", help="Only what this attempt stored, from 1.")
def outputs(
    job: int | str,
    path: str,
    folder: str | None,
    force: bool,
    lists: bool,
    as_json: bool,
    deletes: bool,
    replica: int | None,
    attempt: int | None,
) -> None:
    """Fetch, list or delete the stored outputs of a job, or of a pipeline's steps.

    They arrive under the paths that they had in the workspace. PATH chooses one file or folder.

    A file that an earlier run or fetch brought is replaced, unless you have edited it. Any other local file that
    differs is kept and named, and so is an output that was not stored. The rest arrives, and the exit code is 1.
    """
    lists, path = lists or as_json, path.removeprefix("./").removesuffix("/")
    if sum(map(bool, (lists, deletes, force or folder is not None))) > 1:
        raise click.UsageError("Choose one: --list or --json, --delete, or fetching with --to and --force.")
    if deletes and path:
        raise click.UsageError("--delete takes no PATH. Choose what to delete with --replica and --attempt.")
    with connect() as client:
        found = client.job_or_pipeline(job, unique=deletes)
        jobs = _holders(client, found, path, deletes)
        stored = [_of(client, each, replica=replica, attempt=attempt) for each in jobs]
        files = (file for each in stored for file in each.files(path))
        if deletes:
            for each in stored:
                each.delete()
        elif as_json:
            print_json(list(files))
        elif lists:
            rows = (_row(file) for file in files if file.type != "folder")
            print_table(("PATH", "SIZE", "MODIFIED", "REPLICA", "ATTEMPT", "NOTE"), rows)
        else:
            _fetch(client, stored, jobs, folder or ".", path, force)
        if not (found.ended or deletes):
            click.echo(f"{type(found).__name__} {found.id} has not ended, so more outputs may follow.", err=True)


def bring_back(client: Client, job: Job, say: Callable[[str], object], others: Sequence[Job] = ()) -> bool:
    """Fetches an ended job's outputs into the current folder. Returns whether all that it has stored arrived.

    The `others` are the jobs of its pipeline that are fetched with it, in order.
    """
    if not job.outputs:
        return True
    if not _is_own_work(client, job):
        say(f"job {job.id} may be another user's work, so its outputs wait for `resman outputs {job.id} --to FOLDER`")
        return True
    progress, notes = Progress(), list[str]()
    try:
        with showing(progress, "Receiving", None), suppress(IncompleteCopyError):
            _of(client, job).update(progress=progress, say=notes.append, belongs=_belonging(client, job, others))
    except (ResmanError, OSError) as error:
        if job.succeeded or not isinstance(error, NotFoundError):  # one that never ran has none
            progress.skip(", ".join(job.outputs), str(error))
    if progress.files:
        paths = printable(", ".join(f"./{named}" for named in job.outputs))
        say(f"job {job.id} brought back {paths}: {files_in_words(progress.files, progress.size)}")
    notes += [f"Left out {skipped}" for skipped in progress.skipped[:MOST_NAMED]]
    if (more := len(progress.skipped) - MOST_NAMED) > 0:
        notes.append(f"Left out {more:,} more.")
    is_whole = all(NO_CONTENT in each.reason for each in progress.skipped)
    if job.succeeded and not is_whole:
        notes.append(f"`resman outputs {job.id} --to FOLDER` fetches them again.")
    for note in notes:
        say(printable(note))
    return is_whole


def _is_own_work(client: Client, job: Job) -> bool:
    """A rerun of another user's job must not write here unasked, since they chose the paths and their content."""
    if not (job.rerun_of or job.pipeline_id):
        return True
    try:
        username = client.me().username
        while job.owner == username and job.rerun_of:
            job = client.job(job.rerun_of)
    except ApiError:
        return False
    return job.owner == username


def totals_in_words(totals: OutputTotals) -> str:
    stored = files_in_words(totals.files, totals.size)
    counts = {"being stored": totals.storing, "not stored": totals.not_stored, "deleted": totals.deleted}
    others = [f"{count:,} {words}" for words, count in counts.items() if count]
    return ", ".join([stored] * bool(totals.stored or totals.files) + others) or "none stored"


def _of(client: Client, job: Job, **choice: Any) -> Outputs:
    """A step has those of all its replicas, however many reruns they took."""
    return client.outputs(job, continued=job.pipeline_id is not None, **choice)


def _holders(client: Client, named: Job | Pipeline, path: str, deletes: bool) -> list[Job]:
    """The jobs whose outputs are meant."""
    if isinstance(named, Job):
        if not named.outputs:
            raise CommandError(f"Job {named.id} names no outputs: submit it with --output PATH.")
        return [named]
    if deletes:
        return [job for job in client.jobs(f"pipeline_id eq {named.id}") if job.outputs]
    jobs = [job for job in client.jobs_of(named) if job.outputs and _has(_of(client, job), path)]
    if not jobs:
        raise CommandError(f"Pipeline {named.id} has no {f'{path!r} among its' if path else 'stored'} outputs.")
    return jobs


def _has(stored: Outputs, path: str) -> bool:
    try:
        return next(stored.files(path), None) is not None
    except NotFoundError:
        return False


def _belonging(client: Client, job: Job, together: Sequence[Job]) -> Callable[[int], bool]:
    """Which jobs' files may lie among this one's. Where later jobs write too, only the last can tell."""
    ids, tops = [each.id for each in together], {path.partition("/")[0] for path in job.outputs}
    later = together[ids.index(job.id) + 1 :] if ids else ()
    is_last = tops.isdisjoint(path.partition("/")[0] for each in later for path in each.outputs)
    ids += _continued_by(client, job)
    return lambda job_id: job_id in ids or not is_last


def _continued_by(client: Client, job: Job) -> Iterator[int]:
    """The jobs that have the other replicas' outputs, if this one ran only the failed replicas."""
    with suppress(ApiError):
        while job.rerun_of and client.outputs(job, continued=True).totals() != client.outputs(job).totals():
            yield job.rerun_of
            job = client.job(job.rerun_of)


def _fetch(client: Client, stored: Sequence[Outputs], jobs: Sequence[Job], folder: str, path: str, force: bool) -> None:
    progress, notes = Progress(), list[str]()
    try:
        with copying("Receiving", "Received") as progress:
            progress.total = None if path else sum(each.totals().size for each in stored)
            own_files: OwnFiles = "replace" if force else "keep"
            for each, job in zip(stored, jobs, strict=True):
                belongs = _belonging(client, job, jobs)
                with suppress(IncompleteCopyError):
                    each.update(folder, path, own_files=own_files, progress=progress, say=notes.append, belongs=belongs)
            progress.raise_if_incomplete()
    finally:
        for note in notes:
            click.echo(printable(note), err=True)
        if any(each.reason == EXISTS for each in progress.skipped):
            click.echo("--force replaces local files, and --to fetches into another folder.", err=True)


def _row(file: OutputFile) -> tuple[object, ...]:
    size = size_in_words(file.size) if file.type == "file" else None
    note = f"not stored: {file.problem}" if file.problem else file.target and f"link to {file.target}"
    return file.path, size, file.modified_at, file.replica, file.attempt, note
