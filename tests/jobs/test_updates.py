"""Changing a live job, and rerunning one with changes. Jobs run in simulation."""

from datetime import datetime, timedelta
from unittest import mock

import pytest
from django.db import connection
from django.db.models import F
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from jobs import control, state
from jobs.catalogue import grants
from jobs.flows.policy import policy_of
from jobs.flows.submitting import deliver_definition
from jobs.models import Attempt, AuditEntry, Job, Queue, Reason, Role
from jobs.state.admission import admit_waiting_jobs
from jobs.updates import JobUpdate, update
from jobs.util import limits
from jobs.util.errors import ConflictError
from plugins.attributes import GIB
from tests.support.api import BASE, Api, faults, ok, refused
from tests.support.flows import definition, finish_op, flow_queue, make_flow, run_op
from tests.support.inputs import make_input
from tests.support.racing import overlap
from tests.support.records import (
    DOCKER,
    allow_any_image,
    make_job,
    make_queue,
    make_runtime_config,
    make_secret,
    make_user,
)
from tests.support.simulated import finish, fresh, latest_attempt, report, simulated_queue, start

pytestmark = pytest.mark.django_db

HOUR = 3600
ONE_CPU = {"resources_requested": {"cpu": 1}}
MORE_TIME = {"add_timeout_seconds": HOUR}


def patch(job, body, user=None):
    return Api(user or job.owner).patch(f"/jobs/{job.pk}", body)


def running(queue=None, owner=None, **request):
    job = make_job(owner, queue or simulated_queue(), **request)
    admit_waiting_jobs()
    start(job)
    return fresh(job)


def updates_of(job):
    return list(job.events.filter(kind="updated").order_by("number").values_list("message", flat=True))


def other_queue(job, runs=None, **queue):
    queue = simulated_queue(**queue)
    make_runtime_config(queue, job.application, **runs or {})
    return queue


def test_time_is_added_once_however_often_it_is_sent_and_the_deadline_moves():
    job = running(timeout_seconds=HOUR)
    api = Api(job.owner)
    before = datetime.fromisoformat(ok(api.get(f"/jobs/{job.pk}"))["deadline"])
    assert before == latest_attempt(job).running_since + timedelta(hours=1)
    for _ in range(2):
        sent = api.client.patch(
            f"{BASE}/jobs/{job.pk}", MORE_TIME, "application/json", headers={"Idempotency-Key": "k"}
        )
        assert datetime.fromisoformat(ok(sent)["deadline"]) == before + timedelta(hours=1)
    ok(patch(job, {"timeout_seconds": 2 * HOUR, "priority": 0, "queue_id": job.queue_id}))  # as it is already
    assert updates_of(job) == [f"Changed by {job.owner}: timeout from 3600 s to 7200 s."]
    [entry] = AuditEntry.objects.filter(action="update", target_type="job")
    assert entry.changes == {"timeout": {"old": "3600 s", "new": "7200 s"}}
    assert ok(patch(job, {"timeout_seconds": None}))["deadline"] is None


def test_a_worker_that_knows_the_old_timeout_cannot_stop_the_job():
    job = running(timeout_seconds=60)
    ok(patch(job, MORE_TIME))
    assert not report(state.TimedOut(latest_attempt(job), 60)).stop_sent
    assert report(state.TimedOut(latest_attempt(job), 3660)).stop_reason == Reason.TIMEOUT
    assert "is being stopped" in patch(job, MORE_TIME).json()["detail"]


