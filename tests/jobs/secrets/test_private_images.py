"""An image that one login has pulled serves nobody else from a host's cache."""

from contextlib import suppress

import pytest
from django.db.models import Q
from django.utils import timezone
from docker.errors import NotFound

from jobs import control, private_images
from jobs.execution.assignments import load_assignments
from jobs.models import Attempt, PrivateImage, Step
from jobs.state.admission import admit_waiting_jobs
from jobs.submission.job_options import parse_request
from jobs.submission.submitting import submit
from tests.jobs.execution.test_images import repository
from tests.support.engine import await_job, run_script
from tests.support.flows import ANY_IMAGE, flow_queue, make_flow, run_op
from tests.support.markets import require
from tests.support.migrations import before_migration
from tests.support.records import make_queue, make_secret, make_user
from tests.support.registry import LOGIN
from tests.support.waiting import wait_for

__all__ = ["repository"]


def own_image_job(queue, image, owner=None, **attributes):
    attributes = {"image": image, "command": ["sh", "-c", "true"], "pull_policy": "if_missing", **attributes}
    return submit(owner or make_user(), parse_request({"name": "own", "queue_id": queue.pk, "attributes": attributes}))


def with_login(server, **login):
    owner = make_user()
    make_secret(owner, "login", registry={"server": server, **LOGIN, **login})
    return {"owner": owner, "registry_secret": "login"}


def reasons(*jobs):
    return [await_job(job).reason_code for job in jobs]


def is_refused(job):
    """A cluster goes on trying for a while, which is not waited for."""
    told = job.attempts.filter(Q(message__icontains="pull") & Q(message__icontains="auth") | Q(state="succeeded"))
    return wait_for(told.first, "the registry's answer", 90).state != "succeeded"


def open_queue(like):
    return make_queue(like.plugin, attributes={**like.attributes, **ANY_IMAGE})


def unplaced_job(queue, image, **attributes):
    """Its Pod finds no node."""
    nowhere = {**queue.attributes, **ANY_IMAGE, "node_selector": {"absent": "label"}}
    job = own_image_job(make_queue(queue.plugin, attributes=nowhere), image, **attributes)
    wait_for(job.attempts.filter(message__contains="Unschedulable").exists, "the scheduler")
    return job


@pytest.fixture
def pulls(monkeypatch):
    """The images that a stand-in for Docker's pull is asked for."""
    asked = []
    monkeypatch.setattr("plugins.docker.engine.DockerEngine.pull", lambda _, workload: asked.append(workload.image))
    return asked


def test_no_spelling_runs_what_anothers_login_pulled(
    docker_plugin, docker_lab, private_image, registry, worker_service
):
    queue, name = flow_queue(docker_plugin), private_image.name
    assert reasons(own_image_job(queue, name, **with_login(registry.server, password="wrong"))) == ["image_pull"]
    assert not PrivateImage.objects.exists()
    login = with_login(registry.server)
    assert reasons(own_image_job(queue, name, **login)) == [None]

    image_id = docker_lab.client.api.inspect_image(name)["Id"]
    spellings = [name, f"{name}:latest", f"{name}@{private_image.digest}", image_id, image_id[7:19]]
    others = [own_image_job(queue, each, pull_policy="never") for each in spellings]
    others += [make_flow(queue, run_op("a", image=name))]
    others += [run_script(queue, "true", runtime={"image": name, "pull_policy": "never"})]
    others += [own_image_job(queue, f"{docker_lab.registry}/elsewhere@{private_image.digest}")]
    assert reasons(*others) == ["image_pull"] * 8
    pinned = f"{name}:latest@{private_image.digest}"
    assert reasons(own_image_job(queue, name, **login), own_image_job(queue, pinned, **login)) == [None, None]


