import click
from click.shell_completion import BashComplete, FishComplete, ZshComplete

_SHELLS = {"bash": BashComplete, "zsh": ZshComplete, "fish": FishComplete}


@click.command()
@click.argument("shell", type=click.Choice(list(_SHELLS)))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print the script that completes commands and names.

    For example, put `eval "$(resman completion bash)"` in ~/.bashrc.
    """
    click.echo(_SHELLS[shell](context.find_root().command, {}, "resman", "_RESMAN_COMPLETE").source())
