import json
from datetime import timedelta
from functools import partial

import pytest
from django.db import connection, transaction
from django.db.models import F
from django.test.utils import CaptureQueriesContext

from jobs import control, pipelines
from jobs.models import Job
from jobs.notifications import channels, occasions
from jobs.state.timeout_warnings import warn_of_timeouts
from tests.support.api import Api, exits, faults, is_interrupted, ok, start
from tests.support.engine import await_job, run_script, running_worker
from tests.support.notifications import told
from tests.support.racing import overlap
from tests.support.records import make_job, make_user
from tests.support.waiting import wait_for


@pytest.fixture
def owner(db, endpoint):
    user = make_user("ada")
    channels.add(user, f"{endpoint.url}/200")
    return user


def body_like(job, **fields):
    return {"name": "new", "queue_id": job.queue_id, "application_id": job.application_id, **fields}


def let_pass(job, minutes):
    job.attempts.update(running_since=F("running_since") - timedelta(minutes=minutes))
    warn_of_timeouts()
    warn_of_timeouts()
    return len(told())


@pytest.mark.parametrize(
    ("notify", "exit_code", "verb"),
    [
        (["end"], 0, "succeeded"),
        (["end", "fail", "end"], 3, "failed"),
        (["fail"], 3, "failed"),
        (["end"], None, "was cancelled"),
        *((notify, code, None) for notify, code in [(["fail"], 0), (["fail"], None), (["timeout-1m"], 3), ([], 3)]),
    ],
)
def test_which_ends_are_told(owner, notify, exit_code, verb):
    job = make_job(owner, name="train", notify=notify)
    if exit_code is None:
        control.cancel([job.pk], by="test")
    else:
        exits(start(job)[0], exit_code)
    assert told() == ([f"Job {job.pk} (train) {verb}"] if verb else [])


def test_a_message_is_stored_with_the_end_and_only_for_the_owner(owner):
    control.cancel([make_job(notify=["end"]).pk], by="ada")
    job = make_job(owner, notify=["end"])
    with transaction.atomic():
        control.cancel([job.pk], by="test")
        assert len(told()) == 1
        transaction.set_rollback(True)
    assert told() == []


def test_the_end_of_a_plain_job_reads_no_channel(owner):
    job = make_job(owner)
    with CaptureQueriesContext(connection) as queries:
        control.cancel([job.pk], by="test")
    assert not any("jobs_notificationchannel" in query["sql"] for query in queries)


def test_a_sweep_sends_one_warning_and_one_end(owner):
    job = make_job(owner, replica_count=4, parallelism=2, timeout_seconds=3600, notify=["end", "fail", "timeout-15m"])
    for codes in ((1, 0), (0, 0)):
        attempts = start(job)
        assert let_pass(job, 50) == 1
        for attempt, code in zip(attempts, codes, strict=True):
            exits(attempt, code)
    assert told("type") == ["job.timeout", "job.failed"]
    assert "3 of 4 replicas succeeded." in told("text")[1]


def test_many_jobs_that_end_together_share_a_message(owner):
    first = make_job(owner, notify=["end"])
    others = [make_job(owner, first.queue, first.application, notify=["end"]) for _ in range(16)]
    control.cancel([job.pk for job in (first, *others)], by="test")
    assert told() == ["17 jobs have ended"]
    assert told("text")[0].endswith("And 2 more.")


@pytest.mark.parametrize(("of_first", "subject"), [(["fail"], "(a of p) failed"), ([], "(b of p) was not run")])
def test_a_failed_step_shares_its_message_with_those_that_it_stops(owner, of_first, subject):
    like = make_job(owner)
    steps = [body_like(like, name="a", notify=of_first)]
    steps += [body_like(like, name=name, needs=[needs], notify=["end"]) for name, needs in ("ba", "cb")]
    pipeline = pipelines.submit(owner, pipelines.parse_pipeline({"name": "p", "steps": steps}))
    exits(start(pipeline.jobs.get(name="a"))[0], 1)
    assert [each.endswith(subject) for each in told()] == [True]
    assert "(c of p) was not run" in told("text")[0]


def submit_steps(owner, notify, **needs):
    like = make_job(owner)
    steps = [body_like(like, name=name, needs=list(needed), notify=notify) for name, needed in needs.items()]
    return pipelines.submit(owner, pipelines.parse_pipeline({"name": "p", "steps": steps}))


def run_step(pipeline, name, exit_code):
    exits(start(pipeline.jobs.filter(name=name).latest("pk"))[0], exit_code)