def test_a_queues_login_serves_its_own_jobs_alone(private_image, runtime_queue, worker_service):
    image, queue, other = f"{private_image.name}@{private_image.digest}", *map(open_queue, [runtime_queue] * 2)
    wait_for(require(queue, name=image, **LOGIN).prefetches.filter(state="ready").exists, "the image")
    inside, outside = own_image_job(queue, image), own_image_job(other, image)
    assert (reasons(inside), is_refused(outside)) == ([None], True)


def test_a_node_serves_no_one_what_a_login_pulled(private_image, registry, kubernetes_queue, worker_service):
    queue = open_queue(kubernetes_queue)
    assert reasons(own_image_job(queue, private_image.name, **with_login(registry.server))) == [None]
    assert PrivateImage.objects.get().pulled
    assert is_refused(own_image_job(queue, private_image.name))


def test_a_public_image_that_a_login_pulled_runs_for_all(docker_plugin, docker_lab, repository, worker_service):
    queue = flow_queue(docker_plugin)
    repository.publish("1")
    try:
        assert reasons(own_image_job(queue, repository.name, **with_login(docker_lab.registry))) == [None]
        assert PrivateImage.objects.get().pulled
        pinned = f"{repository.name}@{Attempt.objects.get().image_digest}"
        assert reasons(own_image_job(queue, repository.name), own_image_job(queue, pinned)) == [None, None]
    finally:
        with suppress(NotFound):
            docker_lab.client.api.remove_image(repository.name, force=True)


def test_a_login_that_pulled_nothing_marks_nothing(docker_plugin, docker_lab, repository, worker_service):
    repository.build("mine")
    queue, login = flow_queue(docker_plugin), with_login(docker_lab.registry)
    job = run_script(queue, "true", runtime={"image": repository.name}, owner=login.pop("owner"), attributes=login)
    assert (reasons(job), PrivateImage.objects.exists()) == ([None], False)


def test_a_job_that_waited_to_start_is_guarded_anew(docker_plugin, worker_service, monkeypatch, pulls):
    """The image becomes private after the attempt was loaded."""
    monkeypatch.setattr("jobs.execution.image_guard.GUARD_SECONDS", 0)
    puller = make_user()

    def mark_first(runner):
        private_images.confirm("lab.invalid/app", puller.pk)
        return False

    monkeypatch.setattr("jobs.execution.attempt_runner.AttemptRunner._awaits_first_replica", mark_first)
    await_job(own_image_job(flow_queue(docker_plugin), "lab.invalid/app:1", pull_policy="never"))
    assert pulls == ["lab.invalid/app:1"]


@pytest.mark.parametrize(
    ("pulled", "server", "policy"),
    [(False, None, "if_missing"), (True, None, "always"), (True, "a.test", "if_missing"), (True, "b.test", "always")],
)
def test_a_configured_image_is_pulled_unless_its_login_is_configured_too(db, pulled, server, policy):
    queue, runtime = flow_queue(), {"image": "a.test/app:1"}
    PrivateImage.objects.create(repository="a.test/app", owner=make_user(), pulled=pulled)
    if server:
        runtime["registry_secret"] = make_secret(queue, "login", registry={"server": server, **LOGIN}).name
    job = run_script(queue, "true", runtime=runtime)
    admit_waiting_jobs()
    [assignment] = load_assignments([job.attempts.get().pk])
    assert assignment.guarded().pull_policy == policy


