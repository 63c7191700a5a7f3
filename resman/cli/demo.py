import sys

import click

from resman.cli import startup


@click.command()
def demo() -> None:
    """Start a throwaway resman and run a job.

    Uses Docker where an engine and the image RESMAN_DEMO_IMAGE (busybox) can be had, else plain processes. At a
    terminal it then stays up until Ctrl-C.
    """
    startup.prepare_to_supervise()
    from resman.local.demo import run

    run(stay=sys.stdout.isatty() and sys.stdin is not None and sys.stdin.isatty())
