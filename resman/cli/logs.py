"""`resman logs`."""

from typing import Unpack

import click

from resman.cli.connection import connect
from resman.cli.console import Console
from resman.cli.following import follow, prefix_of, relay_log
from resman.cli.parameters import Moment, job_argument
from resman.cli.pipeline_following import follow_pipeline
from resman.client import Client, Job, Pipeline
from resman.client.logs import LogChoice

NATURAL = click.IntRange(min=0)


@click.command()
@job_argument
@click.option("-f", "--follow", is_flag=True, help="Keep printing new output until the job ends.")
@click.option("-r", "--replica", type=NATURAL, metavar="N", help="Print only this replica, counted from 0.")
@click.option("--op", metavar="ID", help="Print only this op of a flow.")
@click.option(
    "--attempt",
    type=click.IntRange(min=1),
    metavar="N",
    help="Print this attempt, counted from 1, of the chosen replica or op, or else of the first one.",
)
@click.option("-n", "--tail", type=NATURAL, metavar="N", help="Begin N lines before the end.")
@click.option(
    "--since", type=Moment(), help="Print only the lines since a time, such as 2030-01-31T14:00, or of the last 10m."
)
@click.option("--stream", type=click.Choice(["stdout", "stderr"]), help="Print only this stream.")
@click.option("-t", "--timestamps", is_flag=True, help="Begin each line with the time at which it was printed, in UTC.")
def logs(job: int | str, timestamps: bool, **choice: Unpack[LogChoice]) -> None:
    """Print a job's output, or that of a pipeline's steps.

    It all goes to standard output. If bytes are missing from what you asked for, the command says so on standard
    error and exits with 1.
    """
    client, console = connect(), Console(timestamps=timestamps, splits_streams=False)
    found = client.job_or_pipeline(job)
    is_narrowed = any(choice.get(name) is not None for name in ("replica", "op", "attempt"))
    if isinstance(found, Pipeline):
        if is_narrowed:
            raise click.UsageError(f"{job} is a pipeline. Name the job of one of its steps, which `describe` shows.")
        _relay_pipeline(client, found, console, choice)
    elif is_narrowed:
        relay_log(client, found, console, b"", choice)
    elif choice["follow"]:
        follow(client, found, console, **choice)
    elif found.is_flow:
        for name in dict.fromkeys(attempt.step for attempt in client.attempts(found)):
            relay_log(client, found, console, prefix_of(found, name), choice | {"op": name})
    else:
        _relay_replicas(client, found, console, choice)
    if console.misses_output:
        raise click.exceptions.Exit(1)


def _relay_pipeline(client: Client, pipeline: Pipeline, console: Console, choice: LogChoice) -> None:
    if choice["follow"]:
        follow_pipeline(client, pipeline, console, **choice)
        return
    for step in pipeline.steps:
        _relay_replicas(client, client.job(step.job_id), console, choice, step.name)


def _relay_replicas(client: Client, job: Job, console: Console, choice: LogChoice, step: str = "") -> None:
    for each in sorted({attempt.replica for attempt in client.attempts(job)}):
        relay_log(client, job, console, prefix_of(job, each, step), choice | {"replica": each})
