import click

from resman.cli import startup


@click.command(
    cls=startup.ServerCommand, context_settings={"ignore_unknown_options": True, "allow_interspersed_args": False}
)
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def manage(arguments: tuple[str, ...]) -> None:
    """Run a Django command, as manage.py does.

    `resman manage help` lists them.
    """
    from django.core.management import execute_from_command_line

    startup.set_up_django()
    execute_from_command_line(["resman manage", *arguments])
