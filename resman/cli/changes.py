"""The commands that change a live job, or run an ended one again with changes."""

from functools import partial
from typing import Any

import click

from resman.cli import parameters
from resman.cli.connection import connect
from resman.cli.errors import in_one_line
from resman.cli.exit_codes import RESMAN_FAILED
from resman.cli.job_options import detach_option, given, resource_options, together
from resman.cli.output import json_option, print_json
from resman.cli.parameters import id_or_name, job_argument
from resman.cli.submitting import refusal, submit_and_follow
from resman.client import InvalidError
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
def update(job: int | str, timeout_seconds: dict[str, int], as_json: bool, **flags: Any) -> None:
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
    "--failed", "failed_only", is_flag=True, help="Run only the replicas that did not succeed, in the same workspace."
)
@change_options
@click.option("--hold", is_flag=True, default=None, help="Keep the new job waiting until `resman release`.")
@detach_option
def rerun(job: int | str, failed_only: bool, timeout_seconds: dict[str, int], detach: bool, **flags: Any) -> None:
    """Run an ended job again, as a new job, with changes.

    It has the original's files and options, but for those that you give. It is followed, and ends, as in `resman run`.
    Of several jobs with one name, the newest is meant.
    """
    with in_one_line(RESMAN_FAILED):
        client = connect()
        again = partial(client.rerun, job, failed_only=failed_only, **given(flags), **timeout_seconds)
        code = submit_and_follow(client, again, detach=detach)
    raise click.exceptions.Exit(code)
