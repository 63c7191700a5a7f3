"""A job's outcome as an exit code. docs/guides/command-line.md has the table."""

from resman.client import Client, Job, Pipeline

STILL_LIVE = 123
TIMED_OUT = 124
RESMAN_FAILED = 125
COULD_NOT_START = 126
CANCELLED = 130
OUT_OF_MEMORY = 137

_BY_REASON = {
    "timeout": TIMED_OUT,
    "image_pull": COULD_NOT_START,
    "start_failed": COULD_NOT_START,
    "start_unconfirmed": COULD_NOT_START,
    "cancelled": CANCELLED,
    "out_of_memory": OUT_OF_MEMORY,
}


def exit_code_of(client: Client, job: Job | Pipeline) -> int:
    """A pipeline's is that of its first failure."""
    if isinstance(job, Pipeline):
        return exit_code_of(client, client.job(step.job_id)) if (step := job.first_failure) else 0
    if job.succeeded:
        return 0
    if job.reason_code != "exit_code":
        return _BY_REASON.get(job.reason_code or "", RESMAN_FAILED)
    last_attempts = {(attempt.step, attempt.replica): attempt for attempt in client.attempts(job)}.values()
    failures = [attempt for attempt in last_attempts if attempt.reason_code == "exit_code"]
    # The job's reason names the first failure that resman saw; the hosts' clocks may disagree.
    failures.sort(key=lambda attempt: (attempt.message not in (job.failed_reason or ""), attempt.finished_at))
    code = failures[0].exit_code if failures else None
    return code if code and 0 < code < 256 else 1
