import json
from datetime import timedelta

import pytest
from django.db import IntegrityError, OperationalError, transaction
from django.test import Client as Browser
from django.utils import timezone

from jobs import access, adoption, control, retention, schedules
from jobs.catalogue import deleting, grants
from jobs.filesets.collecting import collect_filesets
from jobs.models import AuditEntry, ControllerScope, FileSet, Job, Queue, Schedule, ScheduleRun
from jobs.notifications import channels
from jobs.schedules import defining, firing, submitting
from jobs.util.errors import ConflictError
from resman.accounts import tokens
from tests.resman.admin.support import act, messages, url
from tests.support.api import BASE, Api, faults, ok, refused
from tests.support.client import Client
from tests.support.inputs import make_input
from tests.support.notifications import told
from tests.support.racing import overlap
from tests.support.records import DOCKER, make_plugin, make_queue, make_runtime_config, make_user


@pytest.fixture
def api(db):
    return Api(make_user("ada", is_staff=True))


@pytest.fixture
def body(api):
    config = make_runtime_config(make_queue(make_plugin(**DOCKER)), attributes={"image": "busybox"})
    return {"name": "train", "queue_id": config.queue_id, "application_id": config.application_id}


def create(api, body, name="nightly", **fields):
    """Its times are half a day away, so that none passes during a test."""
    cron = f"0 {(timezone.now().hour + 12) % 24} * * *"
    made = ok(
        api.post("/schedules", {"name": name, "cron": cron, "pipeline" if "steps" in body else "job": body} | fields)
    )
    return f"/schedules/{made['id']}"


def fall_due(**ago):
    Schedule.objects.exclude(next_run_at=None).update(next_run_at=timezone.now() - timedelta(seconds=1, **ago))


def fire(**ago):
    fall_due(**ago)
    schedules.fire_due()
    schedules.fire_due()


def outcomes():
    return list(ScheduleRun.objects.order_by("pk").values_list("outcome", flat=True))


def end_jobs():
    control.cancel(Job.objects.values_list("pk", flat=True), by="test")


def with_scope(user, **scope):
    api = Api(user)
    api.client = Client(headers={"Authorization": f"Bearer {tokens.issue(user, 'scoped', **scope)[1]}"})
    return api


def test_a_time_submits_the_body_as_its_owner_and_is_skipped_while_that_is_live(api, body):
    route = create(api, body | {"env": {"A": "hidden-value"}, "labels": {"team": "a"}}, timezone="etc/utc")
    schedules.fire_due()
    assert outcomes() == []
    fire()
    job, read = Job.objects.get(), ok(api.get(route))
    assert (job.owner, job.token_id, job.env) == (api.user, read["token_id"], {"A": "hidden-value"})
    assert job.labels == {"team": "a", "resman.schedule": "nightly"}
    assert (read["timezone"], read["last_run"]["job_id"], read["last_run"]["status"]) == ("Etc/UTC", job.pk, "pending")
    fire()
    assert ok(api.get(route))["last_run"]["message"] == f"Job {job.pk} of an earlier run is still live."
    end_jobs()
    fire()
    ok(api.patch(route, {"allow_overlap": True}))
    fire()
    assert outcomes() == ["submitted", "skipped", "submitted", "submitted"]
    assert "hidden-value" not in str(list(AuditEntry.objects.values()))


def test_a_sweep_keeps_the_order_and_the_spelling_of_its_params(api, body):
    sweep = json.dumps(body)[:-1] + ', "params": {"learning_rate": [1e-3, 0.10], "bs": [8, 16]}}'
    ok(api.post("/schedules", f'{{"name": "nightly", "cron": "@yearly", "job": {sweep}}}'))
    [listed] = ok(api.get("/schedules", limit=1))
    assert list(listed["job"]["params"].items()) == [("learning_rate", ["1e-3", "0.10"]), ("bs", ["8", "16"])]
    fire()
    scheduled, direct = (
        api.get(f"/jobs/{pk}/results", limit=4) for pk in (Job.objects.get().pk, ok(api.post("/jobs", sweep)))
    )
    assert ok(scheduled) == ok(direct)


def test_each_option_of_a_job_survives_being_stored(api, body):
    options = {
        "retry": {"max_attempts": 2},
        "resources_requested": {"cpu": 0.5},
        "env": {"A": "x" * 5000},
        "hold": True,
    }
    create(api, body | options | {"attributes": {"experiment": [1]}, "outputs": ["out"], "notify": ["end"]})
    stored = ok(api.get("/schedules", limit=1))[0]["job"]
    assert stored == body | options | {"attributes": {"experiment": [1]}, "outputs": ["out"], "notify": ["end"]}


