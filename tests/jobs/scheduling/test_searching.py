"""A job that fits behind thousands of its owner's that do not. Passes, queries and rows are counted, never time."""

from datetime import timedelta

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from jobs.fleet.reserving import Wish, reserve
from jobs.models import Job
from jobs.scheduling import candidates, searching, shapes
from jobs.scheduling.admission import admit_waiting_jobs
from tests.support.paper import finish, fresh
from tests.support.records import make_job, make_user
from tests.support.reservations import machine, queue_over
from tests.support.rows import copy_job, jobs_read_by

pytestmark = pytest.mark.django_db
MANY = 2000
GIB = 1024**3
RAM_OF = """jsonb_build_array(jsonb_build_object('key', 'ram_gb', 'value', {}, 'at_least', true))"""


@pytest.fixture(autouse=True)
def _no_help_from_earlier_passes(monkeypatch):
    monkeypatch.setattr(candidates, "_window_starts", {})
    monkeypatch.setattr(shapes, "_unfinished", {})


class Backlog:
    """Two hosts of 8 CPUs. Another user's job holds 6 on each, and the only GPU."""

    def __init__(self, **queue):
        self.queue, self.owner = queue_over(machine("a", cpu=8, gpus=1), machine("b", cpu=8), **queue), make_user()
        self.running = [self.submit(6, gpus, owner=make_user(), timeout_seconds=3600) for gpus in (1, 0)]
        assert admit_waiting_jobs() == 2

    def submit(self, cpu=1, gpus=0, owner=None, **request):
        asked = {"cpu": cpu, "memory_gb": 1, "nvidia_gpu": gpus}
        return make_job(owner or self.owner, self.queue, resources_requested=asked, **request)

    def add(self, count=MANY, **columns):
        """`columns` are SQL, in which `n` counts the jobs."""
        original = self.submit(hold=True)
        copy_job(original, count, **{"held": "false", "ready_replicas": "1", **columns})

    def admitted(self):
        return list(Job.objects.filter(owner=self.owner, status="scheduled").order_by("pk"))


@pytest.mark.parametrize(
    ("queue", "columns"),
    [
        pytest.param({}, {"cpu_millis": "3000"}, id="one size"),
        pytest.param({}, {"cpu_millis": "3000 + n"}, id="CPUs"),
        pytest.param({}, {"memory_bytes": f"{7 * GIB} + n"}, id="memory"),
        pytest.param({}, {"gpus": "1", "cpu_millis": "n"}, id="GPUs"),
        pytest.param({}, {"resolved_requirements": RAM_OF.format(64), "cpu_millis": "n"}, id="one requirement"),
        pytest.param({}, {"resolved_requirements": RAM_OF.format("64 + n"), "cpu_millis": "n"}, id="requirements"),
        pytest.param({}, {"ready_replicas": "5", "waiting_replicas": "5", "cpu_millis": "1000 + n / 2"}, id="gangs"),
        pytest.param({}, {"cpu_millis": "3000", "priority": "n"}, id="priorities"),
        pytest.param({"maximum_allowed_resources": {"cpu": 13}}, {"cpu_millis": "1001 + n / 3"}, id="the total"),
        pytest.param({"monthly_budget_per_owner": {"cpu_hours": 9}}, {"timeout_seconds": "36000 + n"}, id="a budget"),
    ],
)
def test_a_job_that_fits_starts_in_the_next_pass_whatever_holds_the_others_back(queue, columns):
    backlog = Backlog(**queue)
    backlog.add(**columns)
    small = backlog.submit()
    backlog.add(200, **columns)
    assert admit_waiting_jobs() == 1
    assert backlog.admitted() == [small]


def test_the_oldest_of_those_that_fit_fill_the_room():
    backlog = Backlog()
    backlog.add(cpu_millis="3000 + n")
    small = [backlog.submit() for _ in range(6)]
    assert admit_waiting_jobs() == 4
    assert backlog.admitted() == small[:4]


def test_a_job_inside_a_reservation_is_found_though_the_reservation_fills_the_cap():
    backlog = Backlog(maximum_resources_per_owner={"cpu": 8})
    finish(backlog.running[1])
    reservation = reserve(backlog.owner, Wish(backlog.queue.pk))
    backlog.add()
    inside = backlog.submit(reservation_id=reservation.pk)
    admit_waiting_jobs()
    assert backlog.admitted() == [inside]


def test_what_is_found_keeps_out_of_the_room_that_a_large_job_has_waited_for():
    backlog = Backlog(maximum_allowed_resources={"cpu": 14})
    large = backlog.submit(8)
    Job.objects.filter(pk=large.pk).update(blocked_since=timezone.now() - timedelta(hours=1))
    backlog.add(cpu_millis="1 + n / 2")
    brief = backlog.submit(timeout_seconds=60)
    admit_waiting_jobs()
    assert backlog.admitted() == [brief]
    finish(brief)
    finish(backlog.running[0])
    admit_waiting_jobs()
    assert backlog.admitted() == [large]


def test_a_search_that_runs_out_goes_on_in_the_next_pass(monkeypatch):
    monkeypatch.setattr(searching, "MAX_SHAPES", 300)
    backlog = Backlog()
    backlog.add(550, resolved_requirements=RAM_OF.format("64 + n"))
    small = [backlog.submit(cpu=millis / 1000) for millis in range(1, 11)]
    assert 0 < admit_waiting_jobs() < len(small)
    admit_waiting_jobs()
    assert {fresh(job).status for job in small} == {"scheduled"}


def cost_of_a_pass():
    admit_waiting_jobs()  # it notes which job is first in its line
    with CaptureQueriesContext(connection) as queries:
        rows = jobs_read_by(admit_waiting_jobs)
    return len(queries), rows


def test_only_room_behind_a_long_line_costs_a_query_and_that_reads_next_to_nothing():
    connection.cursor().execute("REINDEX TABLE jobs_job")  # or what earlier tests rolled back would count as read
    backlog = Backlog()
    backlog.add(1, resolved_requirements=RAM_OF.format(64))
    usual, _ = cost_of_a_pass()
    backlog.add(50, resolved_requirements=RAM_OF.format(64))
    assert cost_of_a_pass()[0] == usual

    backlog.add(cpu_millis="3000 + n")
    backlog.add(resolved_requirements=RAM_OF.format(64))

    connection.cursor().execute("ANALYZE jobs_job")
    queries, rows = cost_of_a_pass()
    window, search = 1, 1
    assert queries == usual + window + search
    assert rows < 2 * candidates.WINDOW + 20

    small = [backlog.submit(cpu=millis / 1000) for millis in range(1, 6)]
    assert jobs_read_by(admit_waiting_jobs) < 5 * candidates.WINDOW
    assert backlog.admitted() == small

    backlog.queue.maximum_allowed_worker_instances = 2
    backlog.queue.save()
    assert cost_of_a_pass()[0] == usual + window
