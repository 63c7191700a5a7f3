"""What the commands' arguments mean, and how the shell completes them."""

import os
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any

import click

from resman.cli.connection import connect
from resman.client import Client, ResmanError, quantities
from resman.client.filters import id_or_name
from resman.metric_values import read_value

COMPLETION_SECONDS = 2


class Quantity(click.ParamType):
    def __init__(self, name: str, kind: quantities.Quantity) -> None:
        self.name, self._kind = name, kind

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        try:
            return self._kind.parse(value)
        except ValueError as error:
            self.fail(f"{error}.", param, ctx)


CPU = Quantity("cpu", quantities.CPU)
MEMORY = Quantity("size", quantities.MEMORY)
SECONDS = Quantity("duration", quantities.SECONDS)
SECONDS_OR_ZERO = Quantity("duration", quantities.SECONDS_OR_ZERO)


class Moment(click.ParamType):
    """A time, which is local unless it has a zone, or a duration before now."""

    name = "time"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> datetime:
        with suppress(click.BadParameter, OverflowError):
            if value[-1:].isalpha():  # a bare number might be meant as a Unix time
                return datetime.now(UTC) - timedelta(seconds=SECONDS.convert(value, param, ctx))
        with suppress(ValueError, OverflowError):
            return datetime.fromisoformat(value).astimezone(UTC)
        raise click.BadParameter(f"{value!r} is neither a time, such as 2030-01-31T14:00, nor a duration, such as 10m.")


def assignments(ctx: click.Context, param: click.Parameter, values: Iterable[str]) -> dict[str, str]:
    parts = [value.partition("=") for value in values]
    if not all(key and sign for key, sign, _ in parts):
        raise click.BadParameter(f"write it as {param.metavar}.")
    return {key: value for key, _, value in parts}


def requirements(ctx: click.Context, param: click.Parameter, values: Iterable[str]) -> dict[str, Any]:
    return {key: read_value(typed) for key, typed in assignments(ctx, param, values).items()}


def variables(ctx: click.Context, param: click.Parameter, values: Iterable[str]) -> dict[str, str]:
    """A bare name takes its value from here, which keeps it off the command line."""
    try:
        return assignments(ctx, param, [each if "=" in each else f"{each}={os.environ[each]}" for each in values])
    except KeyError as missing:
        raise click.BadParameter(f"{missing} is not set here, and has no =VALUE.") from None


def _completing(
    route: str, spell: Callable[[dict[str, Any]], list[str]], field: str = "name"
) -> Callable[..., list[str]]:
    def complete(ctx: click.Context, param: click.Parameter, typed: str) -> list[str]:
        try:
            with connect(retry_seconds=0) as client:
                names = {name for record in _newest(client, route, field, typed) for name in spell(record)}
        except (ResmanError, OSError):
            return []
        # Shells put a completion on the command line as it is.
        return sorted(name for name in names if name.startswith(typed) and re.fullmatch(r"[\w.:/@+-]+", name))

    return complete


def _newest(client: Client, route: str, field: str, typed: str) -> list[dict[str, Any]]:
    stem = re.split(r"[^\w.-]", typed)[0]
    query = {"limit": 100, "order_by": "id desc", "filter_exp": f"startswith({field}, '{stem}')" if stem else None}
    return client.request("GET", route, params=query, timeout=COMPLETION_SECONDS)


complete_queue = _completing("/queues", lambda queue: [queue["name"]])
complete_job = _completing("/jobs", lambda job: [job["name"]])
complete_application = _completing("/applications", lambda app: [app["name"], f"{app['name']}:{app['version']}"])
complete_user = _completing("/users", lambda user: [user["username"]], "username")
complete_group = _completing("/groups", lambda group: [group["name"]])
complete_secret = _completing("/secrets", lambda secret: [secret["name"]])
complete_store = _completing("/stores", lambda store: [store["name"]])


def one_queue_option(meaning: str, *, required: bool = False) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """For a command that submits nothing, and so has no default queue."""
    return click.option(
        "-q",
        "--queue",
        type=id_or_name,
        metavar="QUEUE",
        required=required,
        shell_complete=complete_queue,
        help=meaning,
    )


queue_argument = click.argument("queue", type=id_or_name, shell_complete=complete_queue)
job_argument = click.argument("job", type=id_or_name, shell_complete=complete_job)
jobs_argument = click.argument(
    "jobs", metavar="JOB...", nargs=-1, required=True, type=id_or_name, shell_complete=complete_job
)
