"""Submitting, reading and stopping pipelines, through the API. The jobs run in simulation."""

import pytest

from jobs import retention
from jobs.access import controller_tokens
from jobs.catalogue import grants
from jobs.expiry import needed_jobs
from jobs.hosts.liveness import seconds_ago
from jobs.models import AuditEntry, Job, Pipeline, Workspace
from jobs.state.admission import admit_waiting_jobs
from jobs.util import limits
from tests.support.api import BASE, Api, faults, ok, refused
from tests.support.client import Client
from tests.support.outputs import leave
from tests.support.pipelines import body_of, current, make_pipeline
from tests.support.records import make_job, make_runtime_config, make_user
from tests.support.simulated import simulated_queue

pytestmark = pytest.mark.django_db

DIAMOND = {"join": {"needs": ["left", "right"]}, "left": {"needs": ["top"]}, "right": {"needs": ["top"]}, "top": {}}


@pytest.fixture
def api():
    return Api(make_user())


@pytest.fixture
def queue():
    return simulated_queue()


def statuses(api, pipeline):
    read = ok(api.get(f"/pipelines/{pipeline.pk}"))
    return read["status"], {step["name"]: step["reason_code"] or step["status"] for step in read["steps"]}


def test_steps_are_ordinary_jobs_that_follow_those_they_need(api, queue):
    other = simulated_queue()
    config = make_runtime_config(other)
    own = {"queue_id": other.pk, "application_id": config.application_id, "resources_requested": {"cpu": 2}}
    pipeline = make_pipeline(api, queue, **DIAMOND | {"left": {"needs": ["top", "top"], **own}})

    read, jobs = ok(api.get(f"/pipelines/{pipeline.pk}")), current(pipeline)
    assert [(step["name"], step["needs"]) for step in read["steps"]] == [
        *(("top", []), ("left", ["top"]), ("right", ["top"])),
        ("join", ["left", "right"]),
    ]
    left = ok(api.get(f"/jobs/{jobs['left'].pk}"))
    assert (left["queue_id"], left["resources"]["cpu"], left["pipeline_id"]) == (other.pk, 2, pipeline.pk)
    assert left["pending_reason"] == f"it depends on job {jobs['top'].pk} to succeed"
    assert api.get(f"/jobs/{pipeline.pk}").status_code == 404
    assert len(ok(api.get("/jobs", limit=10, filter_exp=f"pipeline_id eq {pipeline.pk}"))) == 4
    assert ok(api.get("/pipelines", limit=10, filter_exp="name eq 'nightly'")) == [read]


def test_a_failed_step_stops_what_needs_it_and_nothing_else(api, queue):
    pipeline = make_pipeline(api, queue, **DIAMOND, last={"needs": ["join"]})
    jobs = current(pipeline)
    assert statuses(api, pipeline)[0] == "pending"
    leave(jobs["top"], {})
    leave(jobs["left"], {}, code=1)

    stopped = {"top": "succeeded", "left": "exit_code", "join": "dependency", "last": "dependency"}
    assert statuses(api, pipeline) == ("running", stopped | {"right": "scheduled"})
    leave(jobs["right"], {})
    assert statuses(api, pipeline) == ("failed", stopped | {"right": "succeeded"})


@pytest.mark.parametrize("route", ["/pipelines", "/pipelines/dry-run"])
@pytest.mark.parametrize(
    ("steps", "place", "words"),
    [
        ({"a": {}, "train": {"needs": ["a", "trian"]}, "trial": {}}, [1, "needs", 1], "Did you mean 'trial'?"),
        ({"a": {"needs": ["a"]}}, [0, "needs", 0], "Step 'a' needs itself"),
        ({"a": {}, "b": {"name": "a"}}, [1, "name"], "An earlier step is named 'a' too"),
        (
            {"z": {}, "a": {"needs": ["z", "b"]}, "b": {"needs": ["c"]}, "c": {"needs": ["a"]}},
            [1, "needs", 1],
            "cycle: 'a' needs 'b', which needs 'c', which needs 'a'",
        ),
        ({"a": {}, "b": {"need": ["a"]}}, [1, "need"], "needs"),
        ({"a": {}, "b": {"needs": "a"}}, [1, "needs"], "list"),
        ({"a": {}, "b": {"outputs": ["out"], "workspace": False}}, [1, "outputs"], "workspace"),
        ({"a": {}, "b": {"needs": ["a"], "queue_id": 10**9}}, [1, "queue_id"], "queue"),
        ({"a": {"after": [10**9]}}, [0, "after", 0], "There is no job"),
        ({}, [], "at least 1"),
        ({str(number): {} for number in range(limits.MAX_STEPS + 1)}, [], f"at most {limits.MAX_STEPS}"),
    ],
)
def test_a_mistake_is_located_at_its_step_and_nothing_is_stored(api, queue, route, steps, place, words):
    response = api.post(route, body_of(queue, **steps))

    assert faults(response) == [["body", "steps", *place]]
    assert words in response.json()["detail"][0]["msg"]
    assert (Job.objects.count(), Pipeline.objects.count()) == (0, 0)


