"""`resman jobs`, `describe` and `usage`, and cancelling and cleaning by filter."""

import csv
import io
from datetime import timedelta

from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from jobs import control, state
from jobs.catalogue import grants
from jobs.flows import exposed_ports
from jobs.flows.ports import ExposedPort
from jobs.models import Attempt, Job, Reason
from resman.cli import asking, stopping
from resman.cli.output import local_time
from tests.support.api import Api, exits, ok, start
from tests.support.flows import flow_queue, make_flow, operation_of, run_op
from tests.support.records import DOCKER, make_job, make_plugin, make_queue, make_user


def stopped():
    return set(Job.objects.filter(stop_requested=True).values_list("name", flat=True))


def test_a_rerun_of_failed_replicas_counts_only_those(by_admin):
    job = make_job(queue=make_queue(make_plugin(**DOCKER)), replica_count=5, parallelism=5)
    Job.objects.filter(pk=job.pk).update(only_replicas=[1, 3], waiting_replicas=2)
    assert [row["DONE"] for row in by_admin.table("jobs")] == ["0/2"]


def test_a_shared_name_means_your_own_job_and_for_a_change_your_live_one(by_admin):
    queue = make_queue(make_plugin(**DOCKER))
    first, second, theirs = (make_job(owner, queue, name="train") for owner in (by_admin.user, by_admin.user, None))
    assert by_admin.json("describe", "train")["id"] == second.pk
    assert f"the newest are {second.pk} and {first.pk}" in by_admin("cancel", "train", code=1).stderr

    control.cancel([second.pk], "admin")
    by_admin("update", "train", "--priority", "-1")
    assert "Several jobs" in by_admin("clean", "train", code=1).stderr
    assert by_admin("cancel", "train").stdout == f"{first.pk}\n"
    assert "Several jobs" in by_admin("cancel", "train", code=1).stderr  # the one that is live is a colleague's
    assert list(Job.objects.live().values_list("pk", "priority")) == [(theirs.pk, 0)]

    Job.objects.update(owner=theirs.owner)
    assert by_admin.json("describe", "train")["id"] == theirs.pk


def test_jobs_tells_how_each_ended_and_shows_gpus_and_hosts(by_admin):
    queue = make_queue(make_plugin(**DOCKER))
    jobs = {name: make_job(queue=queue, name=name) for name in ("broken", "dropped", "slow")}
    exits(*start(jobs["broken"]), 3)
    control.cancel([jobs["dropped"].pk], "admin")
    [attempt] = start(jobs["slow"])
    state.apply_reports([state.Ended(attempt, Reason.TIMEOUT, "ran past its timeout", removed=True)])
    two_each = {"queue": queue, "resources_requested": {"nvidia_gpu": 2}}
    make_job(name="sweep", replica_count=50, parallelism=4, **two_each)
    live = make_job(queue=queue, name="gang", replica_count=3)
    start(live)
    Job.objects.filter(pk=live.pk).update(gpus=2)

    assert {it["NAME"]: (it["STATUS"], it["GPUS"], it["HOSTS"]) for it in by_admin.table("jobs")} == {
        "broken": ("failed", "-", "machine"),
        "dropped": ("cancelled", "-", "-"),
        "slow": ("timed out", "-", "machine"),
        "sweep": ("pending", "8", "-"),
        "gang": ("running", "6", "machine"),
    }
    for status, names in {"cancelled": ["dropped"], "timed-out": ["slow"], "failed": [*reversed(jobs)]}.items():
        assert [(it["name"], it["status"]) for it in by_admin.json("jobs", "-s", status)] == [
            (name, "failed") for name in names
        ]
    assert "  cancelled  " in by_admin("wait", "dropped", code=130).stdout
    facts = by_admin.facts("describe", "dropped")
    assert (facts["Status"], facts["Cancelled"]) == ("cancelled", "Cancelled by admin. (cancelled)")
    assert "failed" not in by_admin("describe", "slow").stdout.partition("\nTIME")[0]


def test_the_hosts_of_a_page_take_one_query_and_only_when_asked_for(db):
    admin, queue = Api(make_user(is_superuser=True)), make_queue()
    for _ in range(3):
        start(make_job(queue=queue))
    assert "hosts" not in ok(admin.get("/jobs", limit=9))[0]
    with CaptureQueriesContext(connection) as plain:
        admin.get("/jobs", limit=9)
    usual = len(plain)
    with CaptureQueriesContext(connection) as with_hosts:
        assert [job["hosts"] for job in ok(admin.get("/jobs", limit=9, with_hosts="true"))] == [["machine"]] * 3
    assert len(with_hosts) == usual + 1


def test_describe_shows_the_deadline_the_endpoints_and_the_peak_use(by_admin):
    job = make_job(timeout_seconds=7200)
    assert not by_admin.facts("describe", job.pk).keys() & {"Deadline", "Endpoints", "Peak use"}
    [attempt] = start(job)
    peaks = {"peak_cpu_millis": 1500, "peak_memory_bytes": 2**29, "cpu_seconds": 1, "sampled_at": timezone.now()}
    ports = [{"port": 8888, "host": "machine", "host_port": 32768}]
    Attempt.objects.update(endpoints=ports, started_at=timezone.now(), **peaks)
    facts = by_admin.facts("describe", job.pk)
    assert facts["Deadline"].startswith(f"{local_time(attempt.running_since + timedelta(hours=2))} (in ")
    assert facts["Endpoints"] == "machine:32768 (port 8888 of replica 0)"
    assert facts["Peak use"] == "1.5 CPU, 512 MiB of memory"


