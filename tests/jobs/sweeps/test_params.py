"""Which values a sweep's replicas get, and what is refused."""

import json

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from jobs import reruns
from jobs.execution.assignments import load_assignments
from jobs.models import Job, ParamRow
from jobs.state.admission import admit_waiting_jobs
from tests.support.api import Api, faults, ok
from tests.support.records import make_job, make_runtime_config, make_secret, make_user
from tests.support.simulated import finish, fresh, latest_attempt, simulated_queue

GRID = {"lr": ["0.10", "1e-3"], "bs": ["007", "", "{lr}"]}


@pytest.fixture
def queue(db):
    return simulated_queue(attributes={"allowed_images": ["*"]}, env={"lr": "the queue's"})


@pytest.fixture
def api(db):
    return Api(make_user())


def body(queue, **fields):
    return {"name": "sweep", "queue_id": queue.pk, "attributes": {"image": "busybox", "command": ["true"]}, **fields}


def assignments(job):
    admit_waiting_jobs()
    return load_assignments(job.attempts.values_list("pk", flat=True))


def values(job):
    return {each.attempt.replica: (each.workload.env["lr"], each.workload.env["bs"]) for each in assignments(job)}


def test_a_grid_runs_each_combination_and_retries_and_reruns_keep_theirs(queue):
    job = make_job(queue=queue, params=GRID, retry={"max_attempts": 2})
    expected = dict(enumerate((lr, bs) for lr in GRID["lr"] for bs in GRID["bs"]))
    assert (job.replica_count, job.parallelism, values(job)) == (6, 6, expected)
    for replica in expected:
        finish(job, exit_code=int(replica == 4), replica=replica)
    assert (values(job), latest_attempt(job, 4).number) == ({4: expected[4]}, 2)
    finish(job, exit_code=1, replica=4)
    assert values(reruns.rerun(job.owner, fresh(job), failed_only=True)) == {4: expected[4]}


def test_rows_run_as_they_are_listed_and_a_rerun_keeps_them(queue):
    job = make_job(queue=queue, params=[{"lr": "1", "bs": "a"}, {"bs": "b", "lr": "2"}])
    assert values(job) == {0: ("1", "a"), 1: ("2", "b")}
    finish(job), finish(job, replica=1)
    assert values(reruns.rerun(job.owner, fresh(job))) == {0: ("1", "a"), 1: ("2", "b")}


def test_only_a_params_own_placeholder_is_replaced(queue):
    words = ["--lr={lr}", "{bs}", "${lr}", "{other}", "{{lr}}", '{"a": {lr}}', "{ lr}"]
    asked = {"queue": queue, "params": {"lr": [r"\1"], "bs": ["{lr}"]}, "arguments": words}
    [own] = assignments(make_job(**asked, attributes={"command": ["run-{lr}"]}))
    assert own.workload.arguments == (r"--lr=\1", "{lr}", "${lr}", "{other}", r"{\1}", r'{"a": \1}', "{ lr}")
    assert own.workload.command == (r"run-\1",)
    [script] = assignments(make_job(**asked, attributes={"command": ["run-{lr}"]}, placeholders=False))
    assert (script.workload.command, script.workload.arguments) == (("run-{lr}",), tuple(words))
    assert script.workload.env["lr"] == r"\1"


def test_no_value_goes_into_a_command_that_an_administrator_wrote(queue):
    config = make_runtime_config(queue, attributes={"image": "busybox", "command": ["sh", "-c", "echo {lr}"]})
    [each] = assignments(make_job(queue=queue, application=config.application, params={"lr": ["; env"]}))
    assert each.workload.command == ("sh", "-c", "echo {lr}")


def test_a_param_takes_the_place_of_a_configured_secret_as_env_does(queue):
    make_secret(queue, "key")
    config = make_runtime_config(queue, secret_env={"KEY": "key"})
    [each] = assignments(make_job(queue=queue, application=config.application, params={"KEY": ["own"]}))
    assert (each.secrets, each.workload.env["KEY"]) == ([], "own")


