"""The commands that wait for jobs, or change them."""

from collections.abc import Iterator

import click

from resman.cli.connection import connect
from resman.cli.errors import in_one_line
from resman.cli.exit_codes import RESMAN_FAILED, STILL_LIVE, exit_code_of
from resman.cli.output import json_option, print_json, print_table
from resman.cli.parameters import SECONDS, jobs_argument
from resman.client import Client, WaitTimeoutError


@click.command()
@jobs_argument
@click.option("--timeout", type=SECONDS, help=f"Give up after this long, with exit code {STILL_LIVE}.")
@json_option
def wait(jobs: tuple[int | str, ...], timeout: float | None, as_json: bool) -> None:
    """Wait for jobs to end. A pipeline stands for its steps.

    Exits as `resman run` would for the first of them that did not succeed.
    """
    with in_one_line(RESMAN_FAILED):
        client = connect()
        try:
            found = client.wait(_job_ids(client, jobs), timeout)
        except WaitTimeoutError as error:
            found = error.jobs
        if as_json:
            print_json(found)
        else:
            rows = [(job.id, job.name, job.outcome, job.pending_reason or job.failed_reason) for job in found]
            print_table(("ID", "NAME", "STATUS", "REASON"), rows)
        if unlucky := next((job for job in found if not job.succeeded), None):
            raise click.exceptions.Exit(exit_code_of(client, unlucky) if unlucky.ended else STILL_LIVE)


def _job_ids(client: Client, named: tuple[int | str, ...]) -> Iterator[int]:
    """Those that are the ids of jobs are looked up together."""
    known = client.progress(each for each in named if isinstance(each, int))
    for each in named:
        if isinstance(each, int) and each in known:
            yield each
        else:
            yield from (job.id for job in client.jobs_of(client.job_or_pipeline(each)))


@click.command()
@jobs_argument
def release(jobs: tuple[int | str, ...]) -> None:
    """Let jobs that are on hold start."""
    client = connect()
    # All are found first, so that a wrong name changes nothing.
    found = [client.job_or_pipeline(each, unique=True, live=True) for each in jobs]
    for named in found:
        for job in client.jobs_of(named):
            client.release(job)
        click.echo(named.id)
