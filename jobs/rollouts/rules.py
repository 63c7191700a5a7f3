"""How the statuses of attempts, rollouts and workers follow from each other. Nothing here reads or writes a table."""

from jobs.models import Rollout, RolloutAttempt, RolloutWorker
from jobs.models.rollout import FINISHED, UNDER_WAY

REPORTED_ENDS = ("succeeded", "failed")  # a runner's own word, unlike the watchdog's verdicts


def status_after(rollout: Rollout, latest: RolloutAttempt) -> str:
    """The rollout's status once its latest attempt has been updated."""
    if rollout.status == "cancelled":
        return "cancelled"
    if latest.status in (*UNDER_WAY, "succeeded"):
        return latest.status
    may_retry = latest.status in rollout.retry_condition and latest.sequence_id < rollout.max_attempts
    return "requeuing" if may_retry else "failed"


def set_rollout_status(rollout: Rollout, status: str, now: float) -> None:
    rollout.status = status
    if status in FINISHED:
        rollout.end_time = now


def set_attempt_status(attempt: RolloutAttempt, status: str, now: float) -> None:
    attempt.status = status
    if status in REPORTED_ENDS:
        attempt.end_time = now


def hear_span(rollout: Rollout, attempt: RolloutAttempt, now: float) -> None:
    """A stored span is a heartbeat, and withdraws a retry that only silence had caused."""
    attempt.last_heartbeat_time = now
    if attempt.status in ("preparing", "unresponsive"):
        attempt.status = "running"
    if is_latest(rollout, attempt) and attempt.status == "running" and rollout.status in ("preparing", "requeuing"):
        rollout.status = "running"


def is_latest(rollout: Rollout, attempt: RolloutAttempt) -> bool:
    return attempt.sequence_id == rollout.attempt_count


def deadlines(rollout: Rollout, latest: RolloutAttempt | None) -> dict[str, float]:
    """When each of the watchdog's verdicts falls due. Where both have, the first counts."""
    return limits(rollout, latest) if latest and rollout.status in UNDER_WAY else {}


def limits(rollout: Rollout, attempt: RolloutAttempt) -> dict[str, float]:
    """When the attempt passes each of its rollout's time limits, whether or not the watchdog examines it."""
    due: dict[str, float] = {}
    if rollout.timeout_seconds is not None:
        due["timeout"] = attempt.start_time + rollout.timeout_seconds
    if rollout.unresponsive_seconds is not None:
        last_heard = attempt.start_time if attempt.last_heartbeat_time is None else attempt.last_heartbeat_time
        due["unresponsive"] = last_heard + rollout.unresponsive_seconds
    return due


def verdict(rollout: Rollout, latest: RolloutAttempt | None, now: float) -> str | None:
    return next((status for status, due in deadlines(rollout, latest).items() if now > due), None)


def verdict_on_death(rollout: Rollout) -> str:
    """A runner that died has both failed and fallen silent, so a rollout that retries either is retried."""
    retried = rollout.retry_condition
    return "unresponsive" if "unresponsive" in retried and "failed" not in retried else "failed"


def follow_attempt(worker: RolloutWorker, rollout: Rollout, attempt: RolloutAttempt, now: float) -> None:
    if attempt.status in UNDER_WAY:
        worker.status, worker.last_busy_time = "busy", now
        worker.current_rollout_id, worker.current_attempt_id = rollout.public_id, attempt.public_id
    else:
        worker.status, worker.last_idle_time = "idle" if attempt.status in REPORTED_ENDS else "unknown", now
        worker.current_rollout_id = worker.current_attempt_id = None


def note_dequeue(worker: RolloutWorker, now: float, *, found_work: bool) -> None:
    worker.last_dequeue_time = now
    if not found_work and worker.status != "idle":
        worker.status, worker.last_idle_time = "idle", now
