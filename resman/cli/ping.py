import click

from resman import heartbeat


@click.command()
def ping() -> None:
    """Exit 0 if a worker of this user is alive on this machine. For health checks."""
    if not heartbeat.is_fresh():
        raise click.ClickException(f"No worker here has shown life in the last {heartbeat.FRESH_SECONDS} s.")
