from datetime import timedelta

import pytest
from django.utils import timezone

from jobs import control
from jobs.access import controller_tokens
from jobs.execution.assignments import load_assignments
from jobs.execution.containers import container_spec
from jobs.models import IdempotencyKey, Job
from jobs.submission.idempotency import forget_old_keys
from jobs.util.errors import InvalidError
from tests.resman.api.test_access import operations
from tests.support.api import BASE, Api, faults, ok, refused, start
from tests.support.client import Client
from tests.support.records import DOCKER, make_job, make_plugin, make_queue, make_runtime_config, make_user

URL = "http://resman.test:8000"
JSON = "application/json"


def make_controller(owner=None, queue=None, **request):
    queue = queue or make_queue(make_plugin(attributes={"api_url": URL}))
    image = {"image": "busybox:lab"} if queue.plugin.module_name == DOCKER["module_name"] else {}
    config = make_runtime_config(queue, attributes={"command": ["true"], "api_access": True, **image})
    return make_job(owner, queue, config.application, **request)


class AsJob(Api):
    def __init__(self, job, token=None):
        self.job = job
        self.token = token or controller_tokens.issue(job.pk, job.internal_id)
        self.client = Client(headers={"Authorization": f"Bearer {self.token}"})

    def child(self, **fields):
        return {"name": "child", "queue_id": self.job.queue_id, "application_id": self.job.application_id, **fields}


@pytest.fixture
def controller(db):
    """An administrator's, so that a leak of the owner's rights would show."""
    return AsJob(make_controller(make_user("admin", is_superuser=True)))


def test_the_address_is_the_plugins_then_the_settings_then_the_local_one(db, settings):
    def env(**plugin):
        return make_controller(queue=make_queue(make_plugin(**plugin))).steps.get().workload.env

    settings.RESMAN_CONTAINER_API_URL, settings.RESMAN_LOCAL_API_URL = "", "http://127.0.0.1:1"
    assert env()["RESMAN_URL"] == "http://127.0.0.1:1"
    with pytest.raises(InvalidError, match="api_url"):
        env(**DOCKER)
    settings.RESMAN_CONTAINER_API_URL = "http://web.test"
    assert env()["RESMAN_URL"] == "http://web.test"
    assert env(attributes={"api_url": URL + "/"})["RESMAN_URL"] == URL


@pytest.mark.parametrize("url", [7, "web:8000", "http://a:b@web", "http://web?x", "http://web/api/resources/v1"])
def test_a_wrong_address_is_refused(as_admin, url):
    body = {"name": "docker", **DOCKER, "attributes": {"api_url": url}}
    assert faults(as_admin.post("/plugins", body)) == [["body", "attributes", "api_url"]]


def test_the_specification_holds_no_token(controller):
    step = controller.job.steps.get()
    assert step.workload.env["RESMAN_QUEUE_ID"] == str(controller.job.queue_id)
    assert controller_tokens.PREFIX not in str(step.specification)


def test_only_a_controllers_containers_get_a_token(controller):
    def token_of(job):
        (assignment,) = load_assignments(attempt.pk for attempt in start(job))
        return container_spec(assignment).workload.env.get("RESMAN_TOKEN")

    assert token_of(controller.job) == controller.token
    assert token_of(make_job(queue=controller.job.queue)) is None


def test_a_job_cannot_give_itself_access(db):
    with pytest.raises(InvalidError, match="api_access has no effect on a job"):
        make_job(attributes={"api_access": True})
    job = make_job()
    Job.objects.filter(pk=job.pk).update(attributes={"api_access": True})  # as the first release stored it
    job.refresh_from_db()
    assert not job.is_controller
    assert refused(AsJob(job).get("/health")) == 401


def test_the_token_is_for_one_live_job_of_an_active_owner(controller):
    job, other = controller.job, make_controller()
    assert ok(controller.get("/health"))
    for wrong in (controller.token.replace(f"_{job.pk}_", f"_{other.pk}_"), controller.token[:-1], "resman_job_é"):
        assert refused(AsJob(job, wrong).get("/health")) == 401
    control.cancel([job.pk], by="admin")
    assert refused(controller.get("/health")) == 401
    other.owner.is_active = False
    other.owner.save()
    assert refused(AsJob(other).get("/health")) == 401


