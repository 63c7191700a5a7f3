"""PATCH, ETag and If-Match on the catalogue's records."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import connection, transaction

from jobs import catalogue
from jobs.catalogue import credentials
from jobs.models import Application, Plugin, Queue, RuntimeConfig
from resman.api.merge_patch import merged
from resman.api.sharing import thread_queue
from tests.support.api import BASE, faults, ok, refused
from tests.support.waiting import wait_for

PLUGIN, QUEUE, APPLICATION = "/plugins/docker", "/queues/{queue}", "/applications/{app}"
CONFIG = "/app-runtime-config/{queue}/application/{app}"
MODELS = {PLUGIN: Plugin, QUEUE: Queue, APPLICATION: Application, CONFIG: RuntimeConfig}
PUT_AT = {QUEUE: "/queues", APPLICATION: "/applications"}
LOGINS = {"a.example": {"username": "a", "password": "one"}, "b.example": {"username": "b", "password": "two"}}

each_kind = pytest.mark.parametrize("route", MODELS)


class Catalogue:
    """One record of each kind, with few fields at their defaults."""

    def __init__(self, request):
        self._request, self._ids = request, {}
        plugin = {"name": "docker", "module_name": "plugins.docker", "class_name": "DockerPlugin"}
        ok(self.send("POST", "/plugins", plugin | {"attributes": {"registries": LOGINS}}))
        common = {"env": {"A": "1", "B": "2"}, "secret_env": {"KEY": "key"}, "attributes": {"own": {"x": 1, "y": [1]}}}
        queue = {"name": "cpu", "description": "Old", "plugin": "docker", "working_dir": "/work", "state": "paused"}
        queue |= {"maximum_resources": {"cpu": 2, "memory_gb": 4}, "maximum_allowed_worker_instances": 3}
        queue |= {"backfill_seconds": 5, "monthly_budget": {"cpu_hours": 9}, "storages": ["a", "b"]}
        self._ids["queue"] = ok(self.send("POST", "/queues", common | queue))
        parent = ok(self.send("POST", "/applications", {"name": "base", "version": "1"}))
        application = {"name": "train", "version": "1", "parent": parent, "application_type": "solver"}
        self._ids["app"] = ok(self.send("POST", "/applications", common | application))
        ok(self.send("POST", CONFIG, common | {"service_port": 80, "default_resources": {"cpu": 1}}))

    def send(self, method, route, body=None, tag=None):
        return self._request(method, route.format(**self._ids), body, {} if tag is None else {"If-Match": tag})

    def read(self, route):
        return ok(self.send("GET", route))

    def tag(self, route):
        return self.send("GET", route).headers["ETag"]

    def patch(self, route, body, tag=None):
        return self.send("PATCH", route, body, tag)


@pytest.fixture
def records(as_admin):
    def request(method, path, body, headers):
        send = getattr(as_admin.client, method.lower())
        return send(
            BASE + path, "" if body is None else body, content_type="application/merge-patch+json", headers=headers
        )

    return Catalogue(request)


@pytest.fixture
def served(http):
    return Catalogue(lambda method, path, body, headers: http.request(method, path, json=body, headers=headers))


def passwords():
    return sorted(credentials.opened(Plugin.objects.get().encrypted_credentials).values())


def await_lock_waiters(count):
    def waiting():
        with connection.cursor() as cursor:
            cursor.execute("SELECT pg_stat_clear_snapshot()")
            cursor.execute(
                "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"
            )
            return cursor.fetchone()[0] >= count

    wait_for(waiting, f"{count} requests to wait for a lock")


def race(served, route, bodies, tag=None):
    """Every request has read the record before any can write it."""
    with ThreadPoolExecutor(len(bodies)) as threads:
        with transaction.atomic():
            list(MODELS[route].objects.select_for_update())
            replies = [threads.submit(served.patch, route, body, tag) for body in bodies]
            await_lock_waiters(len(bodies))
        return [each.result() for each in replies]


@pytest.mark.parametrize(
    ("target", "patch", "result"),
    [
        ({"a": {"b": 1, "c": 2}}, {"a": {"b": 3, "c": None}}, {"a": {"b": 3}}),
        ({"a": [{"b": 1}]}, {"a": [{"c": None}]}, {"a": [{"c": None}]}),
        ({"a": "text"}, {"a": {"b": 1, "c": None}}, {"a": {"b": 1}}),
        ({"a": None}, {"b": 0, "c": None}, {"a": None, "b": 0}),
    ],
)
def test_merging(target, patch, result):
    assert merged(target, patch) == result


def test_a_description_changes_alone(records):
    before = records.read(QUEUE)
    assert ok(records.patch(QUEUE, {"description": "New"})) == records.read(QUEUE) == before | {"description": "New"}


@each_kind
def test_an_empty_patch_or_the_record_as_it_was_read_changes_no_field(records, route):
    before = records.read(route)
    assert ok(records.patch(route, {})) == ok(records.patch(route, before)) == before
    assert passwords() == ["one", "two"]


@pytest.mark.parametrize("route", [QUEUE, APPLICATION, CONFIG])
def test_objects_are_merged_and_null_removes(records, route):
    before = records.read(route)
    patch = {"env": {"A": None, "C": "3"}, "secret_env": None, "attributes": {"own": {"y": [2]}}}
    changed = {"env": {"B": "2", "C": "3"}, "secret_env": {}, "attributes": {"own": {"x": 1, "y": [2]}}}
    assert ok(records.patch(route, patch)) == before | changed


def test_null_gives_a_field_its_default(records):
    defaults = {"working_dir": "/jobs", "maximum_allowed_worker_instances": -1, "storages": [], "state": "open"}
    defaults |= {"backfill_seconds": 600, "monthly_budget": None}
    before = records.read(QUEUE)
    after = ok(records.patch(QUEUE, dict.fromkeys(defaults) | {"maximum_resources": {"cpu": None}}))
    assert after == before | defaults | {"maximum_resources": {"memory_gb": 4}}

    application = ok(records.patch(APPLICATION, {"parent": None, "application_type": None}))
    assert (application["parent"], "application_type" in application) == (None, False)
    assert ok(records.patch(APPLICATION, {"version": "2"})) == application | {"version": "2"}


def test_a_credential_is_kept_replaced_or_cleared_and_never_shown(records):
    def patch_logins(logins):
        return records.patch(PLUGIN, {"attributes": {"registries": logins}})

    shown = ok(patch_logins({"a.example": {"password": "new"}, "b.example": {"username": "c"}}))
    assert shown["attributes"] == {"registries": {"a.example": {"username": "a"}, "b.example": {"username": "c"}}}
    assert passwords() == ["new", "two"]
    assert faults(patch_logins({"a.example": {"password": None}})) == [
        ["body", "attributes", "registries", "a.example", "password"]  # a login needs one
    ]
    ok(patch_logins({"a.example": None}))
    assert passwords() == ["two"]


@pytest.mark.parametrize(
    "patch",
    [
        {"attributes": {"kubeconfig": None}},
        {"attributes": None},
        {"attributes": None, "module_name": "plugins.docker", "class_name": "DockerPlugin"},
    ],
)
def test_null_clears_a_credential_that_no_read_shows(records, patch):
    kubeconfig = {
        "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
        "clusters": [{"name": "c", "cluster": {"server": "https://127.0.0.1:1"}}],
        "users": [{"name": "u", "user": {"token": "secret"}}],
    }
    plugin = {"name": "k8s", "module_name": "plugins.kubernetes", "class_name": "KubernetesPlugin"}
    ok(records.send("POST", "/plugins", plugin | {"attributes": {"kubeconfig": json.dumps(kubeconfig)}}))
    for _ in range(2):
        assert ok(records.patch("/plugins/k8s", patch))["attributes"] == {}
        assert Plugin.objects.get(name="k8s").encrypted_credentials == ""


def test_a_bad_patch_changes_nothing(records):
    before = records.tag(CONFIG)
    for route, patch, place in [
        (QUEUE, {"descripton": "New"}, ["descripton"]),
        (QUEUE, {"maximum_resources": {"cpus": None}}, ["maximum_resources", "cpus"]),
        (QUEUE, {"description": "New", "maximum_resources": {"cpu": 0}}, ["maximum_resources", "cpu"]),
        (QUEUE, {"name": None}, ["name"]),
        (QUEUE, {"plugin": "absent"}, ["plugin"]),
        (QUEUE, {"env": {"A": "\0"}}, ["env", "A"]),
        (QUEUE, [{"op": "remove", "path": "/env"}], []),
        (APPLICATION, {"parent": records.read(APPLICATION)["id"]}, ["parent"]),
        (CONFIG, {"queue_id": 7}, ["queue_id"]),
        (PLUGIN, {"attributes": 7}, ["attributes"]),
    ]:
        assert faults(records.patch(route, patch)) == [["body", *place]]
    assert refused(records.patch(APPLICATION, {"name": "base"})) == 409
    assert refused(records.patch("/queues/0", {}, "*")) == 404
    assert records.tag(CONFIG) == before


def test_a_patch_gets_the_warnings_of_the_whole_record(records):
    assert "maximum_resources allows 2" in records.patch(QUEUE, {"default_resources": {"cpu": 3}})["Warning"]


@each_kind
def test_only_the_current_tag_lets_a_write_through(records, route):
    old, record = records.tag(route), records.read(route)
    assert records.tag(route) == old
    new = records.patch(route, {"attributes": {"mine": {"zz": 1e30, "a": 1}}}, old)["ETag"]
    assert old != new == records.tag(route)

    puts = {PUT_AT.get(route, route), *(["/plugins"] if route == PLUGIN else [])}
    for method, path in [("PATCH", route), ("DELETE", route), *(("PUT", each) for each in puts)]:
        for tag in (old, f"W/{new}"):
            assert refused(records.send(method, path, None if method == "DELETE" else record, tag)) == 412
    assert records.tag(route) == new

    for path in puts:
        ok(records.send("PUT", path, record, f"{old}, {records.tag(route)}"))
    assert ok(records.patch(route, {}, "*")) == record
    assert records.send("DELETE", route, tag=records.tag(route)).status_code == (409 if route == PLUGIN else 204)


def test_changes_by_other_ways_make_a_new_tag(records):
    queue = records.read(QUEUE)
    looked_up = f"/app-runtime-config?queue_id={queue['id']}&app_id={records.read(APPLICATION)['id']}"
    assert records.tag(looked_up) == records.tag(CONFIG)
    document = {"queues": [{"name": "cpu", "plugin": "docker"}]}
    for route, change in [
        (QUEUE, lambda: records.send("POST", f"{QUEUE}/resume")),
        (QUEUE, lambda: records.send("POST", "/apply", document)),
        (PLUGIN, lambda: records.patch(PLUGIN, {"attributes": {"registries": {"a.example": {"password": "new"}}}})),
        (QUEUE, lambda: records.patch(PLUGIN, {"name": "renamed"})),
    ]:
        before = records.tag(route)
        ok(change())
        assert records.tag(route) != before


def test_a_condition_that_cannot_be_checked_is_refused(records):
    tag = records.tag(QUEUE)
    for bad in ("", tag.strip('"')):
        assert faults(records.patch(QUEUE, {"description": "New"}, bad)) == [["header", "If-Match"]]
    assert faults(records.send("POST", f"{QUEUE}/resume", tag=tag)) == [["header", "If-Match"]]
    assert records.tag(QUEUE) == tag


def test_racing_writers_lose_nothing(served, monkeypatch):
    for threshold in ("SLOW_SECONDS", "HEAVY_CPU_SECONDS"):  # past which one user's writes would take turns
        monkeypatch.setattr(thread_queue, threshold, float("inf"))
    for route in MODELS:
        replies = race(served, route, [{"attributes": {"winner": n}} for n in range(3)], served.tag(route))
        statuses = [each.status_code for each in replies]
        assert sorted(statuses) == [200, 412, 412]
        assert served.read(route)["attributes"]["winner"] == statuses.index(200)

        keys = {"first": 1, "second": 2, "third": 3}
        for reply in race(served, route, [{"attributes": {key: value}} for key, value in keys.items()]):
            ok(reply)
        assert served.read(route)["attributes"].items() >= keys.items()


def test_a_patch_does_not_deadlock_with_a_deletion_or_revive_its_record(served):
    with ThreadPoolExecutor(1) as threads:
        with transaction.atomic():
            queue = Queue.objects.select_for_update().get()
            reply = threads.submit(served.patch, CONFIG, {"service_port": 81})
            await_lock_waiters(1)
            catalogue.delete(queue)
        assert refused(reply.result()) == 404
    assert not RuntimeConfig.objects.current().exists()


def test_the_document_describes_patches_and_their_headers(client):
    document = ok(client.get(f"{BASE}/openapi.json"))
    not_catalogue = {"/jobs/{job_id}", "/groups/{group_id}", "/schedules/{schedule_id}"}  # these have no ETag
    patchable = [each for path, each in document["paths"].items() if "patch" in each and path not in not_catalogue]
    assert len(patchable) == len(MODELS)
    for operations in patchable:
        for method in ("get", "patch"):
            assert "ETag" in operations[method]["responses"]["200"]["headers"]
        for method in operations.keys() & {"put", "patch", "delete"}:
            assert "If-Match" in [each["name"] for each in operations[method]["parameters"]]
            assert "412" in operations[method]["responses"]
        name = operations["patch"]["requestBody"]["content"]["application/json"]["schema"]["$ref"].rpartition("/")[2]
        shape = document["components"]["schemas"][name]
        assert shape["title"] == name
        assert "required" not in shape
        assert not any("default" in field for field in shape["properties"].values())
