import os
import re

import click

from resman.cli import startup


@click.command(cls=startup.ServerCommand)
@click.option("--name", help="The worker's name, which must be unique on this machine. By default it is worker-PID.")
def worker(name: str | None) -> None:
    """Admit, start and watch jobs."""
    if name is not None and not re.fullmatch(r"\w[\w.-]{0,63}", name, re.ASCII):
        raise click.BadParameter("use up to 64 letters, digits, dots, dashes and underscores.", param_hint="--name")
    startup.share_heaps()
    startup.set_up_django()
    from resman.celery import app

    # Workers know of each other through the database. Celery's heartbeat stays, as monitors such as Flower need it.
    quiet = ["--without-gossip", "--without-mingle"]
    app.start(["--quiet", "worker", f"--hostname={name or f'worker-{os.getpid()}'}@%h", *quiet])
