from importlib import import_module

import click

from benchmarks.measuring import UnavailableError, set_scale
from benchmarks.neighbour_loads import LOADS

NAMES = (
    "docker",
    "latency",
    "kubernetes",
    "scheduling",
    "engine",
    "dispatch",
    "idle",
    "history",
    "streams",
    "files",
    "folder",
    "memory",
    "logs",
    "fleet",
    "rollouts",
    "neighbours",
)


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(NAMES))
@click.option("--rounds", default=3, show_default=True, type=click.IntRange(1))
@click.option(
    "--scale", default=1.0, type=click.FloatRange(0, min_open=True), help="Multiplies the sizes, for a trial."
)
@click.option("--load", "loads", multiple=True, type=click.Choice(LOADS), help="Run only this load of `neighbours`.")
def main(names: tuple[str, ...], rounds: int, scale: float, loads: tuple[str, ...]) -> None:
    """Run the named benchmarks, or all. Exits with 1 if a target is missed or nothing could run."""
    set_scale(scale)
    results = []
    for name in names or (["neighbours"] if loads else NAMES):
        options = {"names": loads} if loads and name == "neighbours" else {}
        try:
            for result in import_module(f"benchmarks.{name}").run(rounds, **options):
                click.echo(result)
                results.append(result)
        except UnavailableError as error:
            click.echo(f"{name}: skipped, as {error}")
    if not results or not all(result.met for result in results):
        raise SystemExit(1)


main()
