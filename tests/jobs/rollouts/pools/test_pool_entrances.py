"""A pool through the API and the admin."""

import pytest
from django.test import Client

from jobs.models import AuditEntry, Plugin, RunnerPool, Store
from jobs.rollouts import stores
from jobs.rollouts.pools.scaler import scale_pools
from resman.local.certificates import self_signed
from tests.resman.admin.support import as_a_browser_sends, errors, url
from tests.support.api import Api, faults, ok, refused
from tests.support.pools import make_pool, pool_queue, runner_jobs
from tests.support.records import DOCKER, make_application, make_plugin, make_queue, make_runtime_config, make_user

pytestmark = pytest.mark.django_db

POOL = "/stores/math/pool"


@pytest.fixture
def store():
    return stores.create(make_user("trainer", is_staff=True), "math")


@pytest.fixture
def body():
    config = make_runtime_config(pool_queue())
    return {"queue_id": config.queue_id, "application_id": config.application_id, "maximum_runners": 2}


def test_its_owner_creates_reads_replaces_and_deletes_it(store, body):
    api = Api(store.owner)
    assert refused(api.get(POOL)) == 404
    defaults = {"arguments": [], "env": {}, "minimum_runners": 0, "rollouts_per_runner": 1, "idle_seconds": 60}
    state = {"owner": "trainer", "runners": [], "error": None, "paused_until": None}
    assert ok(api.put(POOL, body)) == body | defaults | state

    ok(api.put(POOL, body | {"minimum_runners": 1, "env": {"KEY": "hunter2"}}))
    scale_pools()
    [job] = runner_jobs()
    assert ok(api.get(POOL))["runners"] == [{"job_id": job.pk, "pending": True, "rollouts": 0, "retiring": False}]

    assert api.delete(POOL).status_code == 204
    assert refused(api.delete(POOL)) == 404
    entries = AuditEntry.objects.filter(target_type="runner_pool").order_by("pk")
    assert [entry.action for entry in entries] == ["create", "update", "delete"]
    assert entries[1].changes == {"minimum_runners": {"old": 0, "new": 1}, "env": None}


def test_runners_are_not_sent_to_a_certificate_that_they_would_refuse(store, settings, tmp_path):
    config = make_runtime_config(make_queue(make_plugin(**DOCKER)), attributes={"image": "runner"})
    body = {"queue_id": config.queue_id, "application_id": config.application_id, "maximum_runners": 1}
    settings.RESMAN_PUBLIC_URL = "https://gpu.test:8000"
    ok(Api(store.owner).put(POOL, body))

    settings.RESMAN_PUBLIC_CERTIFICATE = self_signed(tmp_path, ["gpu.test"], []).pem
    reply = Api(store.owner).put(POOL, body)
    assert faults(reply) == [["body", "queue_id"]]
    assert "would not trust the self-signed certificate" in reply.text

    Plugin.objects.update(attributes={"api_url": settings.RESMAN_PUBLIC_URL})
    ok(Api(store.owner).put(POOL, body | {"minimum_runners": 1}))
    scale_pools()
    [job] = runner_jobs()
    assert job.env["RESMAN_CA_CERTIFICATE"] == settings.RESMAN_PUBLIC_CERTIFICATE


def test_what_could_never_run_is_refused_at_its_field(store, body):
    unreachable = make_runtime_config()
    for field, wrong in [
        ("minimum_runners", {"minimum_runners": 3}),
        ("maximum_runners", {"maximum_runners": 1001}),
        ("rollouts_per_runner", {"rollouts_per_runner": 0}),
        ("application_id", {"application_id": make_application().pk}),
        ("queue_id", {"queue_id": 10**9}),
        ("queue_id", {"queue_id": unreachable.queue_id, "application_id": unreachable.application_id}),
    ]:
        assert faults(Api(store.owner).put(POOL, body | wrong)) == [["body", field]]
    assert not RunnerPool.objects.exists()


def test_a_writer_may_not_touch_it_and_an_administrator_takes_it_over(body):
    pool, writer = make_pool(), make_user()
    stores.give(pool.store, "writer", user=writer)
    api = Api(writer)
    assert [refused(each) for each in (api.get(POOL), api.put(POOL, body), api.delete(POOL))] == [403] * 3
    assert ok(Api(make_user("admin", is_superuser=True)).put(POOL, body))["owner"] == "admin"
    assert RunnerPool.objects.get().pk == pool.pk


def test_the_admin_applies_the_same_rules(store, body):
    client = Client()
    client.force_login(store.owner)
    chosen = {"store": store.pk, "queue": body["queue_id"], "application": body["application_id"]}
    form = as_a_browser_sends(client.get(url(RunnerPool, "add"))) | chosen | {"maximum_runners": 2}
    assert errors(client.post(url(RunnerPool, "add"), form | {"minimum_runners": 3})).keys() == {"minimum_runners"}
    assert errors(client.post(url(RunnerPool, "add"), form | {"store": make_pool(name="theirs").store_id})).keys() == {
        "store"
    }

    assert client.post(url(RunnerPool, "add"), form | {"arguments": "-n 'a b'"}).status_code == 302
    page = url(RunnerPool, "change", store.pool.pk)
    assert client.post(page, as_a_browser_sends(client.get(page)) | {"maximum_runners": 5}).status_code == 302
    pool = RunnerPool.objects.get(store=store)
    assert (pool.owner, pool.arguments, pool.maximum_runners) == (store.owner, ["-n", "a b"], 5)

    assert client.post(url(RunnerPool, "delete", pool.pk), {"post": "yes"}).status_code == 302
    assert not RunnerPool.objects.filter(store=store).exists()


def test_a_stores_page_leads_those_who_manage_it_to_its_pool(client, store):
    pool = make_pool(name="pooled")
    stores.give(pool.store, "writer", user=store.owner)
    pools_page, stores_page = url(RunnerPool, "change", pool.pk), url(Store, "change", pool.store_id)

    client.force_login(store.owner)
    assert f"{url(RunnerPool, 'add')}?store={store.pk}" in client.get(url(Store, "change", store.pk)).text
    assert pools_page not in client.get(stores_page).text
    client.force_login(pool.owner)
    assert pools_page in client.get(stores_page).text
    assert ">None<" not in client.get(pools_page).text
