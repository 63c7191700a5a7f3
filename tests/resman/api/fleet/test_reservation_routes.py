"""The reservation routes, their client and their commands, over simulated engines."""

import json
from datetime import datetime, timedelta

import pytest
from click.testing import CliRunner
from django.db import transaction
from django.test import Client

from jobs.catalogue import grants
from jobs.models import AuditEntry, Hold, Host, Queue, Reservation
from jobs.state.admission import admit_waiting_jobs
from resman.accounts import tokens
from resman.cli import main
from tests.resman.admin.support import url
from tests.support.api import bearer, ok
from tests.support.records import make_job, make_queue, make_user
from tests.support.reservations import let_pass, machine, queue_over

ROUTE = "/api/fleet/v1/reservations"

pytestmark = pytest.mark.django_db


class Caller:
    def __init__(self, user):
        self.user, self.client = user, Client(headers=bearer(user), enforce_csrf_checks=True)

    def get(self, path="", **query):
        return self.client.get(ROUTE + path, query)

    def post(self, path="", /, **body):
        with transaction.atomic():  # a savepoint, so that the test's own transaction outlives a refusal
            return self.client.post(ROUTE + path, body, "application/json")


@pytest.fixture
def caller():
    return Caller(make_user("vision", is_staff=True))


@pytest.fixture
def queue():
    large = [machine(name, gpus=2) for name in ("large-1", "large-2")]
    return queue_over(*large, machine("small", gpus=1, model="T4", vram_gb=16), machine("plain"), name="gpu")


def names(reply):
    return [node["nodeAddress"] for node in reply["nodes"]]


def length(record):
    return datetime.fromisoformat(record["expiresAt"]) - datetime.fromisoformat(record["createdAt"])


def test_a_shortfall_is_a_success_in_the_contracts_shape(caller, queue):
    response = caller.post("/", market="gpu", count=3, requirements={"vram_gb": 80}, idempotencyKey="one")
    made, stored = ok(response), Reservation.objects.get()
    assert "Warning" not in response
    assert datetime.fromisoformat(made.pop("expiresAt")) == stored.created_at + timedelta(minutes=15)
    nodes = [{"nodeAddress": name, "market": str(queue.pk)} for name in ("large-1", "large-2")]
    assert made == {"id": stored.pk, "requested": 3, "reserved": 2, "nodes": nodes}
    nothing = {"id": None, "requested": 1, "reserved": 0, "expiresAt": None, "nodes": []}
    assert ok(caller.post(market=str(queue.pk), requirements={"name": "A100"})) == nothing


def test_a_bare_token_works_here_and_nowhere_else(client, caller, queue):
    bare = {"Authorization": tokens.issue(caller.user, "service")[1]}
    assert ok(client.post(ROUTE, {"market": queue.pk}, "application/json", headers=bare))["reserved"] == 1
    assert client.get("/api/resources/v1/me", headers=bare).status_code == 401
    wrong = client.get(ROUTE, headers={"Authorization": "wrong"})
    assert (wrong.status_code, wrong["WWW-Authenticate"], list(wrong.json())) == (401, "Bearer", ["message"])


def test_a_key_gives_the_same_hosts_and_never_new_ones(caller, queue):
    first = ok(caller.post(market="gpu", idempotencyKey="k"))
    assert ok(caller.post(market=queue.pk, count=1, idempotencyKey="k")) == first
    assert names(ok(Caller(make_user()).post(market="gpu", idempotencyKey="k"))) == ["small"]
    other = caller.post(market="gpu", count=2, idempotencyKey="k")
    assert other.status_code == 422
    assert "another request" in other.json()["message"]
    let_pass(hours=1)
    late = ok(caller.post(market="gpu", idempotencyKey="k"))
    assert late == first | {"reserved": 0, "expiresAt": None, "nodes": []}


