"""Translates between attempts and containers."""

from dataclasses import replace

from jobs.access import controller_tokens
from jobs.catalogue.amounts import format_memory
from jobs.db.transactions import borrowed_connection
from jobs.execution.assignments import Assignment
from jobs.execution.gangs import gang_of
from jobs.models import Attempt, Reason
from jobs.rollouts import runner_tokens
from jobs.scheduling.node_affinity import host_choice
from jobs.secrets.references import reveal
from jobs.state import Ended
from jobs.workspaces import working_copies
from plugins.values import ContainerSpec, ContainerState, Failure, HostChoice, Workload

DEFAULT_ENV = {"PYTHONUNBUFFERED": "1"}  # or what Python prints would show only when its buffer fills
FAILURE_WORDS = {
    Failure.IMAGE_PULL: "could not get its image",
    Failure.START_FAILED: "could not start",
    Failure.LOST: "was lost",
}


def revealed_workload(assignment: Assignment) -> Workload:
    """With its secrets as they are now. Raises `CannotRunError`."""
    if not assignment.secrets:
        return assignment.workload
    with borrowed_connection():
        return reveal(assignment.workload, assignment.secrets)


def container_spec(assignment: Assignment) -> ContainerSpec:
    attempt, workload = assignment.attempt, revealed_workload(assignment)
    hidden = {each.variable for each in assignment.secrets if each.variable} | assignment.hidden
    identity = {
        "RESMAN_JOB_ID": attempt.job_id,
        "RESMAN_REPLICA_INDEX": attempt.replica,
        "RESMAN_REPLICA_COUNT": assignment.replica_count,
        "RESMAN_ATTEMPT": attempt.number,
    }
    env = {**DEFAULT_ENV, **workload.env, **{name: str(value) for name, value in identity.items()}}
    if assignment.controller_name:
        env["RESMAN_TOKEN"] = controller_tokens.issue(attempt.job_id, assignment.controller_name)
        hidden.add("RESMAN_TOKEN")
    if assignment.runner_name:
        given = runner_tokens.variables(attempt.job_id, assignment.runner_name, env)
        env, hidden = env | given, hidden | given.keys()
    return ContainerSpec(
        name=attempt.container_name,
        job_id=attempt.job_id,
        workload=replace(_with_memory(workload, attempt.memory_bytes), env=env),
        secret_variables=frozenset(hidden),
        gpu_ids=tuple(attempt.gpu_ids),
        gang=gang_of(assignment),
        hosts=_hosts(assignment),
        link=assignment.link,
        owner=assignment.owner,
        starts_in=_starts_in(assignment),
        has_result_file=not assignment.is_operation,
    )


def _starts_in(assignment: Assignment) -> str | None:
    if assignment.has_working_copies:
        return working_copies.folder_of(assignment.attempt.replica)
    return "" if assignment.has_workdir else None


def _hosts(assignment: Assignment) -> HostChoice:
    if not assignment.runtime_places:
        return HostChoice()
    with borrowed_connection():
        return host_choice(assignment.attempt)


def _with_memory(workload: Workload, memory_bytes: int | None) -> Workload:
    """A retry may have more memory than was first asked for."""
    if memory_bytes == workload.resources.memory_bytes:
        return workload
    resources = replace(workload.resources, memory_bytes=memory_bytes, guaranteed_memory_bytes=memory_bytes)
    return replace(workload, resources=resources)


def failed(attempt: Attempt, failure: Failure, cause: str, *, removed: bool = False) -> Ended:
    words = FAILURE_WORDS.get(failure, "failed")
    return Ended(attempt, Reason(failure), f"{words}: {cause}" if cause else words, removed=removed)


def judge(attempt: Attempt, container: ContainerState) -> Ended:
    """The ending of a container that has ended. Success takes an exit code of 0: it is never guessed."""
    if container.interruption and not attempt.stop_sent:  # so its exit code says nothing of its work
        lost = failed(attempt, Failure.LOST, container.interruption)
        return replace(lost, container=replace(container, exit_code=None))
    if container.failure == Failure.OUT_OF_MEMORY:
        limit = attempt.memory_bytes
        words = f"ran out of memory (its limit is {format_memory(limit)})" if limit else "ran out of memory"
        return Ended(attempt, Reason.OUT_OF_MEMORY, words, container)
    if container.failure or container.exit_code is None:
        return replace(failed(attempt, container.failure or Failure.LOST, container.message), container=container)
    if container.exit_code:
        return Ended(attempt, Reason.EXIT_CODE, f"exited with code {container.exit_code}", container)
    return Ended(attempt, None, container=container)