def test_a_pipeline_is_live_until_its_last_step_ends(api, body):
    route = create(api, {"name": "p", "steps": [body | {"name": "a"}, body | {"name": "b"}]})
    fire()
    control.cancel([Job.objects.get(name="a").pk], by="test")
    fire()
    end_jobs()
    fire()
    runs = ok(api.get(f"{route}/runs", limit=10))
    assert [run["status"] or run["outcome"] for run in runs] == ["failed", "skipped", "pending"]
    assert (
        Job.objects.filter(pipeline=runs[2]["pipeline_id"], labels__contains={schedules.LABEL: "nightly"}).count() == 2
    )


@pytest.mark.parametrize(
    ("fields", "outcome", "message"),
    [
        ({}, "submitted", "Made up for after an outage."),
        ({"catch_up": False}, "skipped", "No worker ran at that time."),
        ({"catch_up": False, "cron": "* * * * *"}, "submitted", ""),  # the latest of its times is not late
    ],
)
def test_an_outage_gets_one_run(api, body, fields, outcome, message):
    create(api, body, allow_overlap=True, **fields)
    fall_due(days=30)
    began = timezone.now()
    schedules.fire_due()
    assert list(ScheduleRun.objects.values_list("outcome", "message")) == [(outcome, message)]
    assert Schedule.objects.get().next_run_at > began


@pytest.mark.parametrize("has_ended", [True, False])
def test_after_an_outage_it_waits_to_learn_whether_the_last_run_has_ended(api, body, monkeypatch, has_ended):
    create(api, body)
    fire()
    fire(hours=3)
    assert outcomes() == ["submitted"]
    if has_ended:
        end_jobs()
    else:
        monkeypatch.setattr(firing, "OBSERVING_SECONDS", 0)
    schedules.fire_due()
    assert (outcomes(), schedules.DUE.exists()) == (["submitted", "submitted" if has_ended else "skipped"], False)


def test_its_owner_is_told_once_of_a_job_that_has_long_held_it_up(api, body, endpoint):
    channels.add(api.user, endpoint.url)
    create(api, body)
    fire(), fire()
    assert told() == []
    Job.objects.update(created_at=timezone.now() - timedelta(hours=23))
    fire(), fire()
    [text] = told("text")
    assert text.startswith(f"Job {Job.objects.get().pk} of an earlier run has been live for over 12 hours.")


def test_a_revocation_names_the_schedules_and_channels_that_it_stops(api, body, endpoint):
    channel = ok(api.post("/notification-channels", {"target": endpoint.url}))
    create(api, body)
    create(Api(make_user()), body, "another")
    warning = api.delete(f"/tokens/{channel['token_id']}").headers["Warning"]
    assert "(1): nightly (of ada)" in warning
    assert f"(1): slack channel {channel['id']} (of ada)" in warning


def test_a_pause_is_not_an_outage(api, body):
    route = create(api, body)
    fall_due(days=3)
    assert ok(api.post(f"{route}/pause"))["paused"]
    assert ok(api.patch(route, {"timezone": "Europe/Berlin"}))["paused"]
    schedules.fire_due()
    assert not ok(api.post(f"{route}/resume"))["paused"]
    schedules.fire_due()
    assert outcomes() == []
    audited = AuditEntry.objects.filter(target_type="schedule").order_by("pk")
    assert [each.action for each in audited] == ["create", "pause", "update", "resume"]


def test_two_workers_fire_a_time_once(transactional_db, api, body):
    create(api, body, allow_overlap=True)
    fall_due()
    second, waited = overlap(schedules.fire_due, schedules.fire_due)
    assert (second.result(), waited, Job.objects.count()) == (None, False, 1)
    run = ScheduleRun.objects.get()
    Schedule.objects.update(next_run_at=run.due_at)  # as after a clock that was set back
    schedules.fire_due()
    assert (Job.objects.count(), schedules.DUE.exists()) == (1, False)
    with pytest.raises(IntegrityError), transaction.atomic():
        run.schedule.runs.create(due_at=run.due_at, outcome="submitted")


def test_a_firing_that_breaks_off_leaves_nothing_and_holds_up_no_other(transactional_db, api, body, monkeypatch):
    def store(run, real=firing._store):
        if run.schedule.name == "first":
            raise OperationalError("the connection is lost")
        real(run)

    create(api, body, "first"), create(api, body, "second")
    with monkeypatch.context() as patch:
        patch.setattr(firing, "_store", store)
        fire()
    assert [job.labels[schedules.LABEL] for job in Job.objects.all()] == ["second"]
    schedules.fire_due()
    assert (outcomes(), Job.objects.count()) == (["submitted"] * 2, 2)