def test_a_timeout_keeps_to_the_limits_and_never_stops_the_job_at_once():
    queue = simulated_queue(
        maximum_timeout_seconds=2 * HOUR, spare_utilization_percent=100, spare_max_timeout_seconds=90
    )
    job, spare = running(queue), make_job(queue=queue, spare=True)
    Attempt.objects.update(running_since=F("running_since") - timedelta(minutes=30))
    assert (
        faults(patch(job, MORE_TIME)) == faults(patch(spare, {"timeout_seconds": 91})) == [["body", "timeout_seconds"]]
    )
    assert faults(patch(job, {"add_timeout_seconds": -2 * HOUR})) == [["body", "add_timeout_seconds"]]
    assert faults(patch(job, {"timeout_seconds": 9, **MORE_TIME})) == [["body"]]
    assert faults(patch(job, {"name": "other"})) == [["body", "name"]]
    assert refused(patch(job, {"timeout_seconds": 600})) == 409
    assert ok(patch(job, {"add_timeout_seconds": -HOUR}))["timeout_seconds"] == HOUR
    assert ok(patch(job, {"timeout_seconds": None}))["timeout_seconds"] == 2 * HOUR
    assert faults(patch(make_job(), MORE_TIME)) == [["body", "add_timeout_seconds"]]
    finish(job)
    assert refused(patch(job, {"timeout_seconds": HOUR})) == 409


@pytest.mark.parametrize("budget", ["monthly_budget", "monthly_budget_per_owner"])
def test_no_more_time_is_promised_than_a_budget_has(budget):
    queue = simulated_queue(cpu=4, **{budget: {"cpu_hours": 3}})
    timed = running(queue, timeout_seconds=HOUR, **ONE_CPU)
    untimed = running(queue, timed.owner, **ONE_CPU)
    ok(patch(timed, MORE_TIME))
    assert "budget of 3 CPU-hours" in patch(timed, {"add_timeout_seconds": 9 * HOUR}).json()["detail"]
    assert refused(patch(untimed, {"timeout_seconds": 9 * HOUR})) == 409
    assert (fresh(timed).timeout_seconds, fresh(untimed).timeout_seconds, updates_of(untimed)) == (2 * HOUR, None, [])


def test_a_backfilled_job_cannot_delay_the_job_that_it_passed():
    queue = simulated_queue(cpu=2, backfill_seconds=0)
    first = running(queue, timeout_seconds=2 * HOUR, **ONE_CPU)
    wide = make_job(queue=queue, resources_requested={"cpu": 2})
    admit_waiting_jobs()
    filler = running(queue, timeout_seconds=60, **ONE_CPU)
    assert fresh(wide).blocked_since
    ok(patch(filler, MORE_TIME))  # it still ends in time
    assert "would delay" in patch(filler, MORE_TIME).json()["detail"]
    assert refused(patch(filler, {"timeout_seconds": None})) == 409
    ok(patch(first, {"add_timeout_seconds": 10}))  # it passed no one
    ok(patch(filler, MORE_TIME, make_user(is_superuser=True)))


def test_a_waiting_job_is_resized_under_the_rules_of_submission_and_then_fits():
    queue = simulated_queue(cpu=4, maximum_resources={"cpu": 3, "memory_gb": 8}, maximum_priority=5, env={"A": "old"})
    running(queue, resources_requested={"cpu": 3})
    job = make_job(queue=queue, resources_requested={"cpu": 2, "memory_gb": 1})
    admit_waiting_jobs()
    Queue.objects.update(env={"A": "new"})
    assert faults(patch(job, {"resources_requested": {"cpu": 4}})) == [["body", "resources_requested", "cpu"]]
    assert faults(patch(job, {"priority": 6, **ONE_CPU})) == [["body", "priority"]]
    assert fresh(job).cpu_millis == 2000

    changed = ok(patch(job, {"priority": 5, "resources_requested": {"cpu": 1, "memory_gb": None}}))
    assert (changed["resources_requested"], changed["resources"]["memory_gb"]) == ({"cpu": 1}, 8)
    words = "CPU from 2 to 1; memory from 1 GiB to 8 GiB; priority from 0 to 5"
    assert updates_of(job) == [f"Changed by {job.owner}: {words}."]
    workload = job.steps.get().workload
    assert (workload.resources.cpu_millis, workload.shm_bytes, workload.env["A"]) == (1000, 4 * GIB, "old")
    admit_waiting_jobs()
    assert latest_attempt(job).allocation.cpu_millis == 1000
    for body in ({"priority": 1}, {"hold": True}, {"resources_requested": {"cpu": 0.5}}):
        assert refused(patch(job, body)) == 409


