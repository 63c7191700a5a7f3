"""The commands that submit a job file by the clock."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from itertools import islice
from typing import Any

import click

from resman.cli.connection import connect
from resman.cli.job_options import together
from resman.cli.listing import Listing
from resman.cli.output import json_option, local_time, note, print_facts, print_json, print_table, yes_or_no
from resman.cli.parameters import id_or_name
from resman.cli.submission import FILE, Submission
from resman.client import Client, Schedule, ScheduleRun

RUNS_SHOWN = 20
CRON_HELP = 'When to run: the five fields of a crontab, such as "0 2 * * *", or @hourly, @daily, @weekly or @monthly.'

schedule_argument = click.argument("which", metavar="SCHEDULE", type=id_or_name)
policy_options = together(
    click.option(
        "--overlap/--no-overlap",
        "allow_overlap",
        default=None,
        help="Whether to submit while an earlier run is live. A new schedule skips that time.",
    ),
    click.option(
        "--catch-up/--no-catch-up",
        default=None,
        help="Whether to make up for an outage, with one run. A new schedule does.",
    ),
)


@click.group(cls=Listing)
def schedule() -> None:
    """Run a job file at set times.

    SCHEDULE is the name of one of your schedules, or an id. `resman jobs --schedule NAME` lists its jobs.
    """


@schedule.command()
@click.argument("name")
@click.option("-f", "--file", type=FILE, required=True, help="The job file, of a job or a pipeline.")
@click.option("--cron", required=True, metavar="EXPRESSION", help=CRON_HELP)
@click.option(
    "--tz", "timezone", default="UTC", show_default=True, metavar="ZONE", help="The time zone, such as Europe/Berlin."
)
@policy_options
@json_option
def create(name: str, file: str, as_json: bool, **fields: Any) -> None:
    """Create a schedule, and print its id.

    The file, its workdir and its inputs are stored as they are now. After you edit them, use `resman schedule update`.
    """
    client = connect()
    given = {key: value for key, value in fields.items() if value is not None}
    with _body_of(client, file) as body:
        _report(client.create_schedule(name, body, **given), "Created", as_json)


@schedule.command()
@schedule_argument
@click.option("-f", "--file", type=FILE, help="Store this job file, with its workdir and inputs as they are now.")
@click.option("--cron", metavar="EXPRESSION", help=CRON_HELP)
@click.option("--tz", "timezone", metavar="ZONE", help="The time zone, such as Europe/Berlin.")
@policy_options
@json_option
def update(which: int | str, file: str | None, as_json: bool, **fields: Any) -> None:
    """Change what is given of a schedule, and keep the rest.

    From then on it depends on the token that you are using.
    """
    if file is None and all(value is None for value in fields.values()):
        raise click.UsageError("Say what to change, such as -f FILE or --cron.")
    client = connect()
    found = client.schedule(which)
    with _body_of(client, file) if file else nullcontext() as body:
        _report(client.update_schedule(found, body, **fields), "Updated", as_json)


@schedule.command("list")
@json_option
def list_schedules(as_json: bool) -> None:
    """List schedules, with the next time and the last run of each."""
    found = list(connect().schedules())
    if as_json:
        print_json(found)
    else:
        header = ("ID", "NAME", "OWNER", "CRON", "ZONE", "NEXT", "LAST", "OUTCOME", "JOB", "NOTE")
        print_table(header, map(_row, found))


@schedule.command()
@schedule_argument
@json_option
def describe(which: int | str, as_json: bool) -> None:
    """Show a schedule and its latest runs."""
    client = connect()
    found = client.schedule(which)
    runs = list(islice(client.schedule_runs(found), RUNS_SHOWN))
    if as_json:
        print_json({**found.model_dump(mode="json"), "runs": runs})
        return
    body = found.job or found.pipeline or {}
    facts = {
        "Schedule": f"{found.id} ({found.name})",
        "Owner": found.owner,
        "Submits": f"{'job' if found.job else 'pipeline'} {body['name']}",
        "Cron": f"{found.cron} ({found.timezone})",
        "Next": found.next_run_at or "paused",
        "Overlaps": yes_or_no(found.allow_overlap),
        "Catches up": yes_or_no(found.catch_up),
        "Problem": found.problem,
    }
    print_facts(facts)
    if runs:
        click.echo()
        print_table(("TIME", "OUTCOME", "JOB", "NOTE"), [(*_run_cells(run), run.message) for run in runs])


@schedule.command()
@schedule_argument
@json_option
def pause(which: int | str, as_json: bool) -> None:
    """Stop a schedule from submitting. Its live jobs go on."""
    _report(connect().pause_schedule(which), "Paused", as_json)


@schedule.command()
@schedule_argument
@json_option
def resume(which: int | str, as_json: bool) -> None:
    """Let a schedule go on from its next time.

    The times of the pause are not made up for. If its token has ended, the one that you are using takes its place.
    """
    _report(connect().resume_schedule(which), "Resumed", as_json)


@schedule.command("run-now")
@schedule_argument
@click.option("--force", is_flag=True, help="Submit even if an earlier run is live.")
@json_option
def run_now(which: int | str, force: bool, as_json: bool) -> None:
    """Submit a schedule's job or pipeline now, and print its id.

    It works while the schedule is paused, and changes none of its times.
    """
    run = connect().run_schedule(which, force=force)
    if as_json:
        print_json(run)
    else:
        click.echo(run.job_id or run.pipeline_id)


@schedule.command()
@schedule_argument
def delete(which: int | str) -> None:
    """Delete a schedule. Its jobs stay, and its live jobs go on."""
    client = connect()
    found = client.schedule(which)
    client.delete_schedule(found)
    note(f"Deleted schedule {found.name}.")
    click.echo(found.id)


@contextmanager
def _body_of(client: Client, file: str) -> Iterator[dict[str, Any]]:
    """Sends the file's inputs. A refusal of its body names the file's line."""
    usual_queue = os.environ.get("RESMAN_QUEUE")
    submission = Submission(file, {}, id_or_name(usual_queue) if usual_queue else None)
    submission.prepare(client)
    with submission.tracing(within=("pipeline" if submission.is_pipeline else "job",), exit_code=1):
        yield submission.body(client)


def _report(found: Schedule, done: str, as_json: bool) -> None:
    if as_json:
        print_json(found)
        return
    when = (
        found.next_run_at and f" It runs next at {local_time(found.next_run_at)} {found.next_run_at.astimezone():%Z}."
    )
    note(f"{done} schedule {found.name}.{when or ''}")
    click.echo(found.id)


def _row(it: Schedule) -> tuple[object, ...]:
    run = it.last_run
    last = _run_cells(run) if run else (None, None, None)
    timing = it.cron, it.timezone, it.next_run_at or "paused"
    return it.id, it.name, it.owner, *timing, *last, it.problem or (run and run.message)


def _run_cells(run: ScheduleRun) -> tuple[object, ...]:
    return run.due_at or run.created_at, run.status or run.outcome, run.job_id or run.pipeline_id
