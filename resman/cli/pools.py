"""The commands that manage the runner pools of rollout stores."""

import shlex
from contextlib import suppress
from typing import Any

import click

from resman.cli import parameters
from resman.cli.connection import connect
from resman.cli.job_options import given, whole_seconds
from resman.cli.listing import Listing
from resman.cli.output import json_option, pairs, print_facts, print_json, print_table
from resman.cli.parameters import complete_application, complete_store, id_or_name, one_queue_option
from resman.client import Client, ForbiddenError, InvalidError, NotFoundError, Pool

NATURAL = click.IntRange(min=0)

store_argument = click.argument("store", shell_complete=complete_store)


@click.group(cls=Listing)
def pools() -> None:
    """List and manage the runner pools of rollout stores."""


@pools.command("list")
@json_option
def list_pools(as_json: bool) -> None:
    """List the pools of the stores that you manage."""
    client, found = connect(), dict[str, Pool]()
    for store in client.stores():
        with suppress(NotFoundError, ForbiddenError):
            found[store.name] = client.pool(store.name)
    if as_json:
        print_json([{"store": name} | pool.model_dump(mode="json") for name, pool in found.items()])
        return
    queues = client.queue_names()
    rows = [
        (name, it.owner, queues.get(it.queue_id), len(it.runners), it.minimum_runners, it.maximum_runners, it.error)
        for name, it in found.items()
    ]
    print_table(("STORE", "OWNER", "QUEUE", "RUNNERS", "MIN", "MAX", "ERROR"), rows)


@pools.command("set")
@store_argument
@one_queue_option("The queue that its runners are submitted to.")
@click.option(
    "--app",
    "application",
    type=id_or_name,
    metavar="NAME[:VERSION]",
    shell_complete=complete_application,
    help="The application whose command starts a runner.",
)
@click.option("--min", "minimum_runners", type=NATURAL, metavar="N", help="Keep N runners even with no backlog.")
@click.option("--max", "maximum_runners", type=NATURAL, metavar="N", help="Run at most N. 0 pauses the pool.")
@click.option("--rollouts-per-runner", type=click.IntRange(min=1), metavar="N", help="Aim for a runner for every N.")
@click.option(
    "--idle",
    "idle_seconds",
    type=parameters.SECONDS_OR_ZERO,
    callback=whole_seconds,
    help="Keep surplus runners for this long, such as 5m.",
)
@click.option(
    "-e",
    "--env",
    multiple=True,
    metavar="NAME[=VALUE]",
    callback=parameters.variables,
    help="Set an environment variable. May be repeated, and replaces all that the pool had.",
)
@json_option
@click.argument("arguments", metavar="[-- ARGUMENTS...]", nargs=-1)
def set_pool(store: str, arguments: tuple[str, ...], as_json: bool, **flags: Any) -> None:
    """Create a store's pool, or change what is given and keep the rest.

    A new pool needs --queue, --app and --max. The words after -- follow the application's command.
    """
    client = connect()
    try:
        pool = client.set_pool(store, **given(flags | {"arguments": list(arguments)}))
    except InvalidError as error:
        if any(each.message == "Field required" for each in error.problems):
            raise click.UsageError("A new pool needs --queue, --app and --max.") from error
        raise
    _show(client, store, pool, as_json)


@pools.command()
@store_argument
@json_option
def describe(store: str, as_json: bool) -> None:
    """Show a store's pool, its runners and its latest failure."""
    client = connect()
    _show(client, store, client.pool(store), as_json)


@pools.command()
@store_argument
def delete(store: str) -> None:
    """Delete a store's pool. Its runners finish the rollouts that they hold."""
    connect().delete_pool(store)
    click.echo(store)


def _show(client: Client, store: str, pool: Pool, as_json: bool) -> None:
    if as_json:
        print_json(pool)
        return
    application = next(client.applications(f"id eq {pool.application_id}"), None)
    print_facts(
        {
            "Store": store,
            "Owner": pool.owner,
            "Queue": client.queue_names().get(pool.queue_id, pool.queue_id),
            "Application": f"{application.name}:{application.version}" if application else pool.application_id,
            "Arguments": shlex.join(pool.arguments),
            "Environment": pairs(pool.env),
            "Runners": f"{len(pool.runners)}, of {pool.minimum_runners} to {pool.maximum_runners}",
            "Rollouts per runner": pool.rollouts_per_runner,
            "Idle time": f"{pool.idle_seconds} s",
            "Error": pool.error,
            "Paused until": pool.paused_until,
        }
    )
    if pool.runners:
        click.echo()
        rows = [
            (it.job_id, "retiring" if it.retiring else "pending" if it.pending else "live", it.rollouts)
            for it in pool.runners
        ]
        print_table(("JOB", "STATE", "ROLLOUTS"), rows)