def test_the_rest_of_an_array_is_held_resized_and_released():
    job = running(replica_count=2, parallelism=1, resources_requested={"memory_gb": 1})
    larger = {"resources_requested": {"memory_gb": 2}}
    assert "put it on hold" in patch(job, larger).json()["detail"]
    ok(patch(job, {"hold": True, "priority": -1}))
    finish(job)
    admit_waiting_jobs()
    assert job.attempts.count() == 1
    assert "stays in its queue" in patch(job, {"queue_id": other_queue(job).pk}).json()["detail"]
    ok(patch(job, {"hold": False, **larger}))
    admit_waiting_jobs()
    assert [latest_attempt(job, replica).memory_bytes for replica in (0, 1)] == [GIB, 2 * GIB]


def test_a_retry_keeps_the_memory_that_it_grew_to_unless_that_is_changed():
    job = running(retry={"memory_factor": 2}, resources_requested={"memory_gb": 1})
    report(state.Ended(latest_attempt(job), Reason.OUT_OF_MEMORY, "ran out of memory"))
    assert ok(patch(job, ONE_CPU))["resources"] == {"cpu": 1, "memory_gb": 2, "nvidia_gpu": 0}
    assert ok(patch(job, {"resources_requested": {"memory_gb": 5}}))["resources"]["memory_gb"] == 5


def test_a_moved_job_gets_all_that_the_new_queue_gives_and_keeps_its_files():
    old = simulated_queue(env={"WHERE": "old"})
    make_secret(old, "key", shared=True)
    job = make_job(queue=old, workspace=True, secret_env={"KEY": "key"})
    runs = {"attributes": {"image": "busybox:lab"}}
    new = other_queue(job, runs, plugin=DOCKER, env={"WHERE": "new"}, default_timeout_seconds=60)
    assert faults(patch(job, {"queue_id": new.pk})) == [["body", "secret_env", "KEY"]]
    make_secret(new, "key", shared=True)

    assert ok(patch(job, {"queue_id": new.pk}))["timeout_seconds"] == 60
    moved, step = fresh(job), job.steps.get()
    assert (moved.plugin, moved.workspace_id, moved.workspace.queue) == (new.plugin, job.workspace_id, new)
    assert (step.workload.image, step.workload.env["WHERE"]) == ("busybox:lab", "new")
    assert step.workload.workspace == moved.workspace.workload.workspace == job.workspace.name
    assert moved.workspace.workload.options == step.workload.options
    assert [each["queue_id"] for each in step.secret_references] == [new.pk]
    admit_waiting_jobs()
    assert (latest_attempt(job).engine.plugin, latest_attempt(job).allocation.queue) == (new.plugin, new)


def test_a_move_needs_the_owners_rights_and_widens_nothing():
    job, admin = make_job(queue=simulated_queue()), make_user(is_superuser=True)
    closed, operator = other_queue(job, access="restricted"), make_user()
    grants.give(closed, Role.OPERATOR, user=operator)
    assert faults(patch(job, {"queue_id": closed.pk}, admin)) == [["body", "queue_id"]]
    grants.give(closed, Role.SUBMITTER, user=job.owner)
    assert ok(patch(job, {"queue_id": closed.pk}, admin))["private"] is True
    assert refused(patch(job, {"priority": 1}, operator)) == 404

    shared = make_job(job.owner, closed, job.application)
    assert ok(patch(shared, ONE_CPU, operator))["private"] is False
    assert refused(patch(shared, {"queue_id": job.queue_id}, operator)) == 403
    trusting = {"attributes": {"command": ["true"], "api_access": True}}
    controlling = other_queue(job, trusting, plugin={"attributes": {"api_url": "http://resman.test"}})
    assert "a token" in patch(shared, {"queue_id": controlling.pk}).json()["detail"][0]["msg"]
    assert ok(patch(shared, {"queue_id": job.queue_id}))["private"] is True
    assert refused(patch(job, {"queue_id": other_queue(job, state="draining").pk})) == 409


