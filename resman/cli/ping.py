import click

from resman.cli import startup


@click.command(cls=startup.ServerCommand)
def ping() -> None:
    """Exit with 0 if this user runs a live worker on this machine. Use it as a health check."""
    from resman import heartbeat

    if not heartbeat.is_fresh():
        raise click.ClickException(f"No worker here has shown life in the last {heartbeat.FRESH_SECONDS} s.")
