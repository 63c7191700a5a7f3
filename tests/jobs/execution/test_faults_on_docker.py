"""Faults between resman and a real Docker engine. A patched call stands in for the network that would cause each."""

from threading import Event

import pytest

from jobs import control, installation
from jobs.catalogue import load_plugin
from jobs.logs import UNREADABLE
from jobs.scheduling.pending_reasons import pending_reasons
from plugins.docker.engine import DockerEngine
from plugins.errors import MustWaitError, UnreachableError
from plugins.values import ContainerSpec, Workload
from tests.support.engine import (
    await_job,
    containers_of,
    nothing_is_allocated,
    output_of,
    remove_container,
    run_script,
    running_worker,
)
from tests.support.simulated import fresh, latest_attempt
from tests.support.waiting import wait_for

pytestmark = pytest.mark.usefixtures("docker_plugin")


@pytest.fixture
def fail_once(monkeypatch):
    def patch(method, *, took_effect, error=None):
        real, calls = getattr(DockerEngine, method), []

        def faulty(*arguments, **options):
            calls.append(method)
            if len(calls) > 1:
                return real(*arguments, **options)
            if took_effect:
                real(*arguments, **options)
            raise error or UnreachableError("timed out")

        monkeypatch.setattr(DockerEngine, method, faulty)

    return patch


@pytest.mark.parametrize(
    ("method", "took_effect"),
    [("create", True), ("create", False), ("start", True), ("inspect", False), ("logs", False)],
)
def test_a_call_that_times_out_leaves_one_container_that_ran_once(
    docker_plugin, docker_lab, worker_service, fail_once, method, took_effect
):
    fail_once(method, took_effect=took_effect)
    job = await_job(run_script(docker_plugin, "echo ran"))
    assert (job.status, job.attempts.count(), output_of(job)) == ("succeeded", 1, b"ran\n")
    assert len(containers_of(docker_lab, job)) == 1


def test_a_start_that_never_arrived_becomes_a_new_attempt_under_a_new_name(
    docker_plugin, docker_lab, worker_service, fail_once
):
    fail_once("start", took_effect=False)
    job = await_job(run_script(docker_plugin, "echo $RESMAN_ATTEMPT"))
    assert (job.status, output_of(job)) == ("succeeded", b"2\n")
    assert list(job.attempts.order_by("number").values_list("reason_code", flat=True)) == ["start_unconfirmed", None]
    assert [each["Id"] for each in containers_of(docker_lab, job)] == [latest_attempt(job).container_id]


def test_an_engine_that_says_to_wait_costs_no_attempt(docker_plugin, worker_service, fail_once):
    fail_once("create", took_effect=False, error=MustWaitError("no capacity just now"))
    job = await_job(run_script(docker_plugin, "true"))
    assert (job.status, job.attempts.count()) == ("succeeded", 1)
    assert job.events.get(kind="attempt_waiting").message == "no capacity just now"


@pytest.mark.parametrize("broken", ["watch", "list"])
def test_either_the_watch_or_the_list_is_enough(docker_plugin, docker_lab, quick_timers, monkeypatch, broken):
    monkeypatch.setattr(DockerEngine, broken, always_broken)
    with running_worker():
        job = await_job(run_script(docker_plugin, "sleep 600"), status="running")
        docker_lab.client.api.kill(latest_attempt(job).container_id)
        assert await_job(job).failed_reason.endswith(
            "was lost: its container was stopped through Docker, with signal 9."
        )


def test_a_container_that_vanished_unseen_is_lost_never_a_success(docker_plugin, docker_lab, quick_timers):
    with running_worker():
        job = await_job(run_script(docker_plugin, "sleep 600"), status="running")
    remove_container(docker_lab, latest_attempt(job).container_id)
    with running_worker():
        assert (await_job(job).reason_code, latest_attempt(job).exit_code) == ("lost", None)
    assert nothing_is_allocated()


@pytest.mark.parametrize("fate", ["exited", "gone"])
def test_cancel_ends_a_job_whose_container_got_there_first(docker_plugin, docker_lab, quick_timers, fate):
    with running_worker():
        job = await_job(run_script(docker_plugin, "sleep 600"), status="running")
    container_id = latest_attempt(job).container_id
    docker_lab.client.api.kill(container_id)
    if fate == "gone":
        remove_container(docker_lab, container_id)
    control.cancel([job.pk], by="admin")
    with running_worker():
        assert await_job(job).reason_code == "cancelled"
    assert nothing_is_allocated()


