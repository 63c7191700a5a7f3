import json
import logging
import re
from datetime import timedelta
from pathlib import Path

import pytest
from django.db import transaction
from django.db.models import F
from django.utils import timezone

from jobs import control
from jobs.models import Delivery, Webhook
from jobs.webhooks import outbox, sending, signing, subscriptions
from jobs.worker import background_scheduler
from tests.resman.admin.support import url as admin_url
from tests.support.api import Api, faults, ok, refused
from tests.support.background import claim_deliveries
from tests.support.engine import await_job, run_script, running_worker
from tests.support.records import make_job, make_plugin, make_queue, make_user
from tests.support.waiting import wait_for

PAGE = (Path(__file__).parents[3] / "docs/guides/webhooks.md").read_text()


@pytest.fixture
def api(db):
    return Api(make_user("submitter", is_staff=True))


def documented(language):
    return re.search(f"```{language}\n(.*?)```", PAGE, re.DOTALL)[1]


def verify(secret, headers, body):
    names = {}
    exec(documented("python"), names)
    return names["verify"](secret, headers, body)


def subscribe(api, url, **fields):
    return ok(api.post("/webhooks", {"url": url, **fields}))


def deliveries(api, webhook, **query):
    return ok(api.get(f"/webhooks/{webhook['id']}/deliveries", limit=100, **query))


def fail_a_job(owner, queue=None):
    job = make_job(owner, queue)
    control.cancel([job.pk], by="admin")
    return job.pk


def test_a_container_job_is_reported_signed_past_a_silent_endpoint(
    docker_plugin, quick_timers, api, endpoint, caplog, monkeypatch
):
    caplog.set_level(logging.DEBUG)
    monkeypatch.setattr(sending, "TIMEOUT_SECONDS", 300)
    silent = subscribe(api, f"{endpoint.url}/silent")
    queue = make_queue(make_plugin())
    for _ in range(6):
        fail_a_job(api.user, queue)
    webhook = subscribe(api, f"{endpoint.url}/200/hidden-token")
    monkeypatch.setattr(outbox, "LONGEST_ATTEMPT_SECONDS", outbox.CLAIM_SECONDS)
    monkeypatch.setattr(background_scheduler, "SHUTDOWN_SECONDS", 0)
    with running_worker():
        job = await_job(run_script(docker_plugin, "exit 3", owner=api.user))
        wait_for(lambda: len(deliveries(api, webhook, filter_exp="status eq 'delivered'")) == 3, "three deliveries")
        assert sum(each["attempts"] for each in deliveries(api, silent)) == outbox.AT_ONCE_PER_WEBHOOK
    heard = [request for request in endpoint.requests if request.path != "/silent"]
    heard.sort(key=lambda request: json.loads(request.body)["data"]["event_number"])
    assert [json.loads(request.body)["type"] for request in heard] == ["job.scheduled", "job.running", "job.failed"]
    last, data = heard[-1], json.loads(heard[-1].body)["data"]
    assert (data["job_id"], data["owner"], data["reason_code"]) == (job.pk, "submitter", "exit_code")
    assert data.keys() == json.loads(documented("json"))["data"].keys()
    assert verify(webhook["secret"], last.headers, last.body)
    assert not verify(webhook["secret"], last.headers, last.body + b" ")
    assert not verify(silent["secret"], last.headers, last.body)
    assert "hidden-token" not in caplog.text


def test_who_hears_of_what(api, endpoint):
    admin, other, queue = Api(make_user("admin", is_superuser=True)), make_user("other"), make_queue()
    own, everything = subscribe(api, endpoint.url), subscribe(admin, endpoint.url)
    one_queue = subscribe(admin, endpoint.url, queue_id=queue.pk, statuses=["failed"])
    successes = subscribe(admin, endpoint.url, statuses=["succeeded"])
    mine, theirs = fail_a_job(api.user), fail_a_job(other, queue)
    with transaction.atomic():
        fail_a_job(api.user)
        transaction.set_rollback(True)
    heard = [[each["job_id"] for each in deliveries(admin, hook)] for hook in (own, everything, one_queue, successes)]
    assert heard == [[mine], [mine, theirs], [theirs], []]


def test_a_delivery_backs_off_keeps_its_id_gives_up_and_is_pruned(api, endpoint):
    webhook = subscribe(api, f"{endpoint.url}/500")
    fail_a_job(api.user)
    for pause in (*outbox.RETRY_SECONDS, None):
        Delivery.objects.update(next_attempt_at=timezone.now() - timedelta(hours=1), created_at="2020-01-01T00:00Z")
        outbox.prune_deliveries()
        (claim,) = claim_deliveries()
        outbox.settle(claim, *sending.send(claim))
        assert claim_deliveries() == []
        row = Delivery.objects.get()
        assert row.status == ("pending" if pause else "failed")
        assert not pause or row.next_attempt_at - row.last_attempt_at >= timedelta(seconds=pause)
    (shown,) = deliveries(api, webhook)
    assert (shown["attempts"], shown["response_status"], shown["error"]) == (10, 500, "the endpoint answered 500")
    assert {request.headers["webhook-id"] for request in endpoint.requests} == {shown["message_id"]}
    outbox.prune_deliveries()
    assert deliveries(api, webhook) == []


