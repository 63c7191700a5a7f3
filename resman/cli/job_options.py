"""The flags that several of the commands that submit jobs share.

A flag's parameter is named after the keyword of `Client.submit` that it sets, and is None or empty unless it is given.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any

import click

from resman.cli import parameters
from resman.cli.parameters import assignments, id_or_name

COUNT = click.IntRange(min=1)

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


def given(flags: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in flags.items() if value not in (None, {}, [], ())}


def whole_seconds(_context: click.Context, _parameter: click.Parameter, seconds: float | None) -> int | None:
    return None if seconds is None else math.ceil(seconds)


def _words(_context: click.Context, _parameter: click.Parameter, values: tuple[str, ...]) -> list[str]:
    return [word.strip() for value in values for word in value.split(",")]


def together(*options: Decorator) -> Decorator:
    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


queue_option = click.option(
    "-q",
    "--queue",
    #: The queue that `resman run`, `resman flow run` and `resman reserve` use if they are given no `--queue`.
    envvar="RESMAN_QUEUE",
    show_envvar=True,
    type=id_or_name,
    metavar="QUEUE",
    shell_complete=parameters.complete_queue,
    help="The queue to submit to. By default it is the one named `default`, or your only one.",
)
resource_options = together(
    click.option("--cpu", type=parameters.CPU, help="The CPUs for each replica, such as 2, 0.5 or 500m."),
    click.option(
        "--memory", "memory_gb", type=parameters.MEMORY, help="The memory for each replica, such as 512Mi or 2Gi."
    ),
    click.option("--gpu", "gpus", type=click.IntRange(min=0), metavar="N", help="The GPUs for each replica."),
)
detach_option = click.option("-d", "--detach", is_flag=True, help="Print the job's id, and exit without waiting.")
# Those that a flow has too.
job_options = together(
    click.option(
        "-e",
        "--env",
        multiple=True,
        metavar="NAME[=VALUE]",
        callback=parameters.variables,
        help="Set an environment variable. A name alone takes its value from your environment. May be repeated.",
    ),
    click.option(
        "--secret",
        "secret_env",
        multiple=True,
        metavar="VARIABLE=SECRET",
        callback=assignments,
        help="Set an environment variable to the value of a secret. May be repeated.",
    ),
    click.option(
        "-l",
        "--label",
        "labels",
        multiple=True,
        metavar="KEY=VALUE",
        callback=assignments,
        help="Give the job a label. May be repeated.",
    ),
    click.option(
        "--require",
        "requirements",
        multiple=True,
        metavar="METRIC=VALUE",
        callback=parameters.requirements,
        help="What the host must have, such as vram_gb=80. May be repeated.",
    ),
    click.option("--reservation", "reservation_id", type=COUNT, metavar="ID", help="Run on this reservation's hosts."),
    click.option("--priority", type=int, metavar="N", help="Jobs with a higher priority start first."),
    click.option("--workspace", is_flag=True, default=None, help="Give the job a folder for `resman cp`."),
    click.option("--hold", is_flag=True, default=None, help="Keep the job waiting until `resman release`."),
    click.option(
        "--rm", "auto_clean", is_flag=True, default=None, help="Remove the job's containers and workspace when it ends."
    ),
    click.option(
        "--grace",
        "stop_grace_seconds",
        type=parameters.SECONDS_OR_ZERO,
        callback=whole_seconds,
        help="How long a job that is stopped has between SIGTERM and SIGKILL, such as 30s or 2m.",
    ),
    click.option(
        "--notify",
        multiple=True,
        metavar="WHEN,...",
        callback=_words,
        help="Tell your channels (see `resman notify`) at `end`, `fail`, or before the timeout, as in `timeout-15m`.",
    ),
    detach_option,
)
