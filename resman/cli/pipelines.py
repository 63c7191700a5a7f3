"""`resman pipelines`, and what the commands of jobs do with a pipeline."""

from collections.abc import Collection
from itertools import islice

import click

from resman.cli.connection import connect
from resman.cli.console import Console
from resman.cli.exit_codes import RESMAN_FAILED, exit_code_of
from resman.cli.output import duration, json_option, limit_option, print_facts, print_json, print_table
from resman.cli.outputs import bring_back
from resman.cli.pipeline_following import follow_pipeline
from resman.client import Client, Pipeline
from resman.client.filters import all_of, equals


@click.command()
@click.option("--owner", metavar="USER", help="List only this user's pipelines.")
@click.option("--name", help="List only pipelines with this name.")
@limit_option
@json_option
def pipelines(owner: str | None, name: str | None, limit: int, as_json: bool) -> None:
    """List pipelines, newest first.

    The commands that take a JOB also take a pipeline's id or name: describe, logs, wait, outputs, results, cancel,
    release, clean and rerun.
    """
    where = all_of(owner and equals("owner", owner), name and equals("name", name))
    matches = connect().pipelines(where, newest_first=True)
    found = list(islice(matches, limit or None))
    if as_json:
        print_json(found)
    else:
        print_table(("ID", "NAME", "OWNER", "STATUS", "DONE", "AGE", "REASON"), map(_row, found))
    if next(matches, None):
        click.echo(f"These are the newest {limit}. --limit 0 lists all.", err=True)


def _row(pipeline: Pipeline) -> tuple[object, ...]:
    done = f"{sum(step.status == 'succeeded' for step in pipeline.steps)}/{len(pipeline.steps)}"
    age = duration(pipeline.created_at)
    return pipeline.id, pipeline.name, pipeline.owner, pipeline.outcome, done, age, pipeline.failed_reason


def describe_pipeline(pipeline: Pipeline) -> None:
    facts = {
        "Pipeline": f"{pipeline.id} ({pipeline.name})",
        "Status": pipeline.outcome,
        "Failed": pipeline.failed_reason,
        "Owner": pipeline.owner,
        "Submitted": pipeline.created_at,
        "Ended": pipeline.finished_at,
    }
    print_facts(facts)
    print_steps(pipeline)


def print_steps(pipeline: Pipeline) -> None:
    click.echo()
    rows = [
        (
            *(step.name, step.job_id, ", ".join(step.needs), step.outcome),
            *(duration(step.started_at, step.finished_at), ", ".join(map(str, step.earlier_job_ids))),
            step.failed_reason,
        )
        for step in pipeline.steps
    ]
    print_table(("STEP", "JOB", "NEEDS", "STATUS", "RAN", "RERUN OF", "REASON"), rows)


def see_to_its_end(client: Client, pipeline: Pipeline, console: Console, kept: Collection[int]) -> int:
    """Follows it, brings its outputs back, and returns the exit code. The `kept` jobs' output is not shown again."""
    console.say(f"pipeline {pipeline.id} {'goes on' if kept else 'is submitted'}")
    pipeline = follow_pipeline(client, pipeline, console, kept)
    steps = client.jobs_of(pipeline)
    jobs = [job for job in steps if job.outputs and job.started_at]
    arrived = [bring_back(client, job, console.say, jobs) for job in jobs]
    if not pipeline.succeeded:
        advice = f"`resman rerun {pipeline.id} --failed` goes on from there"
        edits = ", and with `--workdir FOLDER` it runs your edits" if any(job.workdir for job in steps) else ""
        console.say(f"pipeline {pipeline.id} {pipeline.outcome}. {advice}{edits}.")
    elif console.misses_output:
        console.say(f"pipeline {pipeline.id} succeeded, but not all of its output could be shown")
    return exit_code_of(client, pipeline) or (RESMAN_FAILED if console.misses_output or not all(arrived) else 0)
