"""The commands that give roles on queues, and take them away."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

import click

from resman.cli import parameters
from resman.cli.connection import connect
from resman.cli.job_options import given, together
from resman.cli.listing import Listing
from resman.cli.output import json_option, note, number, print_json, print_table
from resman.cli.parameters import complete_group, complete_user, one_queue_option, queue_argument
from resman.client import ForbiddenError, Grant
from resman.client.accounts import GrantLimits
from resman.client.quantities import Quantity

ROLES = ("viewer", "submitter", "operator")
HOURS = parameters.Quantity("hours", Quantity({"": 1}, "0, 100 or 7.5", may_be_zero=True))
_UNITS = {
    "cpu": "CPU",
    "memory_gb": "GiB",
    "nvidia_gpu": "GPU",
    "replicas": "replicas",
    "cpu_hours": "CPU-hours a month",
    "gpu_hours": "GPU-hours a month",
}

grantee_options = together(
    click.option("--user", metavar="NAME", shell_complete=complete_user, help="The user. Give either this or --group."),
    click.option(
        "--group", metavar="NAME", shell_complete=complete_group, help="The group. Give either this or --user."
    ),
)


def check_one_grantee(user: str | None, group: str | None) -> None:
    if (user is None) == (group is None):
        raise click.UsageError("Give --user or --group.")


@click.group(cls=Listing)
def grants() -> None:
    """List, give and take away roles on queues."""


@grants.command("list")
@one_queue_option("List only this queue's grants.")
@json_option
def list_grants(queue: int | str | None, as_json: bool) -> None:
    """List the grants of the queues that you operate."""
    client = connect()
    names = client.queue_names()
    found = [] if queue is None else list(client.grants(queue))
    for queue_id in names if queue is None else ():
        with suppress(ForbiddenError):
            found += client.grants(queue_id)
    if as_json:
        print_json([each.model_dump(mode="json") | {"queue": names.get(each.queue_id)} for each in found])
    else:
        _print(found, names)


@grants.command()
@queue_argument
@click.argument("role", type=click.Choice(ROLES))
@grantee_options
@click.option("--cpu", type=parameters.CPU, help="The most CPUs that each of them may use at once.")
@click.option("--memory", "memory_gb", type=parameters.MEMORY, help="The most memory, such as 64Gi.")
@click.option("--gpu", "nvidia_gpu", type=click.IntRange(min=0), metavar="N", help="The most GPUs.")
@click.option("--replicas", type=click.IntRange(min=1), metavar="N", help="The most live replicas.")
@click.option("--cpu-hours", type=HOURS, metavar="N", help="The CPU-hours that each of them may spend in a month.")
@click.option("--gpu-hours", type=HOURS, metavar="N", help="The GPU-hours that each of them may spend in a month.")
@click.option("--clear-limits", is_flag=True, help="Drop the grant's earlier limits, so that the queue's apply.")
@json_option
def add(
    queue: int | str, role: str, user: str | None, group: str | None, clear_limits: bool, as_json: bool, **flags: Any
) -> None:
    """Give a user or a group a role on a queue, in place of the one that they had.

    A queue's first grant restricts it to those who have a role. Limits take the place of the queue's own for each
    owner, and a grant keeps those that are not given.
    """
    check_one_grantee(user, group)
    client = connect()
    before = client.queue(queue)
    stored = next((each for each in client.grants(before.id) if (each.user, each.group) == (user, group)), None)
    figures = ({} if clear_limits or stored is None else _figures(stored)) | given(flags)
    grant = client.grant(before.id, role, user=user, group=group, **_limits(figures))
    if as_json:
        print_json(grant)
    else:
        _print([grant], {before.id: before.name})
    if client.queue(before.id).access != before.access:
        note(f"Queue {before.name} is now restricted: only administrators and those with a role may use it.")


@grants.command()
@queue_argument
@grantee_options
def remove(queue: int | str, user: str | None, group: str | None) -> None:
    """Take a user's or a group's role away. A restricted queue stays restricted."""
    check_one_grantee(user, group)
    connect().revoke(queue, user=user, group=group)


def _figures(grant: Grant) -> dict[str, Any]:
    """Its limits, by the names of the flags' parameters."""
    replicas = {"replicas": grant.maximum_worker_instances_per_owner}
    return given((grant.maximum_resources_per_owner or {}) | replicas | (grant.monthly_budget_per_owner or {}))


def _limits(figures: Mapping[str, Any]) -> GrantLimits:
    def among(*names: str) -> dict[str, Any] | None:
        return {name: figures[name] for name in names if name in figures} or None

    return {
        "maximum_resources_per_owner": among("cpu", "memory_gb", "nvidia_gpu"),
        "maximum_worker_instances_per_owner": figures.get("replicas"),
        "monthly_budget_per_owner": among("cpu_hours", "gpu_hours"),
    }


def _print(found: Iterable[Grant], queues: Mapping[int, str]) -> None:
    rows = [(queues.get(it.queue_id), it.user, it.group, it.role, _in_words(_figures(it))) for it in found]
    print_table(("QUEUE", "USER", "GROUP", "ROLE", "LIMITS FOR EACH OWNER"), rows)


def _in_words(figures: Mapping[str, Any]) -> str:
    return ", ".join(f"{number(figures[name])} {unit}" for name, unit in _UNITS.items() if name in figures)
