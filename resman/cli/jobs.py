"""`resman jobs`."""

from itertools import islice

import click

from resman.cli.connection import connect
from resman.cli.output import duration, json_option, print_json, print_table
from resman.cli.parameters import assignments, complete_queue, id_or_name
from resman.client import Client, Job, NotFoundError
from resman.client.filters import all_of, equals, quoted

STATUSES = ("pending", "scheduled", "running", "succeeded", "failed")
NATURAL = click.IntRange(min=0)


@click.command()
@click.option(
    "-q",
    "--queue",
    type=id_or_name,
    metavar="QUEUE",
    shell_complete=complete_queue,
    help="List only this queue's jobs.",
)
@click.option(
    "-s",
    "--status",
    "statuses",
    type=click.Choice(STATUSES),
    multiple=True,
    help="List only jobs with this status. May be repeated.",
)
@click.option("--owner", metavar="USER", help="List only this user's jobs.")
@click.option("--name", help="List only jobs with this name.")
@click.option(
    "-l",
    "--label",
    "labels",
    multiple=True,
    metavar="KEY=VALUE",
    callback=assignments,
    help="List only jobs with this label. May be repeated.",
)
@click.option("--filter", "where", metavar="ODATA", help='An OData filter, such as "priority gt 0".')
@click.option(
    "-n",
    "--limit",
    type=NATURAL,
    metavar="N",
    default=50,
    show_default=True,
    help="List at most N jobs, or all if N is 0.",
)
@json_option
def jobs(
    queue: int | str | None,
    statuses: tuple[str, ...],
    owner: str | None,
    name: str | None,
    labels: dict[str, str],
    where: str | None,
    limit: int,
    as_json: bool,
) -> None:
    """List jobs, newest first."""
    client = connect()
    conditions = all_of(
        where,
        None if queue is None else _on_queue(client, queue),
        " or ".join(equals("status", status) for status in statuses),
        owner and equals("owner", owner),
        name and equals("name", name),
        *(equals(f"labels[{quoted(key)}]", value) for key, value in labels.items()),
    )
    matches = client.jobs(conditions, newest_first=True)
    found = list(islice(matches, limit or None))
    if as_json:
        print_json(found)
    else:
        queues = {each.id: each.name for each in client.queues()}
        header = ("ID", "NAME", "QUEUE", "OWNER", "STATUS", "DONE", "AGE", "RAN", "REASON")
        print_table(header, (_row(job, queues.get(job.queue_id, job.queue_id)) for job in found))
    if next(matches, None):
        click.echo(f"These are the newest {limit}. --limit 0 lists all.", err=True)


def _on_queue(client: Client, queue: int | str) -> str:
    try:
        return f"queue_id eq {client.queue(queue).id}"
    except NotFoundError:  # one's own jobs outlast the right to see their queue
        condition = f"queue_id eq {queue}" if isinstance(queue, int) else equals("queue/name", queue)
        if next(client.jobs(condition), None) is None:
            raise
        return condition


def _row(job: Job, queue: object) -> tuple[object, ...]:
    done = f"{job.replicas.succeeded}/{job.replica_count}"
    times = duration(job.created_at), duration(job.started_at, job.finished_at)
    return job.id, job.name, queue, job.owner, job.status, done, *times, job.pending_reason or job.failed_reason
