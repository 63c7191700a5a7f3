"""`resman port-forward`."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

import click

from resman.cli.connection import connect
from resman.cli.console import Console
from resman.cli.errors import in_one_line
from resman.cli.exit_codes import RESMAN_FAILED
from resman.cli.following import latest_within
from resman.cli.inside_options import PortPair, container_options, port_pairs
from resman.cli.parameters import job_argument
from resman.client import Client, ConflictError, Job, ResmanError
from resman.client.channels import may_pass
from resman.client.forwarding import LOOPBACK, PortForward

RECHECK_SECONDS = 5


@click.command("port-forward")
@job_argument
@click.argument("ports", metavar="[LOCAL:]PORT...", nargs=-1, required=True, callback=port_pairs)
@container_options
def port_forward(job: int | str, ports: list[PortPair], op: str | None, replica: int | None) -> None:
    """Reach a job's ports from this machine.

    Each PORT is served on 127.0.0.1, at LOCAL or else at the same number. A LOCAL of 0 takes any free port. It waits
    for a job that is yet to start, and goes on until the job ends or you interrupt it.
    """
    console = Console()
    with in_one_line(RESMAN_FAILED), connect() as client, listening(ports) as forwards:
        found = client.job(job, unique=True, live=True)
        for forward in forwards:
            forward.aim_at(client, found.id, op=op, replica=replica)
        forwards[0].await_job(console.say)
        for forward in forwards:
            announce(forward, found.id, console)
        _stay(client, found, forwards[0], console)
    console.say(f"job {found.id} has ended")


@contextmanager
def listening(ports: Sequence[PortPair]) -> Iterator[list[PortForward]]:
    console, told = Console(), set()

    def tell(problem: str) -> None:
        if problem not in told:  # a browser tries again and again
            told.add(problem)
            console.say(problem)

    with ExitStack() as stack:
        yield [stack.enter_context(PortForward(port, local_port, tell)) for port, local_port in ports]


def announce(forward: PortForward, job_id: int, console: Console) -> None:
    console.say(f"forwarding {LOOPBACK}:{forward.local_port} to port {forward.port} of job {job_id}")


def _stay(client: Client, job: Job, forward: PortForward, console: Console) -> None:
    """Returns when the job has ended, and raises the refusal if it may no longer be entered."""
    while True:
        try:
            if latest_within(client, job, RECHECK_SECONDS).ended:
                return
            forward.await_job(console.say)
        except ConflictError:
            if latest_within(client, job, RECHECK_SECONDS).ended:
                return
            raise
        except ResmanError as error:
            if not may_pass(error):
                raise