def test_a_refusal_of_a_later_stage_leaves_no_earlier_one(api, queue, settings):
    settings.RESMAN_PENDING_JOBS_PER_USER = 3

    assert refused(api.post("/pipelines", body_of(queue, **DIAMOND))) == 409
    assert (Job.objects.count(), Pipeline.objects.count()) == (0, 0)


def test_a_dry_run_tells_of_each_step_and_stores_nothing(api, queue):
    body = body_of(queue, train={"needs": ["prepare"]}, prepare={"outputs": ["data"], "hold": True})
    train, prepare = ok(api.post("/pipelines/dry-run", body))["steps"]

    assert (train["name"], train["starts_now"], train["reason"]) == ("train", False, "it needs prepare")
    assert (prepare["specification"]["outputs"], "hold" in prepare["reason"]) == (["data"], True)
    assert not any(model.objects.exists() for model in (Job, Pipeline, Workspace))


def test_a_submission_that_is_sent_again_makes_one_pipeline(api, queue):
    body, key = body_of(queue, **DIAMOND), {"Idempotency-Key": "once"}
    first, second = (ok(api.client.post(f"{BASE}/pipelines", body, "application/json", headers=key)) for _ in "12")

    assert (first, Job.objects.count()) == (second, 4)


def test_cancelling_stops_every_live_step_as_cancelled(api, queue):
    pipeline = make_pipeline(api, queue, **DIAMOND)
    leave(current(pipeline)["top"], {})
    admit_waiting_jobs()
    ok(api.post(f"/pipelines/{pipeline.pk}/cancel"))

    assert statuses(api, pipeline) == ("failed", dict.fromkeys(DIAMOND, "cancelled") | {"top": "succeeded"})
    assert AuditEntry.objects.filter(action="cancel").count() == 3
    ok(api.post(f"/pipelines/{pipeline.pk}/clean"))
    assert not pipeline.jobs.filter(clean_requested=False).exists()


def test_only_those_who_see_or_control_every_step_see_or_control_the_pipeline(api, queue):
    other, colleague = simulated_queue(), Api(make_user())
    for each in (queue, other):
        grants.give(each, "submitter", user=api.user)
    grants.give(queue, "operator", user=colleague.user)
    elsewhere = {"queue_id": other.pk, "application_id": make_runtime_config(other).application_id}
    pipeline = make_pipeline(api, queue, a={}, b=elsewhere)

    assert ok(colleague.get(f"/jobs/{current(pipeline)['a'].pk}"))
    assert (colleague.get(f"/pipelines/{pipeline.pk}").status_code, ok(colleague.get("/pipelines", limit=9))) == (
        404,
        [],
    )
    grants.give(other, "viewer", user=colleague.user)
    assert ok(colleague.get(f"/pipelines/{pipeline.pk}"))
    assert refused(colleague.post(f"/pipelines/{pipeline.pk}/cancel")) == 403


def test_a_controllers_steps_are_its_children_with_workspaces_of_their_own(api):
    queue = simulated_queue(plugin={"attributes": {"api_url": "http://127.0.0.1:1"}})
    config = make_runtime_config(queue, attributes={"command": ["true"], "api_access": True})
    parent = make_job(api.user, queue, config.application, workspace=True)
    api.client = Client(headers={"Authorization": f"Bearer {controller_tokens.issue(parent.pk, parent.internal_id)}"})
    pipeline = make_pipeline(api, queue, a={"outputs": ["out"]}, b={"outputs": ["out"]}, c={"needs": ["a"]})

    jobs = current(pipeline).values()
    assert {job.parent_job_id for job in jobs} == {parent.pk}
    assert len({parent.workspace_id, *(job.workspace_id for job in jobs)} - {None}) == 4
    assert statuses(api, pipeline)[0] == "pending"


def test_retention_spares_a_live_pipeline_and_deletes_an_ended_one_as_a_whole(api, queue, settings):
    settings.RESMAN_JOB_RETENTION_DAYS = 1
    pipeline = make_pipeline(api, queue, a={}, b={"needs": ["a"]}, c={"needs": ["b"], "hold": True})
    for name in "ab":
        leave(current(pipeline)[name], {})
    assert set(needed_jobs()) == {job.pk for job in current(pipeline).values()}

    ok(api.post(f"/pipelines/{pipeline.pk}/cancel"))
    Job.objects.update(clean_requested=True, cleaned=True)
    Job.objects.exclude(name="a").update(finished_at=seconds_ago(2 * 24 * 3600))
    assert (retention.delete_jobs(), statuses(api, pipeline)[0]) == (False, "failed")
    Job.objects.update(finished_at=seconds_ago(2 * 24 * 3600))
    while retention.delete_jobs():
        pass
    assert (Job.objects.count(), Pipeline.objects.count()) == (0, 0)