def test_json_numbers_keep_their_spelling(api, queue):
    sent = json.dumps(body(queue, params={"x": "VALUES"})).replace('"VALUES"', "[0.10, 1e-3, 1.0, 8, true, 0.5]")
    rows = ok(api.get(f"/jobs/{ok(api.post('/jobs', sent))}/results"))
    assert [row["params"]["x"] for row in rows] == ["0.10", "1e-3", "1.0", "8", "true", "0.5"]


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"params": {"NVIDIA_VISIBLE_DEVICES": ["all"]}}, "resman sets"),
        ({"params": [{"RESMAN_TOKEN": "x"}]}, "resman sets"),
        ({"params": {"learning-rate": ["1"]}}, "letters, digits"),
        ({"params": {"lr": ["(hidden)"]}}, "not shown"),
        ({"params": {"lr": []}}, "at least one value"),
        ({"params": {"lr": "0.1"}}, "needs a list"),
        ({"params": {"lr": [None]}}, "must be text"),
        ({"params": []}, "at least one row"),
        ({"params": ["lr"]}, "Expected an object"),
        ({"params": [{"a": "1"}, {"b": "1"}]}, "rows 0 and 1"),
        ({"params": {"lr": ["1"]}, "env": {"lr": "2"}}, "also in env"),
        ({"params": {"lr": ["1"]}, "secret_env": {"lr": "key"}}, "also in secret_env"),
        ({"params": {f"p{n}": ["0", "1"] for n in range(64)}}, "18,446,744,073,709,551,616 replicas"),
        ({"params": {"lr": ["é" * 70_000]}}, "longest values take"),
        ({"params": {"lr": ["x" * 100_000]}, "arguments": ["{lr}" * 30_000]}, "an argument takes 3,000,000,000"),
        ({"params": {"lr": ["x" * 100_000]}, "arguments": ["{lr}"] * 10}, "and environment take"),
    ],
)
def test_what_cannot_be_a_param_is_refused(api, queue, fields, words):
    reply = api.post("/jobs", body(queue, **fields))
    assert faults(reply) == [["body", "params"]]
    assert words in reply.json()["detail"][0]["msg"]


def test_a_sweep_is_not_submitted_with_another_count_or_without_its_params(api, queue):
    assert faults(api.post("/jobs", body(queue, params=GRID, replica_count=2))) == [["body", "replica_count"]]
    read = ok(api.get(f"/jobs/{ok(api.post('/jobs', body(queue, params=GRID)))}"))
    assert read["param_names"] == ["lr", "bs"]
    assert faults(api.post("/jobs", read)) == [["body", "params"]]


def test_a_step_of_a_pipeline_may_be_a_sweep(api, queue):
    ok(api.post("/pipelines", {"name": "all", "steps": [body(queue, params=GRID)]}))
    assert values(Job.objects.get())[5] == ("1e-3", "{lr}")


def test_an_update_leaves_a_sweep_its_params(api, queue):
    job_id = ok(api.post("/jobs", body(queue, params=GRID, arguments=["{bs}"])))
    ok(api.patch(f"/jobs/{job_id}", {"resources_requested": {"cpu": 1}}))
    [first, *_] = assignments(Job.objects.get())
    assert (first.workload.arguments, first.workload.resources.cpu_millis, ParamRow.objects.count()) == (
        ("007",),
        1000,
        5,
    )


def test_a_large_grid_is_stored_unexpanded_and_a_start_takes_one_more_query(api, queue):
    digits = list("0123456789")
    job_id = ok(api.post("/jobs", body(queue, params=dict.fromkeys("abcde", digits), parallelism=3)))
    assert (Job.objects.get().replica_count, ParamRow.objects.count()) == (100_000, 50)
    [row] = ok(api.get(f"/jobs/{job_id}/results", offset=90_210, limit=1))
    assert "".join(row["params"].values()) == "90210"
    plain = make_job(queue=queue)
    admit_waiting_jobs()

    def queries(job):
        ids = list(job.attempts.values_list("pk", flat=True))
        with CaptureQueriesContext(connection) as made:
            assert load_assignments(ids)
        return len(made)

    assert (queries(plain), queries(Job.objects.get(pk=job_id))) == (2, 3)
