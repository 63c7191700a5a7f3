"""What workers find out about containers, and what follows from it."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from datetime import datetime

from jobs import logs
from jobs.db.prepared import Prepared, parameter
from jobs.db.transactions import storable
from jobs.models import Allocation, Attempt, AttemptState, Host, JobStatus, Operation, Reason, Result
from jobs.state import outputs
from jobs.state.outcomes import NEVER_STARTED, end_attempt
from jobs.state.reconcile import settle
from jobs.state.transitions import set_status, stop_attempt, stop_jobs
from jobs.state.unit_of_work import LIVE, UnitOfWork, open_unit
from jobs.util.op_errors import Fault
from plugins.values import ContainerState, Phase

HOST_NAMED = Prepared(Host.objects.filter(engine=parameter("engine"), name=parameter("name")).values_list("pk"))


@dataclass(frozen=True, slots=True)
class Report:
    """News of an attempt. It counts only if the stored attempt is still in the state that the reporter saw."""

    attempt: Attempt


@dataclass(frozen=True, slots=True)
class Launched(Report):
    """Its container exists. Only the worker whose report is accepted may start it."""

    container_id: str


@dataclass(frozen=True, slots=True)
class Progressed(Report):
    """It has begun to run, or there is a new reason why it has not."""

    container: ContainerState | None = None
    waits_for: str = ""
    running_since: datetime | None = None  # by the reporter's clock, if it knows of an earlier moment than now


@dataclass(frozen=True, slots=True)
class Ended(Report):
    reason: Reason | None  # None is success
    message: str = ""  # goes on from "Replica 3 ..."
    container: ContainerState | None = None
    removed: bool = False
    written_off: bool = False  # it may still be running, so its host stays charged until it is removed
    has_read_log: bool = False  # to the end of a container that had ended
    may_have_printed: bool = False  # its host never said whether it had started
    can_store: bool = False  # the reporter reaches its workspace, so it stays live until its outputs are stored
    result: Result | None = None  # unsaved
    # Of an op.
    fault: str = ""
    results: Mapping[str, object] | None = None


@dataclass(frozen=True, slots=True)
class Stored(Report):
    """Each of its outputs is stored, or has failed for good."""


@dataclass(frozen=True, slots=True)
class Stopping(Report):
    """It may be running, and is about to be told to stop: as was requested, or else for its timeout."""


@dataclass(frozen=True, slots=True)
class TimedOut(Report):
    """It has run for the timeout that the reporter knew. Unless that was changed since, it is `Stopping`."""

    seconds: float


@dataclass(frozen=True, slots=True)
class Removed(Report):
    pass


def apply_reports(reports: Sequence[Report]) -> list[Attempt | None]:
    """For each report, return the attempt as it now stands, or None if the report came too late."""
    with open_unit() as unit:
        unit.lock(report.attempt.job_id for report in reports)
        stored = unit.attempts(report.attempt.pk for report in reports)
        results = [_apply(unit, stored.get(report.attempt.pk), report) for report in reports]
        settle(unit)
    return results


def _apply(unit: UnitOfWork, attempt: Attempt | None, report: Report) -> Attempt | None:
    if attempt is None or attempt.state != report.attempt.state:
        return None
    claim_has_passed = attempt.claimed_by != report.attempt.claimed_by
    match report:
        case Launched() | Progressed() if claim_has_passed:
            return None
        case Ended() if claim_has_passed and attempt.state == AttemptState.ASSIGNED:
            return None
        case Launched() if attempt.state == AttemptState.ASSIGNED:
            attempt.state, attempt.container_id = AttemptState.STARTING, report.container_id
            attempt.launched_at, attempt.message = unit.now, ""
        case Progressed() if attempt.is_live:
            _progress(unit, attempt, report)
        case Ended() if attempt.is_storing:
            if not report.can_store:  # or it is the same report again
                _end_unstored(unit, attempt, report)
        case Stored() if attempt.is_storing:
            outputs.finish_storing(unit, attempt)
        case Ended() if attempt.is_live:
            _end(unit, attempt, report)
        case Stopping() if attempt.is_live:
            _begin_stop(unit, attempt)
        case TimedOut() if attempt.is_live:
            job = unit.jobs[attempt.job_id]
            if job.is_flow or job.timeout_seconds == report.seconds:  # an op's timeout is its own, and never changes
                _begin_stop(unit, attempt)
        case Removed() if not attempt.is_live:
            attempt.removed = True
            if attempt.reason_code == Reason.LOST or attempt.stop_reason:
                unit.release(attempt)  # it may have been written off
        case _:
            return None
    unit.change(attempt)
    return attempt


def _progress(unit: UnitOfWork, attempt: Attempt, report: Progressed) -> None:
    is_running = report.container and report.container.phase == Phase.RUNNING
    if is_running:
        attempt.state, attempt.message = AttemptState.RUNNING, ""
        attempt.running_since = attempt.running_since or report.running_since or unit.now
    if report.container:
        _note_container(unit, attempt, report.container)
    if not is_running and (message := storable(report.waits_for)) != attempt.message:
        attempt.message = message
        unit.record(attempt, "attempt_waiting", message)


def _begin_stop(unit: UnitOfWork, attempt: Attempt) -> None:
    if not attempt.stop_reason:
        stop_attempt(unit, attempt, Reason.TIMEOUT)
    job = unit.jobs[attempt.job_id]
    if not attempt.stop_sent and not job.parallelism:
        # Members of a gang or a flow may die of the first one's stop, before their own signal is sent.
        for member in unit.attempts_of([job], LIVE):
            if member.stop_reason:
                member.stop_sent = True
                unit.change(member)
    attempt.stop_sent = True


def _end(unit: UnitOfWork, attempt: Attempt, report: Ended) -> None:
    if report.container:
        _note_container(unit, attempt, report.container)
        attempt.exit_code, attempt.finished_at = report.container.exit_code, report.container.finished_at
    if report.may_have_printed or (report.reason == Reason.LOST and attempt.container_id and not report.has_read_log):
        logs.break_off(attempt.pk)
    if report.result:
        report.result.save(force_insert=True)
        if report.result.problem:
            unit.record(attempt, "result_unreadable", report.result.problem)
    attempt.removed, job = report.removed, unit.jobs[attempt.job_id]
    if job.outputs and _may_have_run(attempt, report):
        if not report.can_store:
            outputs.write_off(unit, attempt, report.reason)
        elif outputs.begin_storing(unit, attempt, report.reason, storable(report.message)):
            return
    if report.fault == Fault.RESULTS and not report.reason:
        end_attempt(unit, attempt, Reason.INCOMPLETE_RESULTS, "exited with code 0, but its results are not whole")
    else:
        end_attempt(unit, attempt, report.reason, storable(report.message))
    if job.is_flow:
        Operation.objects.filter(step=attempt.step_id).update(fault=report.fault, results=report.results)
        if report.written_off:  # its other ops could run nowhere else
            stop_jobs(unit, [job], Reason.LOST, attempt.message)
    if report.written_off:
        attempt.remove_requested = True
        Allocation.objects.filter(attempt=attempt).update(queue=None)
        unit.wants_admission = True
    else:
        unit.release(attempt)


def _may_have_run(attempt: Attempt, report: Ended) -> bool:
    never_started = report.reason in (*NEVER_STARTED, Reason.START_UNCONFIRMED) and attempt.started_at is None
    return bool(attempt.container_id) and (attempt.stop_sent or not never_started)  # a host may report a start late


def _end_unstored(unit: UnitOfWork, attempt: Attempt, report: Ended) -> None:
    """Its host was lost after its container had ended, so its exit code stands."""
    attempt.removed |= report.removed
    outputs.write_off(unit, attempt, report.reason)
    outputs.finish_storing(unit, attempt)


def _note_container(unit: UnitOfWork, attempt: Attempt, container: ContainerState) -> None:
    attempt.image_digest = container.image_digest or attempt.image_digest
    attempt.enforcement = container.enforcement or attempt.enforcement
    attempt.endpoints = [asdict(endpoint) for endpoint in container.endpoints]
    if container.host:
        _move_to_host(attempt, container.host)
    if attempt.started_at is None and (container.started_at or container.phase == Phase.RUNNING):
        attempt.started_at = container.started_at or unit.now
        job = unit.jobs[attempt.job_id]
        unit.record(attempt, "attempt_started", f"Op {attempt.step.name} started." if job.is_flow else "")
        if job.is_flow:
            Operation.objects.filter(step=attempt.step_id).update(ip_address=container.ip_address)
        # A flow's timeout counts from its start, by the workers' clocks.
        job.started_at = job.started_at or (attempt.running_since or unit.now if job.is_flow else attempt.started_at)
        if job.status == JobStatus.SCHEDULED:
            set_status(unit, job, JobStatus.RUNNING)


def _move_to_host(attempt: Attempt, name: str) -> None:
    """Charge the host that the runtime chose, rather than the one that admission guessed."""
    (host_id,) = min(HOST_NAMED.tuples(engine=attempt.engine_id, name=name), default=(None,))
    attempt.host_confirmed = True
    if host_id and host_id != attempt.host_id:
        attempt.host_id = host_id
        Allocation.objects.filter(attempt=attempt).update(host=host_id)