def test_a_refusal_is_shown_and_told_once_and_holds_up_no_other(api, body, endpoint):
    channels.add(api.user, endpoint.url)
    queue, other = Queue.objects.get(), make_runtime_config()
    route = create(api, body, allow_overlap=True)
    create(api, body | {"queue_id": other.queue_id, "application_id": other.application_id}, "other")
    grants.give(queue, "viewer", user=api.user)
    fire()
    fire()
    last = ok(api.get(route))["last_run"]
    assert (last["outcome"], Job.objects.get().queue_id) == ("refused", other.queue_id)
    assert told() == ["Schedule nightly could not submit"]
    assert last["message"] in told("text")[0]
    assert last["message"] in api.post(f"{route}/run-now").json()["detail"]
    grants.give(queue, "submitter", user=api.user)
    fire()
    assert ok(api.get(route))["last_run"]["outcome"] == "submitted"


def test_an_unexpected_error_is_a_refusal_too(api, body, monkeypatch):
    create(api, body)
    monkeypatch.setattr(submitting, "submit", lambda schedule: 1 / 0)
    fire()
    assert outcomes() == ["refused"]


def test_it_ends_with_its_token_until_its_owner_resumes_it(api, body):
    route, admin = create(api, body), Api(make_user(is_superuser=True))
    tokens.revoke(api.user.tokens.all())
    fire()
    api = Api(api.user)
    assert ok(api.get(route))["problem"] == ScheduleRun.objects.get().message == schedules.NO_TOKEN
    assert [refused(admin.post(f"{route}/{verb}")) for verb in ("resume", "run-now")] == [409, 409]
    assert ok(api.post(f"{route}/resume"))["problem"] is None
    fire()
    assert outcomes() == ["refused", "submitted"]


def test_a_scoped_token_sees_and_passes_on_only_its_queues(api, body):
    other = make_runtime_config()
    other.attributes |= {"api_access": True}
    other.save()
    other.queue.plugin.attributes = {"api_url": "http://127.0.0.1:1"}
    other.queue.plugin.save()
    scoped = with_scope(api.user, scope=access.Scope.of([other.queue_id]), expires_at=timezone.now() + timedelta(1))
    hidden = create(api, body, "whole")
    assert faults(scoped.post("/schedules", {"name": "a", "cron": "@daily", "job": body})) == [
        ["body", "job", "queue_id"]
    ]
    route = create(scoped, body | {"queue_id": other.queue_id, "application_id": other.application_id})
    assert "Your token expires" in scoped.patch(route, {}).headers["Warning"]
    assert [each["name"] for each in ok(scoped.get("/schedules", limit=10))] == ["nightly"]
    assert refused(scoped.get(hidden)) == 404
    job_id = ok(api.post(f"{route}/run-now"))["job_id"]
    assert list(ControllerScope.objects.values_list("job", "queue_ids")) == [(job_id, [other.queue_id])]


def test_a_deactivated_owner_fires_nothing_even_once_active_again(api, body):
    create(api, body)
    Schedule.objects.update(token=None)  # as an OIDC user's
    fall_due()
    admin, user = Api(make_user(is_superuser=True)), f"/users/{api.user.pk}"
    assert [each["name"] for each in ok(admin.put(user, {"active": False}))["ended"]["schedules"]] == ["nightly"]
    ok(admin.put(user, {"active": True}))
    schedules.fire_due()
    assert (outcomes(), Schedule.objects.get().paused) == ([], True)


def test_its_inputs_stay_for_as_long_as_it_has_them(api, body):
    def survivors():
        FileSet.objects.update(used_at=timezone.now() - timedelta(days=365))
        collect_filesets()
        return list(FileSet.objects.all())

    first = make_input(api.user, a=b"1")
    route = create(api, body | {"inputs": [{"id": first.key}]})
    assert survivors() == [first]
    assert ok(api.get(f"/inputs/{first.key}"))["in_use"]
    assert "schedule nightly" in api.delete(f"/inputs/{first.key}").json()["detail"]
    second = make_input(api.user, a=b"2")
    ok(api.patch(route, {"pipeline": {"name": "p", "steps": [body | {"inputs": [{"id": second.key}] * 2}]}}))
    assert survivors() == [second]
    assert api.delete(route).status_code == 204
    assert survivors() == []


def test_run_now_leaves_the_times_and_overlaps_only_by_force(api, body, monkeypatch):
    monkeypatch.setattr(firing, "RUNS_KEPT", 2)
    route = create(api, body)
    next_run_at = ok(api.get(route))["next_run_at"]
    replies = [
        ok(api.client.post(f"{BASE}{route}/run-now", "", "application/json", headers={"Idempotency-Key": "k"}))
        for _ in range(2)
    ]
    assert (replies[0], replies[0]["message"]) == (replies[1], "Asked for by ada.")
    assert refused(api.post(f"{route}/run-now")) == 409
    forced = [ok(api.post(f"{route}/run-now", {"force": True})) for _ in range(2)]
    assert (ok(api.get(f"{route}/runs", limit=10)), Job.objects.count()) == (forced, 3)
    assert ok(api.get(route))["next_run_at"] == next_run_at


