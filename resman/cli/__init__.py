"""The `resman` command. A command imports what it needs when it runs, so that the others start at once."""

from typing import Any

import click

from resman.cli.demo import demo
from resman.cli.manage import manage
from resman.cli.ping import ping
from resman.cli.up import up
from resman.cli.web import web
from resman.cli.worker import worker
from resman.local.errors import LocalError


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        """Shows a fault of the set-up as a message, without a traceback."""
        try:
            return super().invoke(ctx)
        except (click.ClickException, click.Abort, click.exceptions.Exit):
            raise
        except Exception as error:
            from django.core.exceptions import ImproperlyConfigured

            if isinstance(error, LocalError | ImproperlyConfigured):
                raise click.ClickException(str(error)) from error
            raise


@click.group(cls=_Commands, commands=[demo, manage, ping, up, web, worker], context_settings={"max_content_width": 100})
@click.version_option(package_name="resman")
def main() -> None:
    """Share a team's machines: queues with CPU, memory and GPU limits for container jobs."""
