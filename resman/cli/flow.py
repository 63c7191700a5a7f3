"""`resman flow validate` and `resman flow run`."""

from collections.abc import Iterable
from pathlib import PurePath
from typing import Any, BinaryIO

import click

from resman.cli import parameters
from resman.cli.connection import connect
from resman.cli.errors import in_one_line
from resman.cli.exit_codes import RESMAN_FAILED
from resman.cli.flow_file import FlowFile
from resman.cli.job_options import given, job_options, queue_option, whole_seconds
from resman.cli.startup import ServerCommand
from resman.cli.submitting import submit_and_follow
from resman.client import InvalidError, Job
from resman.client.submissions import NAME_LENGTH
from resman.printable import printable

_RESOURCES: dict[str, tuple[str, click.ParamType]] = {
    "cpu": ("cpu", parameters.CPU),
    "memory": ("memory_gb", parameters.MEMORY),
    "gpu": ("nvidia_gpu", click.IntRange(min=0)),
}


@click.group()
def flow() -> None:
    """Check and run jobs of several containers, defined in the Nosana format."""


@flow.command(cls=ServerCommand)
@click.argument("files", metavar="FILE...", type=click.File("rb"), nargs=-1, required=True)
def validate(files: tuple[BinaryIO, ...]) -> None:
    """Check definitions in JSON or YAML, without a server.

    Give - as FILE to read standard input. Rules that depend on a queue, such as its allowed images and its limits, are
    checked only when the flow is submitted.
    """
    verdicts = [_validate(FlowFile(file)) for file in files]
    if not all(verdicts):
        raise click.exceptions.Exit(1)


def _validate(file: FlowFile) -> bool:
    from jobs.flows.definition import parse
    from jobs.util import errors

    _report(file.warnings)
    if file.faults:
        _report(file.faults)
        return False
    try:
        parse(file.definition)
    except errors.InvalidError as error:
        _report(file.traced((each.path, each.message) for each in error.problems))
        return False
    click.echo(printable(f"{file.name} is valid"))
    return True


def _op_resources(ctx: click.Context, param: click.Parameter, values: Iterable[str]) -> dict[str, dict[str, float]]:
    chosen: dict[str, dict[str, float]] = {}
    for op, _, amounts in (value.rpartition(":") for value in values):
        for name, _, amount in (each.partition("=") for each in amounts.split(",")):
            if not op or name not in _RESOURCES:
                raise click.BadParameter("write it as OP:cpu=2,memory=4Gi,gpu=1, with any of the three.")
            key, kind = _RESOURCES[name]
            chosen.setdefault(op, {})[key] = kind.convert(amount, param, ctx)
    return chosen


@flow.command()
@click.argument("file", type=click.File("rb"))
@queue_option
@click.option("--name", help="The job's name. By default it is the name of the file.")
@click.option("--cpu", type=parameters.CPU, help="The CPUs for each op, such as 2, 0.5 or 500m.")
@click.option("--memory", "memory_gb", type=parameters.MEMORY, help="The memory for each op, such as 512Mi or 2Gi.")
@click.option("--gpu", "gpus", type=click.IntRange(min=0), metavar="N", help="The GPUs for each op with gpu: true.")
@click.option(
    "--op-resources",
    multiple=True,
    metavar="OP:AMOUNTS",
    callback=_op_resources,
    help="Give one op other resources, as in train:cpu=8,memory=32Gi,gpu=2. May be repeated.",
)
@click.option(
    "--timeout",
    "timeout_seconds",
    type=parameters.SECONDS,
    callback=whole_seconds,
    help="The time limit of the whole flow, such as 90s, 10m or 2h.",
)
@job_options
def run(file: BinaryIO, queue: int | str | None, name: str | None, detach: bool, **fields: Any) -> None:
    """Run the flow that FILE defines, show its ops' logs, and exit with its exit code.

    Give - as FILE to read standard input. Signals and exit codes are the same as for `resman run`.
    """
    source = FlowFile(file)
    fields = given(fields)
    _report(source.warnings)
    if source.faults:
        _report(source.faults)
        raise click.exceptions.Exit(RESMAN_FAILED)
    name = name or ("flow" if source.name == "<stdin>" else PurePath(source.name).stem[:NAME_LENGTH])

    def submit() -> Job:
        try:
            return client.submit_flow(name, queue=queue, definition=source.definition, **fields)
        except InvalidError as error:
            if not error.problems or any(each.location[1:2] != ("definition",) for each in error.problems):
                raise
            _report(source.traced((each.location[2:], each.message) for each in error.problems))
            raise click.exceptions.Exit(RESMAN_FAILED) from error

    with in_one_line(RESMAN_FAILED):
        client = connect()
        code = submit_and_follow(client, submit, detach=detach)
    raise click.exceptions.Exit(code)


def _report(lines: list[str]) -> None:
    for line in lines:
        click.echo(printable(line), err=True)