def test_a_shared_workspace_stays_on_its_plugin():
    parent = make_job(queue=simulated_queue(), workspace=True)
    child = make_job(parent.owner, parent.queue, parent.application, parent_job_id=parent.pk)
    near = make_runtime_config(make_queue(parent.plugin), parent.application).queue
    for job in (parent, child):
        assert faults(patch(job, {"queue_id": other_queue(parent).pk})) == [["body", "queue_id"]]
    assert ok(patch(child, {"queue_id": near.pk}))["parent_job_id"] == parent.pk
    assert (child.steps.get().workload.workspace, fresh(parent.workspace).queue) == (
        parent.workspace.name,
        parent.queue,
    )


def test_a_flow_is_resized_moved_and_given_more_time():
    ops = run_op("first"), run_op("second")
    job = make_flow(flow_queue(), *ops, timeout_seconds=60, op_resources={"second": {"cpu": 2}}, workspace=True)
    ok(patch(job, ONE_CPU))
    assert [step.workload.resources.cpu_millis for step in job.steps.order_by("index")] == [1000, 2000]
    assert policy_of(fresh(job).flow).template.resources.cpu_millis == 1000
    assert faults(patch(job, {"queue_id": flow_queue(attributes={"allowed_images": ["other"]}).pk}))
    ok(patch(job, {"queue_id": (queue := flow_queue()).pk}))
    policy = policy_of(fresh(job).flow)
    assert (policy.queue, policy.template.workspace) == (queue.name, job.workspace.name)
    admit_waiting_jobs()
    finish_op(job, "first")
    deadline = datetime.fromisoformat(ok(patch(job, MORE_TIME))["deadline"])
    assert deadline == fresh(job).wake_at == fresh(job).started_at + timedelta(seconds=3660) > timezone.now()


def test_a_delivered_flow_is_resized_as_it_was_delivered():
    logistics = {"send": {"type": "api-listen", "args": {"endpoint": "unused"}}}
    job = make_flow(flow_queue(), definition=definition(logistics=logistics))
    ok(patch(job, ONE_CPU))
    deliver_definition(job, definition(run_op("late")))
    assert job.steps.get().workload.resources.cpu_millis == 1000
    ok(patch(job, {"resources_requested": {"cpu": 2}}))
    assert job.steps.get().workload.resources.cpu_millis == fresh(job).cpu_millis == 2000


def test_a_sweep_of_a_folder_that_runs_after_another_job_moves_with_all_that_it_has():
    earlier = make_job(queue=allow_any_image(simulated_queue()), outputs=["model"])
    inputs = [{"id": make_input(earlier.owner, code=b"").key}]
    own = {"params": {"lr": ["0.1", "0.2"]}, "arguments": ["{lr}"], "workdir": True, "inputs": inputs}
    job = make_job(earlier.owner, earlier.queue, earlier.application, after=[earlier.pk], **own)
    before, step = ok(Api(job.owner).get(f"/jobs/{job.pk}")), job.steps.get()
    assert faults(patch(job, {"queue_id": other_queue(job).pk})) == [["body", "workdir"]]
    after = ok(patch(job, {"queue_id": allow_any_image(other_queue(job)).pk}))
    assert {name for name in before if before[name] != after[name]} == {"queue_id"}
    assert (job.steps.get().specification, fresh(job).workspace.inputs.count()) == (step.specification, 1)
    assert fresh(job).unmet_dependencies == 1


def test_a_sweep_is_judged_by_its_longest_values_which_are_read_before_admission_is_held_up():
    rows = [{"a": "x" * 100_000, "b": ""}, {"a": "", "b": "y"}, {"a": "", "b": ""}]
    job = make_job(queue=simulated_queue(), params=rows, parallelism=2)
    with CaptureQueriesContext(connection) as queries:
        ok(patch(job, ONE_CPU))
    steps = [word for each in queries for word in ("jobs_paramrow", "advisory") if word in each["sql"]]
    assert (steps[0], set(steps[1:])) == ("jobs_paramrow", {"advisory"})
    assert (fresh(job).cpu_millis, fresh(job).replica_count, fresh(job).parallelism) == (1000, 3, 2)
    crowded = other_queue(job, env={"FILL": "z" * 50_000})
    with mock.patch.object(limits, "MAX_EXEC_BYTES", 120_000):
        assert faults(patch(job, {"queue_id": crowded.pk})) == [["body", "params"]]


