from functools import partial
from typing import Any

import click
from click.core import ParameterSource

from resman.cli import inputs as local_inputs
from resman.cli import parameters, workdir
from resman.cli.connection import connect
from resman.cli.dry_run import show_dry_run
from resman.cli.errors import in_one_line
from resman.cli.exit_codes import RESMAN_FAILED
from resman.cli.inside_options import PortPair, inside_options, working_inside
from resman.cli.job_options import COUNT, given, job_options, queue_option, resource_options, whole_seconds
from resman.cli.parameters import id_or_name
from resman.cli.params import params_options
from resman.cli.submission import FILE, Submission
from resman.cli.submitting import submit_and_follow


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("-f", "--file", type=FILE, help="Read the job, or a pipeline, from this job file. Flags override it.")
@click.option("--dry-run", is_flag=True, help="Check the job and say what would become of it, but send nothing.")
@queue_option
@click.option(
    "--app",
    "application",
    type=id_or_name,
    metavar="NAME[:VERSION]",
    shell_complete=parameters.complete_application,
    help="The application to run. Without a version, the one that was added last runs.",
)
@click.option(
    "--image", metavar="IMAGE", help="The image to run, which the queue must allow. ARGS follow its entrypoint."
)
@click.option("--name", help="The job's name. By default it is that of the file, the application or the image.")
@resource_options
@click.option(
    "--replicas",
    "replica_count",
    type=COUNT,
    metavar="N",
    help="Run N replicas. They all start together, unless you give --parallelism.",
)
@params_options
@click.option("--parallelism", type=COUNT, metavar="N", help="Run an array, with at most N replicas at once.")
@click.option(
    "--timeout",
    "timeout_seconds",
    type=parameters.SECONDS,
    callback=whole_seconds,
    help="The time limit of each attempt, such as 90s, 10m or 2h.",
)
@click.option(
    "--retries",
    "retry",
    type=click.IntRange(min=0),
    metavar="N",
    callback=lambda _context, _option, count: None if count is None else {"max_attempts": count + 1},
    help="Run a failed replica up to N more times.",
)
@click.option(
    "--preemptible",
    is_flag=True,
    default=None,
    help="Let more urgent jobs stop this one, which then waits again. In return it may borrow idle capacity.",
)
@click.option("--spare", is_flag=True, default=None, help="Use only spare capacity, and give way to any other job.")
@workdir.option
@click.option(
    "--input",
    "inputs",
    multiple=True,
    metavar="LOCAL[:PATH]",
    callback=local_inputs.sources,
    help="Start with this local file or folder in the workspace, at PATH or under its own name. Only what the server "
    "lacks is sent. May be repeated.",
)
@click.option(
    "--output",
    "outputs",
    multiple=True,
    metavar="PATH",
    help="Keep this file or folder of the workspace, and bring it back here when the job ends. {replica} in it stands "
    "for the replica's index. May be repeated.",
)
@click.option(
    "--after",
    multiple=True,
    type=id_or_name,
    metavar="JOB",
    shell_complete=parameters.complete_job,
    help="Start once this job or pipeline has succeeded, with its stored outputs at the same paths. May be repeated.",
)
@click.option(
    "--private-workspace",
    is_flag=True,
    default=None,
    help="Keep the job's files and outputs from the queue's viewers and operators.",
)
@inside_options
@job_options
@click.argument("arguments", metavar="[-- ARGS...]", nargs=-1)
def run(file: str | None, dry_run: bool, detach: bool, ports: list[PortPair], **flags: Any) -> None:
    """Run a job, show its logs, and exit with its exit code.

    SIGINT or SIGTERM cancels the job. The exit code is the first failed replica's, or 124 for a timeout, 125 for an
    error of resman's, 126 if it could not start, 130 if it was cancelled, and 137 if it ran out of memory. If the
    job succeeded but some of its output is missing, it is 125. The job's standard error goes to standard error.
    """
    keywords = given(flags)
    if len(chosen := keywords.keys() & {"application", "image"}) > 1 or not (chosen or file):
        raise click.UsageError("Give either --app or --image, or a job file with -f.")
    is_typed = click.get_current_context().get_parameter_source("queue") == ParameterSource.COMMANDLINE
    usual_queue = None if is_typed else keywords.pop("queue", None)  # from the environment, which a file overrides

    with in_one_line(RESMAN_FAILED), working_inside(keywords, ports, detach=detach) as stay:
        submission = Submission(file, keywords, usual_queue)
        if submission.is_pipeline and "arguments" in keywords:
            raise click.UsageError("A file with steps takes no ARGS, since each step has its own command.")
        if submission.is_pipeline and (ports or "interactive" in keywords):
            raise click.UsageError("-i, -t and -p are for one job, and not for a file with steps.")
        client = connect()
        if dry_run:
            show_dry_run(client, submission)
            return
        submission.prepare(client)
        code = submit_and_follow(client, partial(submission.submit, client), detach=detach, stay=stay)
    raise click.exceptions.Exit(code)
