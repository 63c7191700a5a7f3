"""An attempt's verdict names what ended it, whatever the command exited with."""

import os
import signal
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta

import psutil
import pytest
from docker.errors import NotFound

from jobs.control import set_queue_state
from jobs.execution import delays
from jobs.models import Attempt, QueueState
from plugins.docker.engine import DockerEngine
from plugins.errors import UnreachableError
from plugins.values import ContainerState, Phase
from tests.support.engine import (
    await_job,
    await_output,
    nothing_is_allocated,
    output_of,
    removing_containers,
    run_script,
    running_worker,
)
from tests.support.records import DOCKER, make_job, make_plugin, make_queue, make_runtime_config
from tests.support.simulated import latest_attempt
from tests.support.waiting import wait_for

OBLIGING = 'trap "exit 0" TERM; echo ready; sleep 99 & wait'
OBLIGING_ONCE = f"[ $RESMAN_ATTEMPT = 1 ] || exit 0; {OBLIGING}"
HIDDEN_KILL = """awk 'BEGIN{s="x";while(1)s=s s}' | cat; echo done"""
RUNS = int(os.environ.get("RESMAN_TEST_RUNS", "3"))  # of each case that depends on timing


def reasons(job):
    return list(await_job(job).attempts.order_by("replica", "number").values_list("reason_code", flat=True))


def running(job):
    await_output(job, b"ready")
    return latest_attempt(await_job(job, status="running"))


def test_a_job_that_exits_0_at_its_timeout_has_timed_out(runtime_queue, worker_service):
    job = run_script(runtime_queue, OBLIGING, timeout_seconds=3, replica_count=RUNS, parallelism=6)
    assert (await_job(job, timeout=280).reason_code, reasons(job)) == ("timeout", ["timeout"] * RUNS)
    assert {attempt.exit_code for attempt in job.attempts.all()} == {0}


@pytest.mark.parametrize("hours", [-1, 1])
def test_an_engines_clock_changes_neither_a_timeout_nor_its_verdict(docker_plugin, worker_service, monkeypatch, hours):
    def skewed(engine, container_id, inspect=DockerEngine.inspect):
        state = inspect(engine, container_id)
        moments = {name: getattr(state, name) for name in ("started_at", "finished_at")}
        return replace(state, **{name: at + timedelta(hours=hours) for name, at in moments.items() if at})

    monkeypatch.setattr(DockerEngine, "inspect", skewed)
    in_time, late = (
        run_script(docker_plugin, "sleep 2", timeout_seconds=600),
        run_script(docker_plugin, OBLIGING, timeout_seconds=2),
    )
    assert (reasons(in_time), reasons(late)) == ([None], ["timeout"])


def test_a_kill_for_memory_counts_although_the_command_went_on(runtime_queue, worker_service):
    job = run_script(
        runtime_queue, HIDDEN_KILL, resources_requested={"memory_gb": 0.1}, replica_count=RUNS, parallelism=3
    )
    assert (await_job(job, timeout=280).reason_code, reasons(job)) == ("out_of_memory", ["out_of_memory"] * RUNS)