def test_a_private_workspace_stays_so_through_a_move_and_a_rerun():
    parent = make_job(queue=simulated_queue(access="restricted"), owner=make_user(is_superuser=True), hold=True)
    other = other_queue(parent, access="restricted")
    for queue in (parent.queue, other):
        grants.give(queue, Role.OPERATOR, user=make_user())
    parent = make_job(parent.owner, parent.queue, parent.application, workspace=True)
    job = make_job(parent.owner, parent.queue, parent.application, parent_job_id=parent.pk, private_workspace=True)
    ok(patch(job, {"queue_id": other.pk}))
    control.cancel([job.pk], "someone")
    again = Job.objects.get(pk=ok(Api(job.owner).post(f"/jobs/{job.pk}/rerun")))
    jobs = [fresh(each) for each in (parent, job, again)]
    assert [(each.private, each.workspace.private) for each in jobs] == [(False, False), (False, True), (False, True)]
    assert len({each.workspace_id for each in jobs}) == 3


@pytest.mark.django_db(transaction=True)
def test_admission_and_a_change_take_turns():
    job = make_job(queue=simulated_queue(cpu=4), **ONE_CPU)

    def resize(cpu):
        return lambda: update(job.owner, job, JobUpdate(resources_requested={"cpu": cpu}))

    _, waited = overlap(resize(2), admit_waiting_jobs)
    assert waited
    assert latest_attempt(job).allocation.cpu_millis == 2000
    job = make_job(queue=job.queue, **ONE_CPU)
    late, waited = overlap(admit_waiting_jobs, resize(2))
    assert waited
    assert isinstance(late.exception(), ConflictError)


def test_a_rerun_takes_the_same_changes():
    job = running(timeout_seconds=HOUR, resources_requested={"cpu": 1, "memory_gb": 1})
    finish(job, 1)
    api, queue = Api(job.owner), other_queue(job, maximum_priority=3)
    changes = {"queue_id": queue.pk, "priority": 3, "resources_requested": {"memory_gb": 2}, **MORE_TIME}
    assert faults(api.post(f"/jobs/{job.pk}/rerun", changes | {"priority": 4})) == [["body", "priority"]]
    again = Job.objects.get(pk=ok(api.post(f"/jobs/{job.pk}/rerun", changes | {"failed_only": True})))
    assert (again.queue, again.priority, again.timeout_seconds) == (queue, 3, 2 * HOUR)
    assert (again.cpu_millis, again.memory_bytes, fresh(job).memory_bytes) == (1000, 2 * GIB, GIB)
    control.cancel([again.pk], "someone")
    assert refused(patch(again, {"priority": 1})) == 409


def test_the_admin_changes_only_what_was_touched(client):
    job = make_job(make_user(is_staff=True), simulated_queue(maximum_priority=5), timeout_seconds=HOUR, **ONE_CPU)
    client.force_login(job.owner)
    form = client.get(f"/admin/jobs/job/{job.pk}/change/").context["update_form"]
    shown = {name: "" if form[name].value() is None else form[name].value() for name in form.fields}
    shown |= {f"initial-{name}": value for name, value in shown.items()}
    ok(patch(job, {"priority": 2}))
    page = f"/admin/jobs/job/{job.pk}/update/"
    assert client.post(page, shown | {"priority": 6}).context["update_form"].errors.keys() == {"priority"}
    assert client.post(page, shown | {"timeout": "soon"}).context["update_form"].errors.keys() == {"timeout"}
    assert client.post(page, shown | {"timeout": "+1h", "memory_gb": "0.5"}).status_code == 302
    job = fresh(job)
    assert (job.priority, job.timeout_seconds, job.resources_requested) == (2, 2 * HOUR, {"cpu": 1, "memory_gb": 0.5})
    admit_waiting_jobs()
    assert list(client.get(f"/admin/jobs/job/{job.pk}/change/").context["update_form"].fields) == ["timeout"]
    assert "only its timeout" in client.post(page, shown | {"cpu": "2"}).text
