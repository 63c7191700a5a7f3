import re
from datetime import datetime

import pytest

from jobs.job_addresses import ADDRESS_PATTERN
from plugins.values import Endpoint
from tests.support.api import exits, faults, is_interrupted, ok, start
from tests.support.records import make_application, make_job, make_queue, make_runtime_config


@pytest.fixture
def body(db):
    config = make_runtime_config(make_queue(maximum_resources={"cpu": 2, "memory_gb": 0.1}))
    return {"name": "train", "queue_id": config.queue_id, "application_id": config.application_id}


def test_a_job_reads_back_as_submitted_with_what_was_resolved(api, body):
    body |= {
        "parent_job_id": make_job(api.user).pk,
        "arguments": ["", " a b "],
        "replica_count": 2,
        "auto_clean": True,
        "resources_requested": {"cpu": 0.5},
        "env": {"A": "1"},
        "labels": {"team": "ml"},
        "attributes": {"own": [None]},
    }
    job_id = ok(api.post("/jobs", body))
    job = ok(api.get(f"/jobs/{job_id}"))
    assert ok(api.get("/jobs", limit=9, filter_exp="labels/team eq 'ml'")) == [job]
    assert datetime.fromisoformat(job.pop("created_at")) == datetime.fromisoformat(job.pop("status_updated_at"))
    assert job.pop("internal_id").startswith("resman-")
    assert re.fullmatch(ADDRESS_PATTERN, job.pop("address"))
    assert job.pop("is_flow") is False
    assert job == {
        "param_names": [],
        "placeholders": True,
        "private_workspace": False,
        "secret_env": {},
        **body,
        **dict.fromkeys(["reason_code", "failed_reason", "started_at", "deadline", "finished_at"]),
        **dict.fromkeys(["parallelism", "retry", "timeout_seconds", "rerun_of", "reservation_id", "files_expire_at"]),
        **{"after": [], "pipeline_id": None},
        "inputs": [],
        "outputs": [],
        "workdir": False,
        "git_commit": None,
        "git_clean": None,
        "notify": [],
        "interactive": None,
        **dict.fromkeys(["preemptible", "spare", "hold", "workspace"], False),
        "requirements": {},
        "priority": 0,
        "depends_on": [],
        "on_failure": "continue",
        "stop_grace_seconds": 10,
        "replicas": {"waiting": 2, "live": 0, "succeeded": 0, "failed": 0},
        "id": job_id,
        "owner": "submitter",
        "status": "pending",
        "cleaned": False,
        "private": True,
        "pending_reason": "no worker is running",
        "resources": {"cpu": 0.5, "memory_gb": 0.1, "nvidia_gpu": 0},
        "endpoints": [],
    }


@pytest.mark.parametrize(
    ("change", "field"),
    [
        ({"queue_id": 2**62}, "queue_id"),
        ({"application_id": 10**30}, "application_id"),
        ({"parent_job_id": 2**62}, "parent_job_id"),
        ({"replica_count": 0}, "replica_count"),
        ({"auto_clean": "true"}, "auto_clean"),
        ({"resources_requested": {"cpu": 3}}, "resources_requested"),
    ],
)
def test_a_bad_job_is_refused(api, body, change, field):
    assert [place[:2] for place in faults(api.post("/jobs", {**body, **change}))] == [["body", field]]
    assert ok(api.get("/jobs", limit=9)) == []


def test_statistics_count_each_exit_code(as_admin):
    job = make_job(application=make_application(name="train"), replica_count=4)
    path = f"/jobs/{job.pk}/job-stats"
    assert ok(as_admin.get(path)) == {"containers": {"train": {"name": job.internal_id, "exit_codes": {}}}}
    for attempt, code in zip(start(job), [0, 137, 0], strict=False):
        exits(attempt, code)
    assert ok(as_admin.get(path))["containers"]["train"]["exit_codes"] == {"0": 2, "137": 1}


def test_endpoints_are_those_of_running_replicas(as_admin):
    job = make_job(replica_count=2)
    first, _ = start(job, endpoints=(Endpoint(port=80, host="127.0.0.1", host_port=8080),))
    exits(first, 0)
    endpoints = ok(as_admin.get(f"/jobs/{job.pk}"))["endpoints"]
    assert endpoints == [{"replica": 1, "port": 80, "host": "127.0.0.1", "host_port": 8080}]


def test_attempts_and_events_tell_the_history(as_admin):
    job = make_job()
    is_interrupted(*start(job))
    exits(*start(job), 3)
    start(make_job())

    attempts = ok(as_admin.get(f"/jobs/{job.pk}/attempts"))
    assert [(each["attempt"], each["status"], each["reason_code"], each["exit_code"]) for each in attempts] == [
        (1, "failed", "start_unconfirmed", None),
        (2, "failed", "exit_code", 3),
    ]
    assert (attempts[0]["host"], attempts[0]["step"]) == ("machine", job.application.name)
    assert ok(as_admin.get(f"/jobs/{job.pk}/attempts", filter_exp="exit_code eq 3")) == attempts[1:]

    events = ok(as_admin.get(f"/jobs/{job.pk}/events"))
    assert [event["number"] for event in events] == list(range(1, len(events) + 1))
    assert (events[0]["kind"], events[-1]["kind"]) == ("submitted", "failed")
    assert ok(as_admin.get(f"/jobs/{job.pk}/events", order_by="number desc", limit=1)) == events[-1:]


@pytest.mark.parametrize(("action", "cleaned"), [("cancel", False), ("clean", True)])
def test_cancel_and_clean_reach_descendants_and_can_be_repeated(api, action, cleaned):
    parent = make_job(api.user)
    make_job(api.user, parent_job_id=parent.pk)
    for _ in range(2):
        assert ok(api.post(f"/jobs/{parent.pk}/{action}")) is None
        jobs = ok(api.get("/jobs", limit=9))
        assert [(job["status"], job["reason_code"], job["cleaned"]) for job in jobs] == [
            ("failed", "cancelled", cleaned)
        ] * 2
