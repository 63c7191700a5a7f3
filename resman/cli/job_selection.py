"""The flags that select jobs, which mean the same to `resman jobs`, `cancel` and `clean`."""

from dataclasses import dataclass, fields

import click

from resman.cli.job_options import together
from resman.cli.parameters import assignments, one_queue_option
from resman.client import Client, NotFoundError
from resman.client.filters import all_of, equals, quoted
from resman.client.schedules import of_schedule

STATUSES = ("pending", "scheduled", "running", "succeeded", "failed")
# The API calls these jobs failed, and gives this reason.
_REASONS = {"cancelled": "cancelled", "timed-out": "timeout"}

selection_options = together(
    one_queue_option("Only this queue's jobs."),
    click.option(
        "-s",
        "--status",
        "statuses",
        type=click.Choice([*STATUSES, *_REASONS]),
        metavar="STATUS",
        multiple=True,
        help="Only jobs that are pending, scheduled, running, succeeded, failed, cancelled or timed-out. The last two"
        " count as failed too. May be repeated.",
    ),
    click.option("--owner", metavar="USER", help="Only this user's jobs."),
    click.option("--name", help="Only jobs with this name."),
    click.option(
        "-l",
        "--label",
        "labels",
        multiple=True,
        metavar="KEY=VALUE",
        callback=assignments,
        help="Only jobs with this label. May be repeated.",
    ),
    click.option("--schedule", metavar="NAME", help="Only the jobs of schedules with this name."),
    click.option("--filter", "where", metavar="ODATA", help='An OData filter, such as "priority gt 0".'),
)


@dataclass(frozen=True)
class Selection:
    """The values of `selection_options`."""

    queue: int | str | None
    statuses: tuple[str, ...]
    owner: str | None
    name: str | None
    labels: dict[str, str]
    schedule: str | None
    where: str | None

    @property
    def given(self) -> list[object]:
        return [value for each in fields(self) if (value := getattr(self, each.name)) not in (None, (), {})]

    def condition(self, client: Client) -> str | None:
        return all_of(
            self.where,
            None if self.queue is None else _on_queue(client, self.queue),
            " or ".join(map(_with_status, self.statuses)),
            self.owner and equals("owner", self.owner),
            self.name and equals("name", self.name),
            self.schedule and of_schedule(self.schedule),
            *(equals(f"labels[{quoted(key)}]", value) for key, value in self.labels.items()),
        )


def _with_status(status: str) -> str:
    if status in _REASONS:
        return f"({equals('status', 'failed')} and {equals('reason_code', _REASONS[status])})"
    return equals("status", status)


def _on_queue(client: Client, queue: int | str) -> str:
    try:
        return f"queue_id eq {client.queue(queue).id}"
    except NotFoundError:  # one's own jobs outlast the right to see their queue
        condition = f"queue_id eq {queue}" if isinstance(queue, int) else equals("queue/name", queue)
        if next(client.jobs(condition), None) is None:
            raise
        return condition
