import sys

import click

from resman.cli import startup


@click.command(cls=startup.ServerCommand)
def demo() -> None:
    """Start a throwaway resman and run a job.

    The job runs on Docker if an engine and the image RESMAN_DEMO_IMAGE (busybox by default) are available, and as a
    plain process otherwise. At a terminal, resman then keeps running until you press Ctrl-C.
    """
    startup.prepare_to_supervise()
    from resman.local.demo import run

    run(stay=sys.stdout.isatty() and sys.stdin is not None and sys.stdin.isatty())
