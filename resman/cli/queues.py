"""The commands that show how full the queues are, and pause or delete them."""

from collections.abc import Callable
from typing import Any

import click

from resman.cli.asking import confirm, yes_option
from resman.cli.connection import connect
from resman.cli.listing import Listing
from resman.cli.output import json_option, number, print_json, print_table
from resman.cli.parameters import complete_queue, id_or_name, queue_argument
from resman.client import Client

_AMOUNTS = {"CPU": "cpu", "MEMORY (GiB)": "memory_gb", "GPU": "nvidia_gpu", "REPLICAS": "replicas"}
_HOURS = {"CPU-H THIS MONTH": "cpu_hours", "GPU-H THIS MONTH": "gpu_hours"}

queues_argument = click.argument(
    "named", metavar="QUEUE...", nargs=-1, required=True, type=id_or_name, shell_complete=complete_queue
)


@click.group(cls=Listing)
def queues() -> None:
    """List queues, or pause, drain or delete them."""


@queues.command("list")
@json_option
def list_queues(as_json: bool) -> None:
    """List queues, with their use against their limits."""
    client = connect()
    found = [(queue, client.queue_usage(queue.id)) for queue in client.queues()]
    if as_json:
        print_json([queue.model_dump(mode="json") | {"usage": usage} for queue, usage in found])
        return
    print_table(
        ("ID", "NAME", "PLUGIN", "STATE", "ACCESS", *_AMOUNTS, "WAITING JOBS"),
        [(q.id, q.name, q.plugin, q.state, q.access, *_standing(usage)) for q, usage in found],
    )


@queues.command("usage")
@queue_argument
@json_option
def usage_of_queue(queue: int | str, as_json: bool) -> None:
    """Show who is using a queue, against their limits and their budgets."""
    usage = connect().queue_usage(queue)
    if as_json:
        print_json(usage)
        return
    standings = {each["owner"]: each for each in usage["owners"]} | {"(everyone)": usage}
    rows = [
        (owner, *_standing(it), *(_share(it["this_month"], it["monthly_budget"], key) for key in _HOURS.values()))
        for owner, it in standings.items()
    ]
    print_table(("OWNER", *_AMOUNTS, "WAITING JOBS", *_HOURS), rows)


@queues.command()
@queues_argument
def pause(named: tuple[int | str, ...]) -> None:
    """Start no more of the queues' jobs. They still take new ones, and what runs carries on."""
    _switch(Client.pause_queue, named)


@queues.command()
@queues_argument
def drain(named: tuple[int | str, ...]) -> None:
    """Refuse new jobs, and run those that the queues have."""
    _switch(Client.drain_queue, named)


@queues.command()
@queues_argument
def resume(named: tuple[int | str, ...]) -> None:
    """End a pause or a drain."""
    _switch(Client.resume_queue, named)


@queues.command()
@queue_argument
@yes_option
def delete(queue: int | str, yes: bool) -> None:
    """Delete a queue that has no live jobs."""
    client = connect()
    found = client.queue(queue)
    if not yes:
        confirm(f"This deletes queue {found.name}, with its secrets, grants and runtime configs.")
    client.delete_queue(found.id)
    click.echo(found.name)


def _switch(action: Callable[[Client, int], None], named: tuple[int | str, ...]) -> None:
    client = connect()
    for queue in [client.queue(each) for each in named]:  # all first, so that a wrong name changes nothing
        action(client, queue.id)
        click.echo(queue.name)


def _standing(usage: dict[str, Any]) -> list[object]:
    return [*(_share(usage["used"], usage["limits"], key) for key in _AMOUNTS.values()), usage["waiting"]["jobs"]]


def _share(used: dict[str, Any], limits: dict[str, Any], key: str) -> str:
    return number(used[key] or 0) + ("" if limits[key] is None else f"/{number(limits[key])}")
