"""The commands that wait for jobs, or change them."""

import time

import click

from resman.cli.connection import connect
from resman.cli.errors import in_one_line
from resman.cli.exit_codes import RESMAN_FAILED, STILL_LIVE, exit_code_of
from resman.cli.following import latest_within
from resman.cli.output import json_option, print_json, print_table
from resman.cli.parameters import SECONDS, jobs_argument
from resman.cli.pipelines import jobs_of


@click.command()
@jobs_argument
@click.option("--timeout", type=SECONDS, help=f"Give up after this long, with exit code {STILL_LIVE}.")
@json_option
def wait(jobs: tuple[int | str, ...], timeout: float | None, as_json: bool) -> None:
    """Wait for jobs to end. A pipeline stands for its steps.

    Exits as `resman run` would for the first of them that did not succeed.
    """
    deadline = time.monotonic() + (timeout or float("inf"))
    with in_one_line(RESMAN_FAILED):
        client = connect()
        found = [job for each in jobs for job in jobs_of(client, client.job_or_pipeline(each))]
        found = [latest_within(client, job, deadline - time.monotonic()) for job in found]
        if as_json:
            print_json(found)
        else:
            rows = [(job.id, job.name, job.outcome, job.pending_reason or job.failed_reason) for job in found]
            print_table(("ID", "NAME", "STATUS", "REASON"), rows)
        if unlucky := next((job for job in found if not job.succeeded), None):
            raise click.exceptions.Exit(exit_code_of(client, unlucky) if unlucky.ended else STILL_LIVE)


@click.command()
@jobs_argument
def release(jobs: tuple[int | str, ...]) -> None:
    """Let jobs that are on hold start."""
    client = connect()
    found = [client.job_or_pipeline(each, unique=True) for each in jobs]  # all first: a wrong name changes nothing
    for named in found:
        for job in jobs_of(client, named):
            client.release(job)
        click.echo(named.id)
