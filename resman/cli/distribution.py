"""Which of the two distributions this is: `resman`, or `resman-client`, which has a part of its files."""

from importlib.util import find_spec

import click

FULL, CLIENT = "resman", "resman-client"


def name() -> str:
    return FULL if find_spec("resman.settings") else CLIENT


def check_server_is_installed(command: str) -> None:
    from importlib.metadata import distributions

    remedy = f"Run `pip uninstall {CLIENT} {FULL}`, and install {FULL} alone, which includes the client."
    if name() == CLIENT:
        raise click.ClickException(f"`{command}` needs the server's code, which {CLIENT} lacks. {remedy}")
    versions = {each.version for wanted in (FULL, CLIENT) for each in distributions(name=wanted)}
    if len(versions) > 1 and any(distributions(name=CLIENT)):
        raise click.ClickException(f"{FULL} and {CLIENT} differ in version, and have mixed their files. {remedy}")
