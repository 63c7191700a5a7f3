"""`resman jobs`."""

from collections.abc import Iterable
from itertools import islice
from typing import Any

import click

from resman.cli.connection import connect
from resman.cli.job_selection import Selection, selection_options
from resman.cli.output import duration, json_option, limit_option, print_json, print_table, some_of
from resman.client import Client, Job

HOSTS_IN_A_ROW = 2


@click.command()
@selection_options
@limit_option
@json_option
def jobs(limit: int, as_json: bool, **selectors: Any) -> None:
    """List jobs, newest first."""
    client = connect()
    matches = client.jobs(Selection(**selectors).condition(client), newest_first=True, with_hosts=True)
    found = list(islice(matches, limit or None))
    if as_json:
        print_json(found)
    else:
        print_jobs(client, found)
    if next(matches, None):
        click.echo(f"These are the newest {limit}. --limit 0 lists all.", err=True)


def print_jobs(client: Client, found: Iterable[Job], *, err: bool = False) -> None:
    queues = client.queue_names()
    header = ("ID", "NAME", "QUEUE", "OWNER", "STATUS", "DONE", "GPUS", "HOSTS", "AGE", "RAN", "REASON")
    print_table(header, (_row(job, queues.get(job.queue_id, job.queue_id)) for job in found), err=err)


def _row(job: Job, queue: object) -> tuple[object, ...]:
    done = f"{job.replicas.succeeded}/{sum(count for _, count in job.replicas)}"  # a rerun may have only some
    place = _gpus(job), some_of(getattr(job, "hosts", []), HOSTS_IN_A_ROW)
    times = duration(job.created_at), duration(job.started_at, job.finished_at)
    reason = job.pending_reason or job.failed_reason
    return job.id, job.name, queue, job.owner, job.outcome, done, *place, *times, reason


def _gpus(job: Job) -> int | None:
    """Those that it holds, or else the most that it asks for at once."""
    at_once = job.replicas.live or min(job.parallelism or job.replica_count, job.replica_count)
    return at_once * (job.resources.nvidia_gpu or 0) or None