@pytest.mark.parametrize("runs", range(max(1, RUNS // 3)))
def test_a_container_that_someone_stops_is_lost(docker_plugin, docker_lab, quick_timers, runs):
    api = docker_lab.client.api
    ways = [api.stop, api.kill, lambda container_id: api.kill(container_id, "SIGTERM")]
    with running_worker():
        watched, unwatched = ([run_script(docker_plugin, OBLIGING) for _ in ways] for _ in range(2))
        containers = {job: running(job).container_id for job in watched + unwatched}
        for job, stop in zip(watched, ways, strict=True):
            stop(containers[job])
            await_job(job)
    for job, stop in zip(unwatched, ways, strict=True):
        stop(containers[job])
    with running_worker():
        endings = [(await_job(job).reason_code, latest_attempt(job).exit_code) for job in containers]
    assert endings == [("lost", None)] * len(containers)
    assert nothing_is_allocated()


def test_a_container_that_someone_restarts_is_lost_and_runs_no_more(docker_plugin, docker_lab, quick_timers):
    api = docker_lab.client.api
    with running_worker():
        jobs = watched, unwatched = [run_script(docker_plugin, OBLIGING) for _ in range(2)]
        containers = {job: running(job).container_id for job in jobs}
        api.stop(containers[watched])
        await_job(watched)
        with suppress(NotFound):  # the second half of a restart, which may come after the verdict
            api.start(containers[watched])
        assert not api.containers(filters={"id": containers[watched]})
    api.restart(containers[unwatched])
    with running_worker():
        assert [reasons(job) for job in jobs] == [["lost"], ["lost"]]
        assert not api.containers(filters={"id": containers[unwatched]})


def test_a_signal_that_a_command_survives_changes_nothing(docker_plugin, docker_lab, worker_service):
    job = run_script(docker_plugin, 'trap "echo saved" USR1; echo ready; sleep 99 & wait; exit 0')
    docker_lab.client.api.kill(running(job).container_id, "SIGUSR1")
    assert (await_job(job).status, output_of(job)) == ("succeeded", b"ready\nsaved\n")


@pytest.fixture
def own_engine(transactional_db, second_docker_lab):
    """A queue on an engine that the test may restart."""
    host = {"name": "second", "url": second_docker_lab.url, "cpu": 64, "memory_gb": 64}
    with removing_containers(second_docker_lab):
        yield make_queue(make_plugin(**DOCKER, attributes={"hosts": [host]}))


def test_a_restart_of_docker_loses_its_jobs_and_starts_no_dependant(own_engine, second_docker_lab, worker_service):
    plain, retried = (
        run_script(own_engine, OBLIGING, replica_count=RUNS),
        run_script(own_engine, OBLIGING_ONCE, retry={"max_attempts": 1}),
    )
    dependant = run_script(own_engine, "true", owner=plain.owner, depends_on=[{"job_id": plain.pk}])
    for replica in range(RUNS):
        await_output(plain, b"ready", replica)
    running(retried)
    # An engine that is shutting down can still take the retry, which would then be lost as well.
    set_queue_state([own_engine.pk], QueueState.PAUSED)
    second_docker_lab.restart()
    set_queue_state([own_engine.pk], QueueState.OPEN)
    assert (reasons(plain), reasons(retried)) == (["lost"] * RUNS, ["lost", None])
    assert await_job(dependant).reason_code == "dependency"


def test_a_restart_with_no_worker_loses_only_the_jobs_that_it_ended(
    own_engine, second_docker_lab, quick_timers, monkeypatch
):
    api = second_docker_lab.client.api
    with running_worker():
        with monkeypatch.context() as patch:
            patch.setattr("plugins.docker.containers.STOP_SIGNAL", None)  # as the first release made containers
            older = run_script(own_engine, OBLIGING)
            running(older)
        cut, stopped = (run_script(own_engine, OBLIGING) for _ in range(2))
        done = [run_script(own_engine, f"trap 'exit {code}' USR1; echo ready; sleep 99 & wait") for code in (0, 3)]
        containers = {job: running(job).container_id for job in (older, cut, stopped, *done)}
    api.stop(containers[stopped])
    for job in done:
        api.kill(containers[job], "SIGUSR1")
        api.wait(containers[job])
    second_docker_lab.restart()
    with running_worker():
        assert [reasons(job) for job in containers] == [["lost"], ["lost"], ["lost"], [None], ["exit_code"]]


def test_a_command_may_exit_255_by_itself(runtime_queue, worker_service):
    job = await_job(run_script(runtime_queue, "exit 255"))
    assert (job.reason_code, latest_attempt(job).exit_code) == ("exit_code", 255)


def test_a_container_that_reads_as_created_after_it_ran_is_lost(docker_plugin, quick_timers, monkeypatch):
    """The patch stands in for a power cut, after which Docker has an older record of the container."""
    with running_worker():
        job = run_script(docker_plugin, OBLIGING_ONCE)
        first = running(job).container_id

    def forgetful(engine, container_id, inspect=DockerEngine.inspect):
        return ContainerState(id=first, phase=Phase.CREATED) if container_id == first else inspect(engine, container_id)

    monkeypatch.setattr(DockerEngine, "inspect", forgetful)
    with running_worker():
        assert reasons(job) == ["lost"]


def test_a_start_in_doubt_across_a_restart_is_lost(own_engine, second_docker_lab, quick_timers, monkeypatch):
    def unanswered(*_):
        raise UnreachableError("timed out")

    with monkeypatch.context() as patch:
        patch.setattr(DockerEngine, "start", unanswered)
        patch.setattr(delays, "LATE_START_SECONDS", 600)
        with running_worker():
            job = run_script(own_engine, "true")
            wait_for(Attempt.objects.filter(job=job, state="starting").exists, "its container to be recorded")
    second_docker_lab.restart()
    with running_worker():
        assert reasons(job) == ["lost"]


def test_a_pod_that_someone_gives_a_deadline_is_lost(kubernetes_queue, kubernetes_lab, namespace, worker_service):
    job = run_script(kubernetes_queue, OBLIGING)
    kubernetes_lab.core.patch_namespaced_pod(
        running(job).container_name, namespace, {"spec": {"activeDeadlineSeconds": 1}}
    )
    assert reasons(job) == ["lost"]


def test_a_process_whose_supervisor_is_told_to_end_is_lost(worker_service):
    queue = make_queue(make_plugin(module_name="plugins.process", class_name="ProcessPlugin"))
    config = make_runtime_config(queue, attributes={"command": ["sh", "-c"]})
    job = make_job(queue=queue, application=config.application, arguments=[f"echo $PPID; {OBLIGING}"])
    attempt = running(job)
    supervisor = psutil.Process(int(output_of(job).split()[0]))
    assert attempt.container_id in supervisor.cmdline()
    supervisor.send_signal(signal.SIGTERM)
    assert reasons(job) == ["lost"]