def test_describe_shows_the_command_that_a_job_was_given(by_admin):
    job = make_job()
    Job.objects.update(attributes={"command": ["sh", "-c", "python train.py"]})
    assert by_admin.facts("describe", job.pk)["Command"] == "sh -c 'python train.py'"


def test_describe_shows_a_flows_urls_to_those_who_may_stop_it(by_admin, as_user, settings):
    settings.RESMAN_ENDPOINT_DOMAIN = "jobs.test"
    queue, viewer = flow_queue(), make_user()
    grants.give(queue, "viewer", user=viewer)
    job = make_flow(queue, run_op("web"), owner=by_admin.user)
    assert "Endpoints" not in by_admin.facts("describe", job.pk)
    exposed_ports.expose(operation_of(job, "web"), [ExposedPort(port=80)], False)
    [endpoint] = exposed_ports.endpoints_of(job)
    assert by_admin.facts("describe", job.pk)["Endpoints"] == f"{endpoint.url} (port 80 of web, offline)"
    assert as_user(viewer).json("describe", job.pk)["flow_endpoints"] == []


def test_the_usage_report_holds_no_formula_and_always_has_its_header(by_admin):
    def report():
        return list(csv.reader(io.StringIO(by_admin("usage", "--by", "label:team", "--csv").stdout)))

    [header] = report()
    assert header[:2] == ["label:team", "attempts"]
    exits(*start(make_job(labels={"team": '=HYPERLINK("é,")'})), 0)
    assert [row[:2] for row in report()] == [header[:2], ['\'=HYPERLINK("é,")', "1"]]
    by_admin("usage", "--csv", "--json", code=2)


def test_a_selection_takes_only_your_own_jobs_unless_told_otherwise(by_admin, monkeypatch):
    monkeypatch.setattr(stopping, "IDS_IN_A_REQUEST", 2)
    queue, sweep = make_queue(name="gpu"), {"labels": {"sweep": "7"}}
    own = [make_job(by_admin.user, queue, name=f"own-{number}", **sweep) for number in range(3)]
    make_job(by_admin.user, queue, name="unlabelled")
    make_job(make_user("ada"), queue, name="of-ada", **sweep)
    make_job(make_user("bo"), queue, name="of-bo", **sweep)

    for careless in ([], ["--all-owners"], ["--filter", " "], ["-q", "gpu", "--name", ""], ["own-0", "-q", "gpu"]):
        by_admin("cancel", "--yes", *careless, code=2)
    listed = by_admin.table("cancel", "-l", "sweep=7", "--dry-run")
    assert [it["NAME"] for it in listed] == ["own-2", "own-1", "own-0"]
    assert by_admin.table("cancel", "of-ada", "--dry-run")[0]["OWNER"] == "ada"
    refusal = by_admin("cancel", "-q", "gpu", "--all-owners", code=1, stdin="y\n").stderr
    assert "This will cancel 6 jobs of ada,admin,bo. Give --yes" in refusal
    assert stopped() == set()

    result = by_admin("cancel", "-l", "sweep=7", "-s", "pending")
    assert result.stdout.split() == [str(job.pk) for job in reversed(own)]
    assert "Other users' jobs match too" in result.stderr
    stray = by_admin("cancel", "-l", "sweep=8", "--filter", "id gt 0) or (id eq 0", code=1)
    assert "at character 8" in stray.stderr
    assert by_admin("jobs", "--filter", "id gt 0) or (id eq 0", code=1).stderr == stray.stderr
    assert stopped() == {"own-0", "own-1", "own-2"}
    by_admin("cancel", "--owner", "ada", "--yes")
    assert stopped() == {"own-0", "own-1", "own-2", "of-ada"}
    by_admin("clean", "-s", "cancelled")
    assert set(Job.objects.filter(clean_requested=True)) == set(own)


def test_at_a_terminal_only_the_jobs_that_were_agreed_to_are_cancelled(by_admin, monkeypatch):
    queue = make_queue(name="gpu")
    make_job(by_admin.user, queue, name="shown")
    for module in (asking, stopping):
        monkeypatch.setattr(module, "is_at_terminal", lambda: True)
    question = by_admin("cancel", "-q", "gpu", stdin="n\n", code=1).stderr
    assert "shown" in question
    assert "This will cancel 1 job of admin. Go on?" in question
    assert stopped() == set()
    monkeypatch.setattr(stopping, "confirm", lambda _: make_job(by_admin.user, queue, name="late"))
    by_admin("cancel", "-q", "gpu")
    assert stopped() == {"shown"}


def test_a_pending_job_that_starts_during_the_question_is_left_alone(by_admin, monkeypatch):
    queue = make_queue()
    starts, waits = (make_job(by_admin.user, queue, name=name, hold=name == "waits") for name in ("starts", "waits"))
    monkeypatch.setattr(stopping, "is_at_terminal", lambda: True)
    monkeypatch.setattr(stopping, "confirm", lambda _: start(starts))
    result = by_admin("cancel", "--status", "pending")
    assert (stopped(), result.stdout) == ({"waits"}, f"{waits.pk}\n")
    assert f"no longer match, and are left alone: {starts.pk}." in result.stderr


def test_jobs_that_you_see_but_may_not_cancel_are_named(as_user):
    queue, ada, bo = make_queue(), make_user("ada"), make_user("bo")
    for user in (ada, bo):
        grants.give(queue, "submitter", user=user)
    own, other = make_job(ada, queue, name="own"), make_job(bo, queue)
    result = as_user(ada)("cancel", "-q", queue.name, "--all-owners", "-y", code=1)
    assert result.stdout == f"{own.pk}\n"
    assert f"may not cancel these jobs: {other.pk}." in result.stderr
    assert stopped() == {"own"}
