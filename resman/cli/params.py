"""The flags that make a sweep. Together they give the one keyword `params`."""

from collections.abc import Sequence

import click

from resman.cli.job_options import together
from resman.client.params import Grid, ParamsError, Rows, combine, parse_grid, read_params

_FILE = "resman.params_from"


def _note_file(context: click.Context, _option: click.Parameter, paths: Sequence[str]) -> None:
    if len(paths) > 1:
        raise click.BadParameter("give one file.")
    context.meta[_FILE] = paths[0] if paths else None


def _params(context: click.Context, _option: click.Parameter, assignments: Sequence[str]) -> Grid | Rows:
    try:
        grid, path = parse_grid(assignments), context.meta.get(_FILE)
        return grid if path is None or context.resilient_parsing else combine(read_params(path), grid)
    except ParamsError as error:
        raise click.UsageError(str(error)) from None


params_options = together(
    click.option(
        "--param",
        "params",
        multiple=True,
        metavar="NAME=VALUE,...",
        callback=_params,
        help="Run a sweep, with a replica for each combination of values. It gets its value as the variable NAME, and "
        "in place of {NAME} in ARGS. May be repeated.",
    ),
    click.option(
        "--params-from",
        type=click.Path(),
        multiple=True,
        metavar="FILE",
        is_eager=True,
        expose_value=False,
        callback=_note_file,
        help="Run a sweep, with a replica for each row of this CSV or JSON lines file.",
    ),
)
