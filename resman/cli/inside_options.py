"""The flags for working inside a job. What serves them is imported only when they are given."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import click

from resman.cli.console import Console
from resman.cli.following import Follow, follow
from resman.client import Client, Job

Command = Callable[..., None]

WANTS_TERMINAL = f"{__name__}.tty"


class PortPair(NamedTuple):
    port: int
    local_port: int  # 0 is any free one


def port_pairs(_context: click.Context, _parameter: click.Parameter, texts: Sequence[str]) -> list[PortPair]:
    pairs = []
    for text in texts:
        found = re.fullmatch("(?:([0-9]{0,5}):)?([0-9]{1,5})", text)
        pair = PortPair(int(found[2]), int(found[2] if found[1] is None else found[1] or 0)) if found else None
        if not pair or not pair.port or max(pair) >= 2**16:
            raise click.BadParameter(f"{text!r} is not PORT or LOCAL:PORT, with ports from 1 to 65535.")
        pairs.append(pair)
    return pairs


def container_options(command: Command) -> Command:
    op = click.option("--op", help="The op of a flow. It is needed only if several ops are running.")
    replica = click.option(
        "--replica",
        type=click.IntRange(0),
        metavar="N",
        help="The replica's index. By default, the first that is running.",
    )
    return op(replica(command))


def inside_options(command: Command) -> Command:
    """Those of `resman run`."""
    interactive = click.option(
        "-i",
        "--interactive",
        is_flag=True,
        callback=_interaction,
        help="Pass your input to the job's command, and end the job when you leave.",
    )
    terminal = click.option(
        "-t",
        "--tty",
        is_flag=True,
        is_eager=True,
        expose_value=False,
        callback=lambda context, _option, is_given: context.meta.update({WANTS_TERMINAL: is_given}),
        help="As -i, and give the command a terminal if your input is one.",
    )
    ports = click.option(
        "-p",
        "--port",
        "ports",
        multiple=True,
        metavar="[LOCAL:]PORT",
        callback=port_pairs,
        help="Forward a local port to the job while it runs, as `resman port-forward` does. May be repeated.",
    )
    return interactive(terminal(ports(command)))


def _interaction(context: click.Context, _option: click.Parameter, is_given: bool) -> str | None:
    """A terminal would echo piped input, and act on some of its bytes."""
    if context.meta.get(WANTS_TERMINAL):
        return "terminal" if os.isatty(0) else "pipe"
    return "pipe" if is_given else None


@contextmanager
def working_inside(keywords: dict[str, Any], ports: Sequence[PortPair], *, detach: bool) -> Iterator[Follow]:
    """Takes the local ports before anything is submitted, and yields what stays with the job."""
    if detach and (ports or keywords.get("interactive")):
        raise click.UsageError("With --detach, use `resman exec` and `resman port-forward` in place of -i, -t and -p.")
    with ExitStack() as stack:
        if ports:
            from resman.cli.port_forward import announce, listening

            forwards = stack.enter_context(listening(ports))

        def stay(client: Client, job: Job, console: Console) -> Job:
            if ports:
                for forward in forwards:
                    forward.aim_at(client, job.id)
                    announce(forward, job.id, console)
            return stay_with(client, job, console)

        yield stay


def check_can_attend(job: Job, *, detach: bool) -> None:
    """Before it is run again."""
    if job.interactive and detach:
        raise click.UsageError(f"Job {job.id} is interactive, so it cannot run with --detach.")
    if job.interactive == "terminal" and not os.isatty(0):  # it would never learn that its input has ended
        raise click.UsageError(f"Job {job.id} needs a terminal, and your input is not one.")


def stay_with(client: Client, job: Job, console: Console) -> Job:
    """Returns the ended job."""
    if not job.interactive:
        return follow(client, job, console)
    from resman.cli.interactive import attend

    return attend(client, job, console)
