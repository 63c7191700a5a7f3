"""`resman describe`. A new line of its output is a new entry in `_facts`, which leaves out those with no value."""

import math
import shlex
from contextlib import suppress
from datetime import UTC, datetime

import click

from resman.cli.connection import connect
from resman.cli.output import (
    amounts_in_words,
    duration,
    json_option,
    local_time,
    number,
    pairs,
    print_facts,
    print_json,
    print_table,
)
from resman.cli.outputs import totals_in_words
from resman.cli.parameters import job_argument
from resman.cli.pipelines import describe_pipeline, print_steps
from resman.cli.workdir import commit_in_words
from resman.client import Attempt, Client, FlowEndpoint, ForbiddenError, Job, NotFoundError, Pipeline
from resman.client.records import outcome_of

HISTORY_ROWS = 20


@click.command()
@job_argument
@click.option("--op", metavar="ID", help="Show the attempts of only this op of a flow.")
@json_option
def describe(job: int | str, op: str | None, as_json: bool) -> None:
    """Show a job: why it waits or failed, and its history. Of a pipeline, show the steps."""
    client = connect()
    if isinstance(found := client.job_or_pipeline(job), Pipeline):
        (print_json if as_json else describe_pipeline)(found)
        return
    attempts, events = list(client.attempts(found)), list(client.events(found))
    attempts = [each for each in attempts if op in (None, each.step)]
    if as_json:
        history = {"attempts": attempts, "events": events, "flow_endpoints": _flow_endpoints(client, found)}
        print_json(found.model_dump(mode="json") | history)
        return
    print_facts(_facts(client, found, attempts))
    if found.pipeline_id:
        with suppress(NotFoundError):  # some of its steps are hidden
            print_steps(client.pipeline(found.pipeline_id))
    attempts.sort(key=lambda each: _status(each) not in ("failed", "timed out"))
    _print_history(
        ("OP" if found.is_flow else "REPLICA", "ATTEMPT", "STATUS", "HOST", "EXIT", "RAN", "MESSAGE"),
        [(each.step if found.is_flow else each.replica, *_outcome(each)) for each in attempts[:HISTORY_ROWS]],
        len(attempts),
    )
    rows = [(each.created_at, each.kind, each.replica, each.message) for each in events[-HISTORY_ROWS:]]
    _print_history(("TIME", "EVENT", "REPLICA", "MESSAGE"), [*rows], len(events))


def _status(attempt: Attempt) -> str:
    """A stop that fails no job should not read as a failure."""
    if attempt.reason_code in ("not_needed", "restarted"):
        return "stopped"
    if attempt.reason_code == "preempted":
        return "preempted"
    return outcome_of(attempt.status, attempt.reason_code)


def _outcome(attempt: Attempt) -> tuple[object, ...]:
    ran = duration(attempt.started_at, attempt.finished_at)
    return attempt.attempt, _status(attempt), attempt.host, attempt.exit_code, ran, attempt.message


def _facts(client: Client, job: Job, attempts: list[Attempt]) -> dict[str, object]:
    try:
        queue = client.queue(job.queue_id).name
    except NotFoundError:
        queue = f"{job.queue_id} (deleted, or not open to you)"
    try:
        application = "{0.name}:{0.version}".format(client.application(job.application_id))
    except NotFoundError:
        application = f"{job.application_id} (deleted)"
    return {
        "Job": f"{job.id} ({job.name})",
        "Address": job.address,
        "Status": job.outcome + (", cleaned" if job.cleaned else ""),
        "Waits": job.pending_reason,
        job.outcome.capitalize(): job.failed_reason and f"{job.failed_reason} ({job.reason_code})",
        "Owner": job.owner,
        "Queue": queue,
        "Application": not job.is_flow and application,
        "Image": job.attributes.get("image"),
        "Command": _command(job),
        "Arguments": shlex.join(job.arguments),
        "Resources": amounts_in_words(job.resources),
        "Peak use": _peak_use(attempts),
        "Replicas": not job.is_flow and _replicas(job),
        "Params": ", ".join(job.param_names),
        "Parallelism": job.parallelism,
        "Priority": job.priority,
        "Preemptible": job.preemptible and "yes",
        "Grace period": f"{job.stop_grace_seconds} s",
        "Timeout": job.timeout_seconds and f"{job.timeout_seconds} s",
        "Deadline": job.deadline and f"{local_time(job.deadline)} (in {duration(datetime.now(UTC), job.deadline)})",
        "Endpoints": _endpoints(client, job),
        "Notify": ", ".join(job.notify),
        "Pipeline": job.pipeline_id,
        "After": ", ".join(map(str, job.after)),
        "Parent": job.parent_job_id,
        "Workspace": job.workspace and "yes",
        "Workdir": job.workdir and ("a copy of its inputs for each replica" if job.parallelism else "its workspace"),
        "Commit": job.git_commit and commit_in_words(job.git_commit, job.git_clean),
        "Inputs": ", ".join(f"{each['path'] or '.'} ({each['id']})" for each in job.inputs),
        "Outputs": job.outputs and f"{', '.join(job.outputs)} ({_stored(client, job)})",
        "Labels": pairs(job.labels),
        "Environment": pairs(job.env),
        "Submitted": job.created_at,
        "Started": job.started_at,
        "Ended": job.finished_at,
        "Files expire": job.files_expire_at,
    }


def _command(job: Job) -> object:
    """Attributes are free in form, and only the plugin says that this one is a list of words."""
    command = job.attributes.get("command")
    return shlex.join(map(str, command)) if isinstance(command, list) else command


def _replicas(job: Job) -> str:
    """The API counts a replica that was stopped, or that now will not run, among the failed."""
    words = {"failed": "not completed"} if job.outcome != job.status else {}
    return ", ".join(f"{count} {words.get(state, state)}" for state, count in job.replicas if count)


def _peak_use(attempts: list[Attempt]) -> str | None:
    """Of any one container."""
    if not (measured := [each.usage for each in attempts if each.usage]):
        return None
    cpu, memory = (max(each[figure] for each in measured) for figure in ("peak_cpu", "peak_memory_bytes"))
    size = f"{memory / 1024**3:.1f} GiB" if memory >= 1024**3 else f"{math.ceil(memory / 1024**2)} MiB"
    return f"{number(cpu)} CPU, {size} of memory"


def _endpoints(client: Client, job: Job) -> str:
    ports = [f"{it.host}:{it.host_port} (port {it.port} of replica {it.replica})" for it in job.endpoints]
    urls = [f"{it.url} (port {it.port} of {it.op}, {it.status.lower()})" for it in _flow_endpoints(client, job)]
    return ", ".join(urls or ports)


def _flow_endpoints(client: Client, job: Job) -> list[FlowEndpoint]:
    return client.flow_endpoints(job) if job.is_flow and not job.ended else []


def _stored(client: Client, job: Job) -> str:
    try:
        return totals_in_words(client.outputs(job).totals())
    except ForbiddenError:
        return "not open to you"


def _print_history(header: tuple[str, ...], rows: list[tuple[object, ...]], total: int) -> None:
    if rows:
        click.echo()
        print_table(header, rows)
    if total > len(rows):
        click.echo(f"--json has all {total}.")
