from datetime import timedelta

import pytest
from django.utils import timezone

from jobs.models import Job, Worker
from jobs.scheduling.admission import admit_waiting_jobs
from jobs.scheduling.explain import pending_reasons
from tests.support.paper import finish, fresh, paper_queue, start
from tests.support.records import make_job

pytestmark = pytest.mark.django_db


@pytest.fixture
def submit():
    Worker.objects.create(name="one", seen_at=timezone.now() + timedelta(hours=1))
    queue = paper_queue(name="batch", maximum_allowed_resources={"cpu": 2}, backfill_seconds=0)
    return lambda cpu=1, **request: make_job(queue=queue, resources_requested={"cpu": cpu}, **request)


def reason(job):
    return pending_reasons([fresh(job)])[job.pk]


def test_a_job_that_is_not_ready_says_what_it_waits_for(submit):
    held = submit(hold=True)
    dependent, array = (
        submit(owner=held.owner, depends_on=[{"job_id": held.pk}]),
        submit(replica_count=5, parallelism=1),
    )
    retried = submit(retry={"backoff_seconds": 600})
    admit_waiting_jobs()
    finish(retried, 1)
    assert reason(held) == "it is on hold until it is released"
    assert reason(dependent) == f"it depends on job {held.pk} to succeed"
    assert reason(array) == "4 replicas wait, as its parallelism is 1"
    assert reason(retried) == f"it is retried after a backoff, at {fresh(retried).wake_at:%Y-%m-%d %H:%M:%S} UTC"


def test_a_gang_says_that_it_is_regrouping(submit):
    gang = submit(replica_count=2, on_failure="restart", retry={})
    admit_waiting_jobs()
    start(gang, 1)
    finish(gang, 1)
    assert reason(gang) == "it waits for the rest of its gang to stop, so that all start again together"


def test_a_job_knows_its_place_in_line(submit):
    first, second = submit(2), submit(2)
    assert reason(first) == "it fits, and waits for the next admission pass"
    assert reason(second) == "the free room goes to jobs that come before it; 1 older or more urgent job waits too"
    third = submit(2)
    admit_waiting_jobs()
    assert reason(third) == "needs 2 CPU; 0 of 2 are free in queue batch; 1 older or more urgent job waits too"


@pytest.mark.parametrize(
    ("timeout", "ending"), [({}, ", which goes first"), ({"timeout_seconds": 900}, "; only a job sure to end within ")]
)
def test_kept_room_names_the_job_that_it_is_kept_for(submit, timeout, ending):
    running = submit(**timeout)
    admit_waiting_jobs()
    large, small = submit(2, owner=running.owner), submit(owner=running.owner)
    assert reason(small).startswith(f"the free room is kept for job {large.pk}{ending}")


def test_a_child_names_the_controller_that_fills_its_queue(submit):
    controller = submit(2)
    Job.objects.update(is_controller=True)
    admit_waiting_jobs()
    child = submit(owner=controller.owner, parent_job_id=controller.pk)
    assert f"deadlock: that room is held by controllers that wait for their children (job {controller.pk})" in reason(
        child
    )
