"""A worker dies of SIGKILL at each boundary between the database and Docker, and another finishes its job."""

import os
import signal
import subprocess
import sys
from contextlib import closing, contextmanager
from subprocess import PIPE

import pytest

from jobs import control, installation
from jobs.execution import delays
from jobs.hosts.liveness import seconds_ago
from jobs.models import Attempt, Lease
from tests.support.dispatch import starters, supervising
from tests.support.engine import (
    await_job,
    await_output,
    containers_of,
    nothing_is_allocated,
    output_of,
    run_script,
    running_worker,
)
from tests.support.simulated import latest_attempt
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow

COUNTING = b"".join(b"%d\n" % number for number in range(1, 2001))


@pytest.fixture(scope="module")
def victims(service_env, docker_lab):
    command = [sys.executable, "-m", "tests.system.victims"]
    env = os.environ | service_env
    with subprocess.Popen(command, env=env, stdin=PIPE, stdout=PIPE, text=True, process_group=0) as process:
        yield process
        os.killpg(process.pid, signal.SIGKILL)


def expire_claims():
    Attempt.objects.filter(claimed_by__startswith="victim").update(claimed_until=seconds_ago(1))


@pytest.fixture
def doomed_worker(victims, docker_plugin, quick_timers, monkeypatch):
    """Runs a worker until it has died at the boundary. No time is then spent on waiting for the dead."""
    monkeypatch.setattr(delays, "LATE_START_SECONDS", 0.1)

    @contextmanager
    def run(boundary, *, was_elected=True):
        print(boundary, file=victims.stdin, flush=True)
        try:
            yield
        finally:
            ending = int(victims.stdout.readline())
        assert ending == -signal.SIGKILL, "the worker never came to the boundary"
        if was_elected:
            Lease.objects.update(expires_at=seconds_ago(1))
            expire_claims()

    return run


@pytest.fixture
def finish(docker_plugin, docker_lab):
    """Has another worker end and clean the job, and checks what must hold after any kill."""
    filters = {"label": f"resman.installation={installation.key()}", "event": ["start", "destroy"]}

    def finish(job):
        with running_worker("successor"):
            await_job(job)
            control.clean([job.pk], by="admin")
            job = await_job(job, cleaned=True)
        container_id, started = latest_attempt(job).container_id, []
        for event in events:
            if event["Action"] == "start":
                started.append(event["Actor"]["ID"])
            elif event["Actor"]["ID"] == container_id:
                break
        assert started == [container_id]
        assert containers_of(docker_lab, job) == []
        assert nothing_is_allocated()
        return job

    with closing(docker_lab.client.api.events(filters=filters, decode=True)) as events:
        yield finish


def reasons(job):
    return list(job.attempts.order_by("number").values_list("reason_code", flat=True))


@pytest.mark.parametrize(
    ("boundary", "left_as", "attempts"),
    [
        ("after the claim", ("assigned", 0), ["exit_code"]),
        ("before create", ("assigned", 0), ["exit_code"]),
        ("after create", ("assigned", 1), ["exit_code"]),
        ("after the id is recorded", ("starting", 1), ["start_unconfirmed", "exit_code"]),
        ("after start", ("starting", 1), ["exit_code"]),
        ("after the exit is seen", ("live", 1), ["exit_code"]),
        ("after logs are stored", ("live", 1), ["exit_code"]),
        ("before the ending is committed", ("live", 1), ["exit_code"]),
        ("after the ending is committed", ("failed", 1), ["exit_code"]),
    ],
)
def test_a_kill_while_running_a_job(docker_plugin, docker_lab, doomed_worker, finish, boundary, left_as, attempts):
    job = run_script(docker_plugin, "seq 2000; exit 3")
    with doomed_worker(boundary):
        pass
    (state, containers), left = left_as, latest_attempt(job)
    assert left.is_live if state == "live" else left.state == state
    assert len(containers_of(docker_lab, job)) == containers

    job = finish(job)
    assert (job.failed_reason, reasons(job)) == ("Replica 0 exited with code 3.", attempts)
    assert output_of(job) == COUNTING


@pytest.mark.parametrize(
    ("boundary", "attempts", "started_by"),
    [
        ("after the claim", ["exit_code"], "supervisor"),
        ("after create", ["exit_code"], "supervisor"),
        ("after the id is recorded", ["start_unconfirmed", "exit_code"], "successor"),
        ("after start", ["exit_code"], "victim"),
        ("after the claim is released", ["exit_code"], "victim"),
    ],
)
def test_a_kill_while_starting_a_job_for_another_supervisor(
    docker_plugin, doomed_worker, finish, boundary, attempts, started_by
):
    with supervising(docker_plugin):
        job = run_script(docker_plugin, "seq 2000; exit 3")
        with doomed_worker(boundary, was_elected=False):
            pass
        assert starters(job) == ["victim"]
        expire_claims()
        wait_for(job.attempts.exclude(finished_at=None).exists, "the supervisor to settle the attempt")

    job = finish(job)
    assert (reasons(job), starters(job)[-1], output_of(job)) == (attempts, started_by, COUNTING)


@pytest.mark.parametrize("boundary", ["before stop", "after stop"])
def test_a_kill_while_cancelling_a_job(docker_plugin, doomed_worker, finish, boundary):
    job = run_script(docker_plugin, "trap 'trap : TERM; echo stopped; exit 0' TERM; seq 2000; sleep 600 & wait")
    with doomed_worker(boundary):
        await_output(job, COUNTING)
        control.cancel([job.pk], by="admin")
    assert latest_attempt(job).is_live

    job = finish(job)
    assert (job.reason_code, job.attempts.count(), output_of(job)) == ("cancelled", 1, COUNTING + b"stopped\n")


@pytest.mark.parametrize(("boundary", "containers"), [("before remove", 1), ("after remove", 0)])
def test_a_kill_while_cleaning_a_job(docker_plugin, docker_lab, doomed_worker, finish, boundary, containers):
    job = run_script(docker_plugin, "seq 2000", auto_clean=True)
    with doomed_worker(boundary):
        pass
    assert (latest_attempt(job).removed, len(containers_of(docker_lab, job))) == (False, containers)

    job = finish(job)
    assert (job.status, reasons(job), output_of(job)) == ("succeeded", [None], COUNTING)