def test_bad_input_is_refused_with_its_cause(caller, queue):
    Queue.objects.filter(pk=make_queue(queue.plugin, name="closing", maximum_reservation_seconds=900).pk).update(
        state="draining"
    )
    for body, status, words in (
        ({"market": "absent"}, 404, "There is no market 'absent'."),
        ({"market": 10**30}, 404, "There is no market"),
        ({"market": "closing"}, 422, "Queue closing is draining"),
        ({"market": "a\0"}, 422, "NUL"),
        ({"market": None}, 422, "market"),
        ({"count": 0}, 422, "count: "),
        ({"count": 51}, 422, "count: Input should be less than or equal to 50"),
        ({"count": "2"}, 422, "count: "),
        ({"durationSeconds": 86_401}, 422, "queue gpu allows 86,400"),
        ({"durationSeconds": 10**30}, 422, "durationSeconds: "),
        ({"idempotencyKey": "k" * 256}, 422, "idempotencyKey: "),
        ({"requirements": {"colour": "red"}}, 422, "requirements.colour: There is no metric 'colour'"),
        ({"requirements": {"vram_gb": "80"}}, 422, "requirements.vram_gb: Expected a number"),
    ):
        response = caller.post(**{"market": "gpu"} | body)
        assert response.status_code == status, body
        assert words in response.json()["message"], body
    assert not Reservation.objects.exists()
    for path, status in (("/x", 422), ("/0", 404), ("/1/2/3", 404), ("/requirements?metrics=colour", 422)):
        response = caller.client.get(ROUTE + path)
        assert (response.status_code, list(response.json())) == (status, ["message"]), path


def test_list_extend_and_release_leave_a_trail(caller, queue):
    first, second = (ok(caller.post(market="gpu", durationSeconds=60))["id"] for _ in range(2))
    ok(Caller(make_user()).post(market="gpu"))
    extended = ok(caller.post(f"/{first}/extend", durationSeconds=7200))
    assert timedelta(hours=2) < length(extended) < timedelta(hours=2, minutes=1)
    assert ok(caller.post(f"/{first}/extend", durationSeconds=1)) == extended
    released = ok(caller.client.delete(f"{ROUTE}/{second}"))
    assert (released["active"], released["owner"], names(released)) == (False, "vision", ["small"])
    assert ok(caller.client.delete(f"{ROUTE}/{second}")) == released
    assert caller.post(f"/{second}/extend", durationSeconds=60).status_code == 409
    assert ok(caller.get()) == [extended, released]
    assert ok(caller.get(filter_exp=f"active eq true and market eq '{queue.pk}'", order_by="expiresAt")) == [extended]
    trail = AuditEntry.objects.filter(target_type="reservation", actor="vision").order_by("pk")
    assert [(it.action, it.target_id) for it in trail] == [
        *(("reserve", first), ("reserve", second), ("extend", first), ("release", second))
    ]


def test_the_dry_run_lists_each_free_host_once_and_holds_none(caller, queue):
    twin = make_queue(queue.plugin, maximum_reservation_seconds=900)
    assert ok(caller.client.generic("POST", f"{ROUTE}/available"))["price"] is None
    for name, cost in (("large-1", 3), ("large-2", 2.5), ("plain", 0.1)):
        Host.objects.filter(name=name).update(hourly_cost=cost)
    assert ok(caller.post("/available", requirements={"vram_gb": 16})) == {
        "total": 3,
        "price": {"minUsdPerHour": 2.5, "maxUsdPerHour": 3},
        "nodes": [{"nodeAddress": name, "market": str(queue.pk)} for name in ("small", "large-2", "large-1")],
    }
    assert ok(caller.post("/available", market=twin.name))["nodes"][0]["market"] == str(twin.pk)
    assert not Hold.objects.exists()


def test_the_dry_run_lists_only_what_the_callers_limits_allow(caller, queue):
    grants.give(queue, "submitter", user=caller.user, maximum_resources_per_owner={"nvidia_gpu": 1})
    assert names(ok(caller.post("/available"))) == ["plain", "small"]
    ok(caller.post(market="gpu", requirements={"name": "T4"}))
    assert names(ok(caller.post("/available"))) == ["plain"]