@pytest.fixture
def endless_pulls(monkeypatch):
    released = Event()
    monkeypatch.setattr(DockerEngine, "pull", lambda *_: released.wait())
    yield
    released.set()


@pytest.mark.usefixtures("endless_pulls", "worker_service")
def test_slow_pulls_hold_up_no_other_job_and_can_be_cancelled(docker_plugin):
    slow = [run_script(docker_plugin, "true", runtime={"image": f"slow:{n}"}, replica_count=2) for n in range(10)]
    wait_for(lambda: pending_reasons([fresh(slow[9])]).get(slow[9].pk) == "pulling slow:9", "the pull to show")
    assert await_job(run_script(docker_plugin, "true")).status == "succeeded"
    control.cancel([job.pk for job in slow], by="admin")
    assert nothing_is_allocated()


@pytest.mark.usefixtures("endless_pulls", "worker_service")
def test_a_pull_that_never_ends_meets_the_start_deadline(docker_plugin, settings, monkeypatch):
    monkeypatch.setattr("jobs.execution.delays.LOOK_AGAIN_SECONDS", 0.1)
    settings.RESMAN_START_DEADLINE_SECONDS = 1
    job = await_job(run_script(docker_plugin, "true", runtime={"image": "slow:1"}))
    assert (job.reason_code, "more than 1 s" in job.failed_reason) == ("image_pull", True)


def test_latest_is_pulled_once_for_each_job_and_other_tags_only_when_missing(
    docker_plugin, docker_lab, worker_service, monkeypatch
):
    repository, pulls, pull = f"{docker_lab.registry}/policy-{installation.key()}", [], DockerEngine.pull
    for tag in ("latest", "1"):
        docker_lab.client.api.tag(docker_lab.image, repository, tag)
        docker_lab.client.api.push(repository, tag)
        docker_lab.client.api.remove_image(f"{repository}:{tag}")
    monkeypatch.setattr(DockerEngine, "pull", lambda self, work: (pulls.append(work.image), pull(self, work)))
    for tag in ("latest", "1", "latest", "1"):
        job = run_script(docker_plugin, "true", runtime={"image": f"{repository}:{tag}"}, replica_count=2)
        assert await_job(job).status == "succeeded"
    assert [image.rpartition(":")[2] for image in pulls] == ["latest", "1", "latest"]


def test_orphans_are_removed_but_not_another_installations(docker_plugin, docker_lab, quick_timers):
    with running_worker():
        job = await_job(run_script(docker_plugin, "true"))

    def stray(key):
        (engine,) = load_plugin(docker_plugin).engines(key)
        spec = ContainerSpec(name=f"resman-{key}-stray", job_id=0, workload=Workload(image=docker_lab.image))
        return engine, engine.create(spec)

    (ours, orphan), (theirs, foreign) = stray(installation.key()), stray(installation.key()[::-1])
    try:
        with running_worker():
            wait_for(lambda: ours.inspect(orphan) is None, "the orphan to go")
        assert theirs.inspect(foreign)
        assert len(containers_of(docker_lab, job)) == 1
    finally:
        theirs.remove(foreign)
        theirs.tidy("")


def always_broken(*_):
    raise UnreachableError("connection reset")


def test_logs_that_cannot_be_read_do_not_change_the_outcome(docker_plugin, worker_service, monkeypatch):
    monkeypatch.setattr("jobs.execution.work_queue.RETRY_SECONDS", (0.01, 0.05))
    monkeypatch.setattr(DockerEngine, "logs", always_broken)
    job = await_job(run_script(docker_plugin, "echo hi"))
    assert (job.status, output_of(job)) == ("succeeded", UNREADABLE)
    assert job.attempts.get().log_missing == ["unreadable"]


def test_a_pull_that_keeps_breaking_meets_the_start_deadline(docker_plugin, worker_service, settings, monkeypatch):
    settings.RESMAN_START_DEADLINE_SECONDS = 1
    monkeypatch.setattr(DockerEngine, "pull", always_broken)
    job = await_job(run_script(docker_plugin, "true", runtime={"image": "broken:1"}))
    assert (job.reason_code, "connection reset" in job.failed_reason) == ("image_pull", True)