def test_it_submits_reads_and_stops_its_descendants(controller):
    job, stranger = controller.job, make_job(controller.job.owner)
    child = ok(controller.post("/jobs", controller.child()))
    grandchild = ok(controller.post("/jobs", controller.child(parent_job_id=child)))
    listed = [(each["id"], each["parent_job_id"], each["owner"]) for each in ok(controller.get("/jobs", limit=10))]
    assert listed == [(job.pk, None, "admin"), (child, job.pk, "admin"), (grandchild, child, "admin")]

    assert faults(controller.post("/jobs", controller.child(parent_job_id=stranger.pk))) == [["body", "parent_job_id"]]
    assert faults(controller.post("/jobs", controller.child(depends_on=[{"job_id": stranger.pk}])))
    assert refused(controller.post(f"/jobs/{job.pk}/cancel")) == 403
    assert ok(controller.post(f"/jobs/{grandchild}/cancel")) is None
    assert Job.objects.get(pk=grandchild).failed_reason == f"Cancelled by job {job.pk} of admin."


def test_it_releases_a_child_that_it_held(controller):
    child = ok(controller.post("/jobs", controller.child(hold=True)))
    ok(controller.post(f"/jobs/{child}/release"))
    assert not Job.objects.get(pk=child).held


def test_its_idempotency_keys_last_as_long_as_it_does(controller):
    def submit():
        return ok(controller.client.post(f"{BASE}/jobs", controller.child(), JSON, headers={"Idempotency-Key": "a"}))

    child = submit()
    IdempotencyKey.objects.update(created_at=timezone.now() - timedelta(days=3))
    forget_old_keys()
    assert submit() == child
    control.cancel([controller.job.pk], by="admin")
    forget_old_keys()
    assert not IdempotencyKey.objects.exists()


def test_once_cancelled_it_submits_nothing_even_below_a_child_that_has_ended(controller):
    child = ok(controller.post("/jobs", controller.child()))
    Job.objects.filter(pk=controller.job.pk).update(stop_requested=True)  # as in its grace period; the child has none
    below = controller.child(parent_job_id=child)
    assert faults(controller.post("/jobs", below)) == [["body", "parent_job_id"]]
    assert faults(controller.post("/jobs/batch", [below])) == [["body", 0, "parent_job_id"]]


def test_it_cannot_stop_a_descendant_that_is_anothers(controller):
    foreign = make_job(make_user("other", is_superuser=True), parent_job_id=controller.job.pk)
    assert refused(controller.post(f"/jobs/{foreign.pk}/cancel")) == 403


def test_every_route_holds_the_token_to_its_family(controller):
    stranger = make_job(controller.job.owner)
    catalogue = ("/health", "/plugins", "/queues", "/applications", "/app-runtime-config", "/metrics")
    own = {"/jobs", "/jobs/batch", "/jobs/cancel", "/jobs/clean", "/jobs/wait", "/flows", "/pipelines"}
    storing_inputs = {"/inputs", "/inputs/pages", "/inputs/chunks"}
    for method, path in operations():
        route = path.removeprefix(BASE)
        status = controller.client.generic(method, path.replace("/jobs/1", f"/jobs/{stranger.pk}"), "{}").status_code
        reads_catalogue = method in {"GET", "HEAD"} and route.startswith(catalogue)
        if route.startswith(("/jobs/1", "/pipelines/1")):
            assert status in {403, 404}, (method, route)
        elif method == "POST" and route in storing_inputs:  # for its children
            assert status == 422, route
        elif route == "/default-queue":  # its owner may submit to two
            assert status == 409
        elif route in own or (reads_catalogue and not route.endswith(("/usage", "/suggestion", "/grants", "/values"))):
            assert status in {200, 404, 422}, (method, route)
        else:
            assert status == 403, (method, route)
    assert Job.objects.get(pk=stranger.pk).is_live