def test_a_queue_without_a_maximum_offers_nothing_and_says_why(caller, queue):
    Queue.objects.update(maximum_reservation_seconds=None)
    refusal, dry_run = caller.post(market="gpu"), caller.post("/available", market="gpu")
    assert (refusal.status_code, ok(dry_run)["total"]) == (422, 0)
    assert "maximum_reservation_seconds" in refusal.json()["message"]
    assert "maximum_reservation_seconds" in dry_run["Warning"]


def test_gpus_and_options_count_hosts(caller, queue):
    make_job(queue=queue, resources_requested={"nvidia_gpu": 2})
    assert admit_waiting_jobs() == 1
    ok(caller.post(market="gpu", requirements={"name": "T4"}))
    markets = [str(queue.pk), str(make_queue(queue.plugin).pk)]
    assert ok(caller.get("/gpus"))["gpus"] == [
        {"name": "A100", "vramGb": 80, "nodes": 2, "available": 1, "working": 1, "markets": markets},
        {"name": "T4", "vramGb": 16, "nodes": 1, "available": 0, "working": 0, "markets": markets},
    ]
    every = ok(caller.get("/requirements", metrics="name, vram_gb"))
    assert (every["nodes"], [metric["key"] for metric in every["metrics"]]) == (4, ["name", "vram_gb"])
    assert every["metrics"][0]["values"] == [{"value": "A100", "nodes": 2}, {"value": "T4", "nodes": 1}]
    matching = ok(caller.post("/requirements", metrics=["name"], requirements={"vram_gb": 17}))
    assert (matching["nodes"], matching["metrics"][0]["values"]) == (2, [{"value": "A100", "nodes": 2}])


def test_the_hosts_of_a_hidden_queue_are_in_no_count(caller, queue):
    grants.give(queue, "viewer", user=make_user())
    assert ok(caller.get("/gpus")) == {"gpus": []}
    assert ok(caller.get("/requirements"))["nodes"] == 0
    assert ok(caller.post("/available")) == {"total": 0, "price": None, "nodes": []}


def test_the_admin_releases_for_those_who_may(client, caller, queue):
    viewer, operator = make_user(is_staff=True), make_user(is_staff=True)
    for role, user in (("viewer", viewer), ("operator", operator), ("submitter", caller.user)):
        grants.give(queue, role, user=user)
    form = {"action": "release", "_selected_action": ok(caller.post(market="gpu"))["id"]}
    for user, words, holds in ((viewer, "Only its owner", 1), (operator, "Released 1 reservation.", 0)):
        client.force_login(user)
        assert words in client.post(url(Reservation, "changelist"), form, follow=True).text
        assert Hold.objects.count() == holds


@pytest.mark.django_db(transaction=True)
def test_the_commands(origin, caller, queue):
    environment = {"RESMAN_URL": origin, "RESMAN_TOKEN": tokens.issue(caller.user, "cli")[1], "RESMAN_QUEUE": "gpu"}

    def run(line, code=0):
        result = CliRunner().invoke(main, line, env=environment)
        assert result.exit_code == code, result.output
        return result

    assert run("reserve --dry-run --require vram_gb=80").stdout.split() == ["HOST", "large-1", "large-2"]
    del environment["RESMAN_QUEUE"]  # it is the only one
    made = run("reserve -n 3 --require vram_gb=80 --for 2h")
    pk = int(made.stdout)
    assert made.stderr.startswith("Reserved 2 of 3 until ")
    assert "no free host that meets the requirements" in run("reserve --require name=A100", 1).stderr
    assert "allows 86,400" in run(f"reservation extend {pk} --for 2d", 1).stderr
    assert run(f"reservation extend {pk} --for 3h").stdout.splitlines()[1].split()[:4] == [
        str(pk),
        "gpu",
        "vision",
        "active",
    ]
    assert json.loads(run("reservation list --json").stdout) == ok(caller.get())
    run(f"reservation release {pk}")
    assert len(run("reservation list").stdout.splitlines()) == 1
    assert "ended" in run("reservation list --all").stdout
