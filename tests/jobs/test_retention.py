from datetime import timedelta

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from jobs import logs, retention, state
from jobs.models import Attempt, Job, LogChunk, Sample, Workspace
from plugins import values
from tests.support.api import BASE, Api, ok
from tests.support.paper import finish, fresh, latest_attempt, paper_queue, report
from tests.support.records import make_user
from tests.support.usage import GIB, measure, running_job


@pytest.fixture(autouse=True)
def small_batches(db, monkeypatch):
    monkeypatch.setattr(retention, "ROWS_AT_ONCE", 2)
    monkeypatch.setattr(retention, "PAUSE_SECONDS", 0)


def end(job, days_ago):
    finish(job)
    for rows in (Job.objects.filter(pk=job.pk), Attempt.objects.filter(job=job)):
        rows.update(finished_at=timezone.now() - timedelta(days=days_ago))
    return job


def job_with_history(queue, days_ago, **request):
    job = running_job(queue, timedelta(days=days_ago, hours=1), **request)
    for seconds in (10, 20, 30):
        measure(job, seconds)
    writer = logs.LogWriter(latest_attempt(job))
    writer.add(values.LogChunk(data=b"hello\n", cursor="1"))
    writer.store()
    return end(job, days_ago)


def test_samples_and_logs_go_and_say_so_while_peaks_stay():
    api, queue = Api(make_user(is_superuser=True)), paper_queue()
    old, middling, new = (job_with_history(queue, days) for days in (91, 15, 1))
    retention.apply_retention()

    assert [each.attempt.job for each in Sample.objects.all()] == [new] * 3
    assert {each.attempt.job for each in LogChunk.objects.all()} == {middling, new}
    usage = ok(api.get(f"/jobs/{old.pk}/usage"))
    assert usage["usage"]["peak_memory_bytes"] == GIB
    assert "Retention" in usage["reason"]
    for query in ("", "?tail=5", "?follow=true"):
        assert b"".join(api.client.get(f"{BASE}/jobs/{old.pk}/logs{query}").streaming_content) == logs.EXPIRED


def test_a_queue_may_set_when_its_jobs_are_cleaned():
    usual, brief = paper_queue(), paper_queue(attributes={"retention_seconds": 3600})
    jobs = [end(running_job(queue), days) for queue, days in ((usual, 8), (usual, 6), (brief, 1), (brief, 0))]
    retention.apply_retention()
    assert [fresh(job).clean_requested for job in jobs] == [True, False, True, False]


def test_a_family_goes_from_the_leaves_and_its_accounts_stay(settings):
    settings.RESMAN_JOB_RETENTION_DAYS = 3
    api, queue = Api(make_user(is_superuser=True)), paper_queue()
    parent = running_job(queue, owner=api.user)
    child = running_job(queue, owner=api.user, parent_job_id=parent.pk)
    recent, _ = job_with_history(queue, 1), job_with_history(queue, 4)
    end(parent, 5)
    retention.apply_retention()
    assert not fresh(parent).clean_requested

    end(child, 4)
    accounts = ok(api.get("/usage", group_by="owner"))
    retention.apply_retention()
    assert Job.objects.count() == 4  # their containers are still there
    for attempt in Attempt.objects.filter(remove_requested=True).order_by("-pk"):
        report(state.Removed(attempt))
    retention.apply_retention()
    assert list(Job.objects.all()) == [recent]
    assert ok(api.get("/usage", group_by="owner")) == accounts


def test_a_job_stays_until_its_workspace_is_gone(settings):
    settings.RESMAN_JOB_RETENTION_DAYS = 1
    job = end(running_job(paper_queue()), 2)
    workspace = Workspace.objects.create(name="files", made_by=job.pk, specification={}, remove_requested=True)
    Job.objects.update(workspace=workspace, clean_requested=True, cleaned=True)
    assert not retention.delete_jobs()
    Workspace.objects.update(removed=True)
    retention.apply_retention()
    assert (Job.objects.count(), Workspace.objects.count()) == (0, 0)


def test_zero_keeps_for_ever(settings):
    settings.RESMAN_SAMPLE_RETENTION_DAYS = settings.RESMAN_LOG_RETENTION_DAYS = 0
    settings.RESMAN_CONTAINER_RETENTION_DAYS = 0
    job = job_with_history(paper_queue(), 100)
    retention.apply_retention()
    assert (Sample.objects.count(), LogChunk.objects.count(), fresh(job).clean_requested) == (3, 1, False)


def test_each_search_has_its_index(settings):
    settings.RESMAN_JOB_RETENTION_DAYS = 1
    paper_queue()
    with CaptureQueriesContext(connection) as queries:
        retention.apply_retention()
    with connection.cursor() as cursor:
        cursor.execute("SET LOCAL enable_seqscan = off; SET LOCAL enable_sort = off")  # as if the tables were large
        plans = str([cursor.execute(f"EXPLAIN {query['sql']}").fetchall() for query in queries.captured_queries])
    for index in ("jobs_sample_measured_at", "attempt_log_to_expire", "job_to_clean", "job_to_delete"):
        assert index in plans
