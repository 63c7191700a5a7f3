"""A new timeout reaches the worker that watches a real container."""

import math

import pytest
from django.utils import timezone

from jobs import control
from jobs.db.transactions import borrowed_connection
from jobs.execution.attempt_runner import AttemptRunner
from jobs.models import Job, Reason
from jobs.updates import JobUpdate, update
from tests.support.engine import await_job, run_script

pytestmark = pytest.mark.slow


def test_the_deadline_of_a_running_attempt_moves_both_ways(workspace_queue, worker_service, monkeypatch):
    mind_timeout, changed = AttemptRunner._mind_timeout, set()

    def change_once_it_runs(runner):
        """Here, the change comes after the worker has read the old timeout and before it acts on it."""
        if (job_id := runner.attempt.job_id) not in changed:
            with borrowed_connection():
                job = Job.objects.get(pk=job_id)
                ran = math.ceil((timezone.now() - runner.attempt.running_since).total_seconds())
                update(job.owner, job, JobUpdate(timeout_seconds=600 if job.timeout_seconds == 1 else ran + 2))
            changed.add(job_id)
        return mind_timeout(runner)

    monkeypatch.setattr(AttemptRunner, "_mind_timeout", change_once_it_runs)
    script = {"script": "sleep 500", "stop_grace_seconds": 0}
    extended = await_job(run_script(workspace_queue, timeout_seconds=1, **script), timeout_seconds=600)
    shortened = await_job(run_script(workspace_queue, timeout_seconds=600, **script))

    assert shortened.reason_code == Reason.TIMEOUT
    assert f"timeout of {shortened.timeout_seconds} s" in shortened.failed_reason
    assert list(extended.attempts.values_list("state", "stop_reason")) == [("running", "")]
    control.cancel([extended.pk], by="the test")
    await_job(extended)
