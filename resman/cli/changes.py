"""The commands that change a live job, or run an ended one again with changes."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import click

from resman.cli import parameters
from resman.cli.connection import connect
from resman.cli.errors import in_one_line
from resman.cli.exit_codes import RESMAN_FAILED
from resman.cli.inside_options import check_can_attend, working_inside
from resman.cli.job_options import detach_option, given, resource_options, together
from resman.cli.output import json_option, note, print_json
from resman.cli.parameters import id_or_name, job_argument
from resman.cli.submitting import refusal, submit_and_follow
from resman.cli.workdir import send
from resman.client import Client, InvalidError, Job, Pipeline, ResmanError
from resman.client.changes import parse_timeout
from resman.printable import printable

UPDATES = "kind eq 'updated'"


def _timeout(_context: click.Context, _parameter: click.Parameter, text: str | None) -> dict[str, int]:
    try:
        return {} if text is None else parse_timeout(text)
    except ValueError as error:
        raise click.BadParameter(f"{error}.") from None


change_options = together(
    click.option(
        "--timeout",
        "timeout_seconds",
        metavar="[+|-]DURATION",
        callback=_timeout,
        help="The time limit of each attempt, from its start, such as 8h. +4h adds to it, and -30m takes from it.",
    ),
    click.option("--priority", type=int, metavar="N", help="Jobs with a higher priority start first."),
    resource_options,
    click.option(
        "-q",
        "--queue",
        type=id_or_name,
        metavar="QUEUE",
        shell_complete=parameters.complete_queue,
        help="Another queue than the job's.",
    ),
)


@click.command()
@job_argument
@change_options
@click.option("--hold/--release", default=None, help="Keep its waiting replicas from starting, or let them start.")
@json_option
def update(job: int | str, timeout_seconds: dict[str, Any], as_json: bool, **flags: Any) -> None:
    """Change a live job's timeout, or how a waiting one will run.

    Priority, hold, resources and queue can be changed while it waits, under the rules of submission. Either all of the
    changes are made, or none.
    """
    if not (changes := given(flags) | timeout_seconds):
        raise click.UsageError("Give at least one thing to change, such as --timeout +4h.")
    with connect() as client:
        found = client.job(job, unique=True, live=True)
        earlier = len(list(client.events(found, UPDATES)))
        try:
            changed = client.update(found, **changes)
        except InvalidError as error:
            raise refusal(error, exit_code=1) from error
        if as_json:
            print_json(changed)
            return
        said = [printable(event.message) for event in client.events(found, UPDATES)][earlier:]
        click.echo("\n".join(said) or f"Job {found.id} already has that.")
        if changed.deadline:
            click.echo(f"Its deadline is {changed.deadline.astimezone():%Y-%m-%d %H:%M:%S}.")


@click.command()
@job_argument
@click.option(
    "--failed",
    "failed_only",
    is_flag=True,
    help="Run only the replicas that did not succeed, in the same workspace. A pipeline goes on from its failed "
    "steps, whether you name it or one of them. Jobs that were to run --after it go on too.",
)
@click.option(
    "--workdir",
    type=click.Path(exists=True, file_okay=False),
    metavar="FOLDER",
    help="Send this folder in place of the job's, as after you have edited your code. The rerun starts in a new copy.",
)
@change_options
@click.option("--hold", is_flag=True, default=None, help="Keep the new job waiting until `resman release`.")
@detach_option
def rerun(job: int | str, failed_only: bool, timeout_seconds: dict[str, int], detach: bool, **flags: Any) -> None:
    """Run an ended job or a pipeline again, with changes.

    It has the original's files and options, but for those that you give. It is followed, and ends, as in `resman run`.
    Of several jobs with one name, your newest is meant.
    """
    with in_one_line(RESMAN_FAILED), working_inside({}, (), detach=detach) as stay:
        client = connect()
        found, options = client.job_or_pipeline(job), {"failed_only": failed_only, **given(flags), **timeout_seconds}
        if isinstance(found, Job):
            check_can_attend(found, detach=detach)
        jobs = client.jobs_with(found)
        kept = [each.id for each in jobs if each.ended] if failed_only else []
        if "workdir" in options:
            options["workdir"] = send(client, options["workdir"], client.outputs_around(jobs))
        submit = partial(_again, client, found, jobs, options)
        code = submit_and_follow(client, submit, detach=detach, kept=kept, stay=stay)
    raise click.exceptions.Exit(code)


def _again(client: Client, original: Job | Pipeline, jobs: Sequence[Job], options: dict[str, Any]) -> Job | Pipeline:
    again: Job | Pipeline
    if isinstance(original, Pipeline):
        again = client.rerun_pipeline(original, **options)
    else:
        job = client.rerun(original, **options)
        if original.pipeline_id and not job.pipeline_id:
            note(f"This runs the step alone. With --failed, pipeline {original.pipeline_id} would go on.")
        again = client.pipeline(job.pipeline_id) if job.pipeline_id else job
    if words := _note_on_files(original, jobs, "workdir" in options):
        note(words)
    if options["failed_only"]:
        new_ids = {again.id} if isinstance(again, Job) else set(again.job_ids.values()) - {job.id for job in jobs}
        with suppress(ResmanError):  # it has been submitted, so it must be followed
            for job in _chained_to(client, new_ids):
                note(f"Job {job.rerun_of} ({job.name}) was to run later, and goes on as job {job.id}.")
    return again


def _note_on_files(original: Job | Pipeline, jobs: Sequence[Job], is_new: bool) -> str | None:
    if is_new:
        return "The rerun starts in a new copy of the folder, without what the earlier run wrote there."
    if any(job.workdir and job.inputs for job in jobs):
        kind = "pipeline" if isinstance(original, Pipeline) else "job"
        return f"This runs the files of {kind} {original.id} as they were sent. --workdir FOLDER sends your edits."
    return None


def _chained_to(client: Client, earlier: Iterable[int]) -> Iterator[Job]:
    """The single jobs that were submitted again to run after these."""
    job_ids = set(earlier)
    for job in client.jobs(f"id gt {min(job_ids)} and rerun_of ne null and pipeline_id eq null"):
        if not job_ids.isdisjoint(job.after):
            job_ids.add(job.id)
            yield job