def test_a_dead_workers_claim_is_taken_over(api, endpoint):
    subscribe(api, f"{endpoint.url}/200")
    fail_a_job(api.user)
    (abandoned,) = claim_deliveries()
    assert claim_deliveries() == []
    Delivery.objects.update(next_attempt_at=timezone.now() - timedelta(hours=1))
    (claim,) = claim_deliveries()
    outbox.settle(claim, *sending.send(claim))
    outbox.settle(abandoned, None, "too late")
    assert Delivery.objects.values_list("status", "attempts", "error").get() == ("delivered", 2, None)


def test_a_webhook_has_four_slots_for_each_worker_and_a_dead_workers_claim_keeps_none(api, endpoint):
    subscribe(api, endpoint.url)
    queue = make_queue()
    for _ in range(9):
        fail_a_job(api.user, queue)
    first, *_ = claims = claim_deliveries()
    assert (len(claims), outbox.due_ids(workers=1), len(outbox.due_ids(workers=2))) == (4, [], 4)
    assert outbox.claim(first.delivery_id) is None
    outbox.settle(first, 500, "it answered 500")
    assert len(outbox.due_ids(workers=1)) == 1
    ago = timedelta(seconds=outbox.LONGEST_ATTEMPT_SECONDS + 10)
    Delivery.objects.filter(pk=claims[1].delivery_id).update(
        last_attempt_at=F("last_attempt_at") - ago, next_attempt_at=F("next_attempt_at") - ago
    )
    assert len(outbox.due_ids(workers=1)) == 2


def test_when_slow_endpoints_have_every_slot_the_next_goes_to_another(api, endpoint, monkeypatch):
    monkeypatch.setattr(outbox, "AT_ONCE", 3)
    subscribe(api, f"{endpoint.url}/silent")
    queue = make_queue()
    for _ in range(5):
        fail_a_job(api.user, queue)
    first, _, _ = claim_deliveries()
    quick = subscribe(api, f"{endpoint.url}/200")
    fail_a_job(api.user, queue)
    assert claim_deliveries() == []
    outbox.settle(first, None, "it did not answer")
    assert [claim.receiver.pk for claim in claim_deliveries()] == [quick["id"]]


def test_a_webhook_is_its_owners_and_its_secret_is_shown_once(api, endpoint, client):
    made, other = subscribe(api, f"{endpoint.url}/500"), Api(make_user("other", is_staff=True))
    path = f"/webhooks/{made['id']}"
    assert made["secret"] not in str(Webhook.objects.values().get())
    assert ok(api.get("/webhooks", limit=10)) == [ok(api.get(path))] == [{**made, "secret": None}]
    assert ok(other.get("/webhooks", limit=10)) == []
    for response in (other.get(path), other.put(path, {}), other.delete(path), other.get(f"{path}/deliveries")):
        assert refused(response) == 404
    fail_a_job(api.user)
    client.force_login(other.user)
    for model in (Webhook, Delivery):
        assert client.get(admin_url(model, "changelist")).context["cl"].result_count == 0

    for given in (None, signing.new_secret()):
        assert ok(api.put(path, {"url": f"{endpoint.url}/200", "secret": given}))["secret"] is None
        Delivery.objects.update(next_attempt_at=timezone.now() - timedelta(hours=1))
        assert sending.send(*claim_deliveries()) == (200, None)
        assert verify(given or made["secret"], endpoint.requests[-1].headers, endpoint.requests[-1].body)
    assert api.delete(path).status_code == 204
    assert not Delivery.objects.exists()


def test_bad_webhooks_are_refused(api, endpoint, settings):
    for field, value in [("url", "ftp://a.test"), ("secret", "whsec_é"), ("secret", ""), ("queue_id", 10**9)]:
        assert faults(api.post("/webhooks", {"url": endpoint.url, field: value})) == [["body", field]]
    assert faults(api.post("/webhooks", {"url": endpoint.url, "statuses": ["done"]})) == [["body", "statuses", 0]]
    for _ in range(subscriptions.MAX_PER_OWNER):
        subscribe(api, endpoint.url)
    assert refused(api.post("/webhooks", {"url": endpoint.url})) == 409
    settings.RESMAN_OUTBOUND_ALLOWED_NETWORKS = []
    assert faults(api.post("/webhooks", {"url": endpoint.url})) == [["body", "url"]]
