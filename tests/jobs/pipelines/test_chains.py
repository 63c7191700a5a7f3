"""Single jobs that are chained with `after` go on after a failure. The jobs run in simulation."""

import pytest

from jobs import access, control
from jobs.access import controller_tokens
from jobs.catalogue import grants
from jobs.models import Job, Queue, QueueState, Role
from resman.accounts import tokens
from resman.accounts.models import Token
from tests.support.api import Api, ok, refused
from tests.support.outputs import leave
from tests.support.pipelines import body_of, current, given_to, make_pipeline
from tests.support.records import make_job, make_runtime_config, make_user
from tests.support.simulated import simulated_queue

pytestmark = pytest.mark.django_db

FAILED = {"failed_only": True}


@pytest.fixture
def api():
    return Api(make_user())


@pytest.fixture
def queue():
    return simulated_queue()


def submit(api, queue, name, *after, **fields):
    [body] = body_of(queue, **{name: {"after": [job.pk for job in after], **fields}})["steps"]
    return Job.objects.get(pk=ok(api.post("/jobs", body)))


def live():
    return {job.name: job for job in Job.objects.live().order_by("pk")}


def test_ones_own_stopped_jobs_go_on_and_get_the_reruns_outputs(api, queue):
    train = submit(api, queue, "train", outputs=["model"])
    score = submit(api, queue, "score", train)
    submit(api, queue, "report", score)
    submit(api, queue, "waits", depends_on=[{"job_id": train.pk}])
    submit(Api(make_user(is_superuser=True)), queue, "foreign", train)
    control.cancel([submit(api, queue, "cancelled", train).pk], by="test")
    submit(api, queue, "interactive", train, interactive="terminal")
    cleaned = submit(api, queue, "cleaned", train)
    leave(train, {}, code=1)
    control.clean([cleaned.pk], by="test")
    for _ in range(2):
        ok(api.post(f"/jobs/{train.pk}/rerun", FAILED))
        assert (list(live()), Job.objects.live().count()) == (["train", "score", "report"], 3)
        leave(train := live()["train"], {}, code=1)
    ok(api.post(f"/jobs/{train.pk}/rerun", FAILED))

    leave((jobs := live())["train"], {"model": b"1"})
    assert (given_to(jobs["score"]), jobs["report"].after) == ({"model": b"1"}, [jobs["score"].pk])


def test_a_job_after_two_that_failed_goes_on_once_both_do(api, queue):
    first, second = submit(api, queue, "first"), submit(api, queue, "second")
    submit(api, queue, "join", first, second)
    for job in (first, second):
        leave(job, {}, code=1)
    for job in (first, second):
        ok(api.post(f"/jobs/{job.pk}/rerun", FAILED))

    jobs = live()
    assert jobs["join"].after == [jobs["first"].pk, jobs["second"].pk]


def test_jobs_and_pipelines_go_on_after_each_other(api, queue):
    fetch = submit(api, queue, "fetch", outputs=["data"])
    pipeline = make_pipeline(api, queue, train={"after": [fetch.pk]})
    submit(api, queue, "score", current(pipeline)["train"])
    leave(fetch, {}, code=1)
    ok(api.post(f"/jobs/{fetch.pk}/rerun"))
    leave(live()["fetch"], {"data": b"1"})
    ok(api.post(f"/pipelines/{pipeline.pk}/rerun", FAILED))

    jobs = live()
    assert (given_to(jobs["train"]), jobs["score"].after) == ({"data": b"1"}, [jobs["train"].pk])


def test_a_stopped_job_that_is_rerun_follows_the_rerun_of_the_one_that_failed(api, queue):
    train = submit(api, queue, "train", outputs=["model"])
    score = submit(api, queue, "score", train)
    leave(train, {}, code=1)
    ok(api.post(f"/jobs/{train.pk}/rerun"))
    assert list(live()) == ["train"]
    leave(live()["train"], {"model": b"1"})
    ok(api.post(f"/jobs/{score.pk}/rerun", FAILED))

    assert given_to(live()["score"]) == {"model": b"1"}


def test_a_job_that_cannot_go_on_is_named_and_nothing_is_rerun(api, queue):
    train = submit(api, queue, "train")
    score = submit(api, simulated_queue(), "score", train)
    leave(train, {}, code=1)
    Queue.objects.filter(pk=score.queue_id).update(state=QueueState.DRAINING)
    response = api.post(f"/jobs/{train.pk}/rerun", FAILED)

    assert (refused(response), f"#{score.pk} score" in response.text, live()) == (409, True, {})


def test_the_admin_reruns_a_selected_chain_once(queue, client):
    api = Api(make_user(is_staff=True))
    train = submit(api, queue, "train")
    score = submit(api, queue, "score", train)
    leave(train, {}, code=1)
    client.force_login(api.user)
    form = {"_selected_action": [train.pk, score.pk], "action": "rerun_failed", "confirmed": "1"}
    client.post("/admin/jobs/job/", form)

    assert [job.rerun_of for job in Job.objects.live().order_by("pk")] == [train.pk, score.pk]


def test_a_controller_that_goes_on_gains_nothing_from_the_token_that_reran_another_job(api, queue, settings):
    settings.RESMAN_CONTAINER_API_URL = "http://127.0.0.1:1"
    train = submit(api, queue, "train")
    config = make_runtime_config(queue, attributes={"command": ["true"], "api_access": True})
    narrow, _ = tokens.issue(api.user, "narrow", scope=access.Scope.of([queue.pk]))
    make_job(access.limit_to(api.user, narrow.scope), queue, config.application, name="steer", after=[train.pk])
    leave(train, {}, code=1)
    ok(api.post(f"/jobs/{train.pk}/rerun", FAILED))

    secret = controller_tokens.issue(live()["steer"].pk, live()["steer"].internal_id)
    assert access.scope_of(controller_tokens.authenticate(secret)).queue_list == [queue.pk]
    tokens.revoke(Token.objects.filter(pk=narrow.pk))
    assert controller_tokens.authenticate(secret) is None


def test_private_outputs_stay_private_in_the_jobs_that_get_them(api):
    team, viewer = simulated_queue(access="restricted"), Api(make_user())
    grants.give(team, Role.SUBMITTER, user=api.user)
    grants.give(team, Role.VIEWER, user=viewer.user)
    pipeline = make_pipeline(
        api,
        team,
        hidden={"private_workspace": True, "outputs": ["data"]},
        gets={"needs": ["hidden"], "outputs": ["model"]},
        in_turn={"needs": ["gets"], "outputs": ["report"]},
        waits={"needs": ["hidden"], "workspace": False},
        shown={"needs": ["waits"], "outputs": ["public"]},
        also_shown={"needs": ["shown"], "outputs": ["more"]},
    )
    private_job = submit(api, simulated_queue(), "on_open_queue", outputs=["data"])
    jobs = current(pipeline) | {"chained": submit(api, team, "chained", private_job, outputs=["model"])}

    assert [name for name, job in jobs.items() if access.can_read_files(viewer.user, job)] == [
        "waits",
        "shown",
        "also_shown",
    ]
    assert all(access.can_read_files(api.user, job) for job in jobs.values())
