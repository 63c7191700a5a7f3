"""The commands that change a live job, or run an ended one again with changes."""

from functools import partial
from typing import Any

import click

from resman.cli import parameters
from resman.cli.connection import connect
from resman.cli.errors import in_one_line
from resman.cli.exit_codes import RESMAN_FAILED
from resman.cli.inside_options import working_inside
from resman.cli.job_options import detach_option, given, resource_options, together
from resman.cli.output import json_option, note, print_json
from resman.cli.parameters import id_or_name, job_argument
from resman.cli.submitting import refusal, submit_and_follow
from resman.client import Client, InvalidError, Job, Pipeline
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
        found = client.job(job, unique=True)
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
    "steps, whether you name it or one of them.",
)
@change_options
@click.option("--hold", is_flag=True, default=None, help="Keep the new job waiting until `resman release`.")
@detach_option
def rerun(job: int | str, failed_only: bool, timeout_seconds: dict[str, int], detach: bool, **flags: Any) -> None:
    """Run an ended job or a pipeline again, with changes.

    It has the original's files and options, but for those that you give. It is followed, and ends, as in `resman run`.
    Of several jobs with one name, the newest is meant.
    """
    with in_one_line(RESMAN_FAILED), working_inside({}, (), detach=detach) as stay:
        client = connect()
        found, options = client.job_or_pipeline(job), {"failed_only": failed_only, **given(flags), **timeout_seconds}
        if detach and isinstance(found, Job) and found.interactive:
            raise click.UsageError(f"Job {found.id} is interactive, so it cannot run with --detach.")
        kept = _kept_jobs(client, found) if failed_only else []
        code = submit_and_follow(client, partial(_again, client, found, options), detach=detach, kept=kept, stay=stay)
    raise click.exceptions.Exit(code)


def _again(client: Client, original: Job | Pipeline, options: dict[str, Any]) -> Job | Pipeline:
    if isinstance(original, Pipeline):
        return client.rerun_pipeline(original, **options)
    job = client.rerun(original, **options)
    if original.pipeline_id and not job.pipeline_id:
        note(f"This runs the step alone. With --failed, pipeline {original.pipeline_id} would go on.")
    return client.pipeline(job.pipeline_id) if job.pipeline_id else job


def _kept_jobs(client: Client, original: Job | Pipeline) -> list[int]:
    """Those of its pipeline that have ended."""
    if not (pipeline_id := original.id if isinstance(original, Pipeline) else original.pipeline_id):
        return []
    return [step.job_id for step in client.pipeline(pipeline_id).steps if step.finished_at]
