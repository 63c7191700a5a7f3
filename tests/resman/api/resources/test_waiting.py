import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx
import pytest

from jobs import control
from resman.api.streaming.job_ends import Endings
from resman.api.streaming.wakeups import Wakeups
from tests.resman.api.test_controllers import AsJob, make_controller
from tests.support.api import BASE, faults, ok, refused
from tests.support.records import make_job
from tests.support.waiting import wait_for


@pytest.fixture
def watches(monkeypatch):
    """The task that each waiter so far was given."""
    seen, watch = [], Endings.watch

    def spy(self, job_id):
        with watch(self, job_id) as task:
            seen.append(task)
            yield task

    monkeypatch.setattr(Endings, "watch", contextmanager(spy))
    return seen


def test_it_answers_with_the_job_at_the_timeout_or_the_end(api):
    job = make_job(api.user)
    assert ok(api.get(f"/jobs/{job.pk}/wait", timeout=0.05))["status"] == "pending"
    control.cancel([job.pk], by="submitter")
    assert ok(api.get(f"/jobs/{job.pk}/wait", timeout=600)) == ok(api.get(f"/jobs/{job.pk}"))


def test_it_answers_at_the_timeout_and_refuses_as_other_routes_do(http):
    job = make_job()
    assert ok(http.get(f"/jobs/{job.pk}/wait?timeout=0.05"))["finished_at"] is None
    for timeout in ("-1", "601", "nan", "soon"):
        assert faults(http.get(f"/jobs/{job.pk}/wait?timeout={timeout}")) == [["query", "timeout"]]
    assert refused(http.get("/jobs/0/wait")) == 404
    http.headers["Authorization"] = f"Bearer {AsJob(make_controller()).token}"
    assert refused(http.get(f"/jobs/{job.pk}/wait")) == 404


def test_one_request_waits_for_any_or_all_of_many_jobs(http, monkeypatch):
    first, second, watching, watch_all = make_job(), make_job(), [], Wakeups.watch_all
    monkeypatch.setattr(Wakeups, "watch_all", lambda self, ids: watching.append(ids) or watch_all(self, ids))
    path = f"/jobs/wait?ids={second.pk},{first.pk}"

    def statuses(reply):
        return [each["status"] for each in ok(reply)]

    with ThreadPoolExecutor(2) as pool:
        for_any, for_all = (pool.submit(http.get, f"{path}&timeout=600&until={until}") for until in ("any", "all"))
        wait_for(lambda: len(watching) == 2, "both to wait")
        control.cancel([second.pk], by="submitter")
        assert statuses(for_any.result()) == statuses(http.get(f"{path}&timeout=0.05")) == ["pending", "failed"]
        assert statuses(http.get(f"{path},0&timeout=600")) == ["pending", "failed"]
        control.cancel([first.pk], by="submitter")
        assert statuses(for_all.result()) == ["failed", "failed"]
    for ids in ("", "1,,2", "x", ",".join(["1"] * 501)):
        assert faults(http.get(f"/jobs/wait?ids={ids}")) == [["query", "ids"]]
    http.headers["Authorization"] = f"Bearer {AsJob(make_controller()).token}"
    assert ok(http.get(f"{path}&timeout=600")) == []


def test_more_waiters_than_connections_share_one_watcher(http, watches):
    job, count = make_job(), 30
    with ThreadPoolExecutor(count) as pool:
        replies = [pool.submit(http.get, f"/jobs/{job.pk}/wait?timeout=600") for _ in range(count)]
        wait_for(lambda: len(watches) == count, "all to wait")
        assert len(set(watches)) == 1
        assert ok(http.get(f"/jobs/{job.pk}/status")) == "pending"
        control.cancel([job.pk], by="submitter")
    assert [ok(reply.result()) for reply in replies] == [ok(http.get(f"/jobs/{job.pk}"))] * count


def test_the_watcher_ends_when_its_client_leaves(origin, http, watches):
    address = httpx.URL(origin)
    head = f"GET {BASE}/jobs/{make_job().pk}/wait?timeout=600 HTTP/1.1\r\nHost: {address.host}\r\n"
    with socket.create_connection((address.host, address.port)) as client:
        client.sendall(f"{head}Authorization: {http.headers['Authorization']}\r\n\r\n".encode())
        wait_for(lambda: watches, "it to wait")
    wait_for(watches[0].cancelled, "the watcher to end")