def test_the_upgrade_marks_what_stored_jobs_and_queues_have_pulled(db):
    queue, login = flow_queue(), with_login("a.test")
    make_secret(queue, "elsewhere", registry={"server": "b.test", **LOGIN})
    ran, _, refused = (own_image_job(queue, f"a.test/{name}:1", **login) for name in ("ran", "unsure", "refused"))
    own_image_job(queue, "a.test/no-login:1")
    run_script(queue, "true", runtime={"image": "a.test/other-login:1", "registry_secret": "elsewhere"})
    admit_waiting_jobs()
    own_image_job(queue, "a.test/waiting:1", **login)
    assert Attempt.objects.count() == 5
    Step.objects.filter(job=ran).update(pinned_image=f"a.test/ran:1@sha256:{'0' * 64}")
    refused.attempts.update(reason_code="image_pull")
    require(queue, name="a.test/required:1", **LOGIN)
    require(queue, name="a.test/public:1")
    owner_id = login["owner"].pk

    with before_migration("private_images") as apps:
        apps.get_model("jobs", "PrivateImage").objects.create(repository="a.test/flow", owner_id=owner_id)
    assert set(PrivateImage.objects.values_list("repository", "owner", "pulled")) == {
        ("a.test/flow", owner_id, True),
        ("a.test/ran", owner_id, True),
        ("a.test/unsure", owner_id, False),
        ("a.test/required", None, False),
    }


def test_a_local_build_runs_although_another_tag_of_its_repository_is_private(
    docker_plugin, docker_lab, repository, worker_service
):
    queue, local = flow_queue(docker_plugin), f"{repository.name}:local"
    repository.build("mine", local)
    PrivateImage.objects.create(repository=repository.name, owner=make_user(), pulled=True)
    jobs = [own_image_job(queue, local), run_script(queue, "true", runtime={"image": local})]
    assert reasons(*jobs, make_flow(queue, run_op("a", "true", image=local))) == [None] * 3


def test_a_job_waits_for_the_answer_to_anothers_login_and_not_for_later_ones(runtime_queue, docker_lab, worker_service):
    first = private_images.mark(docker_lab.image, make_user().pk)
    job = own_image_job(open_queue(runtime_queue), docker_lab.image)
    wait_for(job.attempts.filter(message__contains="with a login").exists, "the wait")
    private_images.mark(docker_lab.image, make_user().pk)
    private_images.unmark(first)
    assert reasons(job) == [None]


def test_a_pull_that_got_no_answer_counts_as_one_that_succeeded(docker_plugin, worker_service, pulls):
    long_ago = timezone.now() - private_images.ANSWER_TIME
    PrivateImage.objects.create(repository="lab.invalid/app", owner=make_user(), created_at=long_ago)
    await_job(own_image_job(flow_queue(docker_plugin), "lab.invalid/app:1", pull_policy="never"))
    assert pulls == ["lab.invalid/app:1"]


def test_a_wrong_login_leaves_no_mark_when_its_pod_is_cancelled(
    private_image, registry, kubernetes_queue, worker_service
):
    job = own_image_job(open_queue(kubernetes_queue), private_image.name, **with_login(registry.server, password="x"))
    wait_for(job.attempts.filter(host_confirmed=True).exists, "the Pod's node")
    control.cancel([job.pk], by="admin")
    assert (reasons(job), PrivateImage.objects.exists()) == (["cancelled"], False)


def test_a_pod_that_has_no_node_marks_nothing(kubernetes_queue, worker_service):
    job = unplaced_job(kubernetes_queue, "lab.invalid/app:1", **with_login("lab.invalid"))
    assert not PrivateImage.objects.exists()
    control.cancel([job.pk], by="admin")
    assert (reasons(job), PrivateImage.objects.exists()) == (["cancelled"], False)


def test_a_pod_that_waited_before_the_first_pull_is_replaced(kubernetes_queue, worker_service, monkeypatch):
    monkeypatch.setattr("jobs.execution.delays.LOOK_AGAIN_SECONDS", 0.3)
    job = unplaced_job(kubernetes_queue, "lab.invalid/app:1")
    private_images.confirm("lab.invalid/app", make_user().pk)
    wait_for(job.attempts.filter(number=2, launched_at__isnull=False).exists, "another Pod")
    assert job.attempts.get(number=1).reason_code == "start_unconfirmed"
    control.cancel([job.pk], by="admin")
    assert (reasons(job), job.attempts.count()) == (["cancelled"], 2)
