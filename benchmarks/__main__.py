from importlib import import_module

import click

from benchmarks.measuring import UnavailableError, set_scale

NAMES = (
    "docker",
    "latency",
    "kubernetes",
    "scheduling",
    "engine",
    "idle",
    "history",
    "streams",
    "memory",
    "fleet",
    "rollouts",
)


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(NAMES))
@click.option("--rounds", default=3, show_default=True, type=click.IntRange(1))
@click.option(
    "--scale", default=1.0, type=click.FloatRange(0, min_open=True), help="Multiplies the sizes, for a trial."
)
def main(names: tuple[str, ...], rounds: int, scale: float) -> None:
    """Run the named benchmarks, or all. Exits with 1 if a target is missed or nothing could run."""
    set_scale(scale)
    results = []
    for name in names or NAMES:
        try:
            for result in import_module(f"benchmarks.{name}").run(rounds):
                click.echo(result)
                results.append(result)
        except UnavailableError as error:
            click.echo(f"{name}: skipped, as {error}")
    if not results or not all(result.met for result in results):
        raise SystemExit(1)


main()
