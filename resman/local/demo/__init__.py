"""`resman demo`: a throwaway installation, and one job run through its API."""

import contextlib
import os
import shlex
import sysconfig
import tempfile
from pathlib import Path

import click

from resman.local import signals
from resman.local.demo import runtime
from resman.local.demo.tour import Tour, heading
from resman.local.errors import LocalError
from resman.local.installation import Installation
from resman.local.listeners import Addresses

# The demo must never write to a real installation that the shell happens to name.
IGNORED_SETTINGS = ("RESMAN_DATABASE_URL", "RESMAN_REDIS_URL", "RESMAN_SECRET_KEY", "RESMAN_PROCESS_DIR")


def run(stay: bool) -> None:
    heading("Choosing where the job will run")
    chosen = runtime.choose()
    click.echo(f"  {chosen.explanation}")
    for name in IGNORED_SETTINGS:
        os.environ.pop(name, None)
    os.environ.update(chosen.settings)

    heading("Starting PostgreSQL, Redis, the web process and a worker")
    with (
        contextlib.ExitStack() as afterwards,
        tempfile.TemporaryDirectory(prefix="resman-demo-") as folder,
        Installation(Path(folder), Addresses()) as installation,
        contextlib.closing(Tour(installation.url, installation.variables["RESMAN_TOKEN"])) as tour,
    ):
        click.echo(f"  Ready at {installation.url}")
        afterwards.callback(runtime.remove_remains, chosen, _installation_key())
        try:
            tour.run(chosen)
            _show_next_steps(installation, chosen.image)
            if stay:
                click.echo("\nPress Ctrl-C to stop the demo and delete its data.")
                with contextlib.suppress(KeyboardInterrupt):
                    installation.supervise()
        finally:
            is_clean = _clean(tour)
    if not is_clean:
        raise LocalError("The demo has stopped, but may have left containers whose names start with resman-.")
    click.echo("\nThe demo has stopped and removed all that it made. `resman up` runs a resman that keeps its data.")


def _installation_key() -> str:
    from jobs import installation  # only once Django is set up
    from resman.local import database

    try:
        return installation.key()
    finally:
        database.disconnect()


def _clean(tour: Tour) -> bool:
    """Raises nothing, since that would hide the error that ended the tour."""
    try:
        with signals.uninterrupted():
            tour.clean_jobs()
    except LocalError as error:
        click.echo(f"Could not clean the demo's jobs: {error}", err=True)
        return False
    return True


def _show_next_steps(installation: Installation, image: str) -> None:
    variables = installation.variables
    heading("In a browser")
    click.echo(f"  Admin     {installation.url}/admin/")
    click.echo(f"  User      {variables['RESMAN_ADMIN_USER']}")
    click.echo(f"  Password  {variables['RESMAN_ADMIN_PASSWORD']}")
    heading("In another terminal")
    click.echo(f'  export PATH={shlex.quote(sysconfig.get_path("scripts"))}:"$PATH"')
    export = f"  export RESMAN_URL={installation.url} RESMAN_TOKEN={variables['RESMAN_TOKEN']}"
    if not (is_found := installation.is_found_by_commands()):
        click.echo(f"{export}  # or your commands would go to another resman")
    click.echo(f"  resman run --image {shlex.quote(image)} -- echo hello")
    if is_found:
        heading("For curl and other programs")
        click.echo(export)
    click.echo("\ndocs/guides/tutorial.md goes on from here, with a folder of your own.")