@pytest.mark.parametrize(("notify", "at_once"), [(["end"], []), (["end", "fail"], ["job.failed"])])
def test_a_pipeline_sends_one_message_for_its_end_and_one_more_when_it_has_gone_on(owner, notify, at_once):
    pipeline = submit_steps(owner, notify, a="", b="a", c="b", d="a")
    run_step(pipeline, "a", 0)
    run_step(pipeline, "b", 3)
    assert told("type") == at_once
    run_step(pipeline, "d", 0)
    assert told()[len(at_once) :] == [f"Pipeline {pipeline.pk} (p) failed"]
    reason, count, _, failed, stopped, _ = told("text")[-1].splitlines()
    assert (reason.startswith("Step b: "), count) == (True, "2 of 4 steps succeeded.")
    assert (failed.endswith("(b of p) failed"), stopped.endswith("(c of p) was not run")) == (True, True)
    pipelines.rerun(owner, pipeline, failed_only=True)
    run_step(pipeline, "b", 0)
    run_step(pipeline, "c", 0)
    assert told()[len(at_once) + 1 :] == [f"Pipeline {pipeline.pk} (p) succeeded"]


def test_two_last_steps_that_end_at_once_send_one_message(transactional_db, owner):
    pipeline = submit_steps(owner, ["end"], a="", b="")
    second, _ = overlap(*(partial(control.cancel, [job.pk], by="test") for job in pipeline.jobs.all()))
    second.result()
    assert told() == [f"Pipeline {pipeline.pk} (p) was cancelled"]


def test_each_warning_comes_once_and_again_before_a_new_deadline(owner):
    job = make_job(owner, name="train", timeout_seconds=7200, notify=["timeout-1h", "timeout-15m"])
    [attempt] = start(job)
    assert [let_pass(job, minutes) for minutes in (59, 2, 40, 5)] == [0, 1, 1, 2]
    assert told()[1].startswith(f"Job {job.pk} (train) reaches its timeout in 1")
    Job.objects.filter(pk=job.pk).update(timeout_seconds=4 * 3600)
    assert [let_pass(job, minutes) for minutes in (0, 70, 55)] == [2, 2, 3]  # the last for both of them
    is_interrupted(attempt)
    start(job)
    assert [let_pass(job, minutes) for minutes in (0, 181)] == [3, 4]
    assert job.events.filter(kind="timeout_warning").count() == 4


def test_a_job_that_waits_or_is_stopped_gets_no_warning(owner):
    job = make_job(owner, timeout_seconds=60, notify=["timeout-1h"])
    assert let_pass(job, 0) == 0
    start(job)
    control.cancel([job.pk], by="test")
    assert let_pass(job, 0) == 0


def test_durations():
    words = ["end", "timeout-90", "timeout-45s", "timeout-1h30m", "timeout-0.5h", "timeout-2d"]
    assert occasions.leads(words) == {90, 45, 5400, 1800, 172800}


def test_a_bad_word_is_refused_at_its_place(owner):
    words = ["start", "timeout", "timeout-", "timeout-0m", "timeout--5m", "timeout-5x", "timeout-999d", "15m", ""]
    reply = Api(owner).post("/jobs", body_like(make_job(owner), notify=["end", *words]))
    assert faults(reply) == [["body", "notify", index + 1] for index in range(len(words))]


def test_a_submitter_is_warned_of_what_will_not_come(db, endpoint):
    api = Api(make_user())
    body = body_like(make_job(api.user), notify=["end"])
    bodies = {"/jobs": body, "/jobs/dry-run": body, "/jobs/batch": [body], "/pipelines": {"name": "p", "steps": [body]}}
    for route, sent in bodies.items():
        assert "no working notification channel" in api.post(route, sent).headers["Warning"], route
    ok(api.post("/notification-channels", {"target": endpoint.url}))
    assert "Warning" not in api.post("/jobs", body).headers
    assert "no timeout" in api.post("/jobs", body | {"notify": ["timeout-1m"]}).headers["Warning"]


def test_a_worker_warns_of_a_containers_timeout_and_tells_of_its_end(docker_plugin, quick_timers, owner, endpoint):
    def heard():
        return sorted(json.loads(request.body)["text"].splitlines()[0] for request in endpoint.requests)

    with running_worker():
        options = {"timeout_seconds": 3600, "stop_grace_seconds": 0, "notify": ["end", "timeout-1h"]}
        job = run_script(docker_plugin, "sleep 600", owner=owner, **options)
        wait_for(heard, "the warning")
        control.cancel([job.pk], by="test")
        await_job(job)
        wait_for(lambda: len(heard()) == 2, "the end")
    assert ("reaches its timeout in" in heard()[0], heard()[1].endswith("was cancelled")) == (True, True)