def test_a_new_body_keeps_a_time_that_is_due_and_a_new_cron_moves_it(api, body):
    route = create(api, body)
    fall_due()
    ok(api.patch(route, ok(api.get(route)) | {"job": body | {"name": "edited"}}))
    schedules.fire_due()
    assert Job.objects.get().name == "edited"
    assert "-02-29T05:07" in ok(api.patch(route, {"cron": "7  5 29 feb *"}))["next_run_at"]
    before = ok(api.get(route))
    for change, field in [({"job": None}, "job"), ({"name": "other"}, "name"), ({"cron": None}, "cron")]:
        assert faults(api.patch(route, change)) == [["body", field]]
    assert ok(api.get(route)) == before


def test_what_is_wrong_is_refused_at_creation(api, body, monkeypatch):
    good, steps = {"name": "a", "cron": "@daily", "job": body}, {"name": "p", "steps": [body | {"needs": ["x"]}]}
    for change, place in [
        ({"name": "12"}, ["name"]),
        ({"cron": "0 2 * *"}, ["cron"]),
        ({"timezone": "Mars"}, ["timezone"]),
        ({"job": None}, ["job"]),
        ({"pipeline": steps}, ["job"]),
        ({"job": body | {"priorty": 1}}, ["job", "priorty"]),
        ({"job": body | {"interactive": "terminal"}}, ["job"]),
        ({"job": body | {"labels": None}}, ["job", "labels"]),
        ({"job": body | {"queue_id": 10**9}}, ["job", "queue_id"]),
        ({"job": body | {"inputs": [{"id": make_input(make_user(), a=b"1").key}]}}, ["job", "inputs", 0, "id"]),
        ({"job": None, "pipeline": steps}, ["pipeline", "steps", 0, "needs", 0]),
    ]:
        assert faults(api.post("/schedules", good | change)) == [["body", *place]], change
    ok(api.post("/schedules", good))
    assert refused(api.post("/schedules", good)) == 409
    ok(Api(make_user()).post("/schedules", good))
    monkeypatch.setattr(defining, "MAX_PER_OWNER", 1)
    assert refused(api.post("/schedules", good | {"name": "b"})) == 409
    assert (Schedule.objects.count(), Job.objects.count()) == (2, 0)


def test_the_admin_pauses_runs_and_deletes(api, body):
    create(api, body)
    browser, schedule = Browser(), Schedule.objects.get()
    browser.force_login(api.user)
    said = [messages(act(browser, name, [schedule]))[-1][1] for name in ("pause", "run_now", "run_now")]
    assert (said[:2], "still live" in said[2]) == (["Paused nightly.", "Ran nightly."], True)
    assert Schedule.objects.get().paused
    assert browser.post(url(Schedule, "delete", schedule.pk), {"post": "yes"}).status_code == 302
    assert (Schedule.objects.count(), Job.objects.live().count()) == (0, 1)


def test_an_adopted_database_repeats_no_run_of_its_original(api, body):
    path = create(api, body)
    fall_due(hours=30)
    adoption.take_over(force=True)
    schedules.fire_due()
    assert (outcomes(), Job.objects.count(), ok(api.get(path))["paused"]) == (["skipped"], 0, False)
    adoption.separate(force=True)
    assert ok(api.get(path))["paused"]


def test_retention_keeps_the_jobs_that_its_runs_wait_for(api, body, settings):
    settings.RESMAN_JOB_RETENTION_DAYS = 1
    first, continuing, _ = (ok(api.post("/jobs", body)) for _ in range(3))
    Job.objects.filter(pk=continuing).update(rerun_of=first, only_replicas=[0])
    route = create(api, body | {"after": [continuing]})
    end_jobs()
    Job.objects.update(finished_at=timezone.now() - timedelta(days=2), clean_requested=True, cleaned=True)

    def kept():
        while retention.delete_jobs():
            pass
        return set(Job.objects.values_list("pk", flat=True))

    assert kept() == {first, continuing}
    ok(api.patch(route, {"job": body}))
    assert kept() == set()


def test_its_queue_cannot_be_deleted_under_it(api, body):
    route, queue = create(api, body), Queue.objects.get(pk=body["queue_id"])
    with pytest.raises(ConflictError, match="in use by 1 schedule"):
        deleting.delete(queue)
    api.delete(route)
    deleting.delete(queue)
    assert not Queue.objects.current().exists()
