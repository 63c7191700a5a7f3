"""What a token makes ends with it, and lives no longer."""

import re
from datetime import datetime, timedelta

import pytest
from django.test import Client
from django.utils import timezone

from jobs import control
from jobs.access import controller_tokens
from jobs.flows.submitting import deliver_definition
from jobs.models import Job, RunnerPool
from jobs.rollouts import runner_tokens, stores
from jobs.rollouts.pools.scaler import scale_pools
from jobs.sessions import ssh_keys
from jobs.util.errors import ForbiddenError
from resman.accounts import delegation, tokens
from resman.accounts.models import Token
from tests.resman.admin.support import act
from tests.support.api import ok, refused
from tests.support.background import claim_deliveries
from tests.support.credentials import Bearer, controller_body, key_works, register_key
from tests.support.flows import definition, flow_queue, run_op
from tests.support.node import BASE as NODE
from tests.support.pools import pool_queue, runner_jobs, token_of
from tests.support.racing import overlap
from tests.support.records import make_job, make_runtime_config, make_user
from tests.support.sessions import public_line

pytestmark = pytest.mark.django_db
HOUR = timedelta(hours=1)


@pytest.fixture
def user():
    return make_user(is_staff=True)


@pytest.fixture
def first(user):
    return Bearer.of(user, timezone.now() + HOUR)


@pytest.fixture(params=["revoked", "expired"])
def end_first(request, first, monkeypatch):
    def end():
        if request.param == "revoked":
            assert first.delete(f"/tokens/{first.id}").status_code == 204
        else:
            later = timezone.now() + 2 * HOUR
            monkeypatch.setattr(timezone, "now", lambda: later)

    return end


def submit_controller(caller, body):
    job = Job.objects.get(pk=ok(caller.post("/jobs", body)))
    return job, Bearer(controller_tokens.issue(job.pk, job.internal_id))


def test_tokens_end_with_their_ancestor_and_others_do_not(user, first, end_first):
    child, other = first.issue(), Bearer.of(user)
    grandchild = child.issue()
    assert (grandchild.works(), grandchild.record["parent_id"]) == (True, child.id)
    end_first()
    assert [each.works() for each in (child, grandchild, other)] == [False, False, True]


def test_a_token_issues_none_that_outlives_it(first):
    assert datetime.fromisoformat(first.issue().record["expires_at"]) - timezone.now() < HOUR
    assert refused(first.post("/tokens", {"name": "long", "expires_at": "2999-01-01T00:00:00Z"})) == 403


def test_revoking_goes_down_to_other_users_and_never_up(admin_user, user):
    root = Bearer.of(admin_user)
    middle = root.issue()
    given = middle.issue(user=user.username)
    root.delete(f"/tokens/{middle.id}")
    assert [each.works() for each in (root, middle, given)] == [True, False, False]


def test_a_deep_token_is_checked_in_one_query(first, django_assert_num_queries):
    deep = first.issue().issue().issue()
    assert deep.works()
    with django_assert_num_queries(1):
        assert deep.works()


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize("issued_first", [True, False])
def test_no_child_slips_past_a_revocation(first, issued_first):
    caller = tokens.authenticate(first.issue().secret).user
    deeds = [lambda: delegation.issue_as(caller, "late"), lambda: tokens.revoke(Token.objects.filter(pk=first.id))]
    second, waited = overlap(*(deeds if issued_first else reversed(deeds)))
    assert waited
    assert second.exception() is None if issued_first else isinstance(second.exception(), ForbiddenError)
    assert not Token.objects.usable().exists()


def test_controllers_tokens_end_through_any_depth(first, end_first):
    body = controller_body()
    job, controller = submit_controller(first.issue(), body)
    _, inner = submit_controller(controller, body)
    assert (controller.works(), inner.works()) == (True, True)
    end_first()
    assert (controller.works(), inner.works(), Job.objects.get(pk=job.pk).is_live) == (False, False, True)


def test_a_token_gets_inside_no_job_whose_token_outlives_it(user, first):
    def may_enter(caller, job):
        path = f"{NODE}/job/{job.address}/ssh/authorize"
        return {201: True, 403: False}[
            caller.post(path, {"sshPublicKey": public_line()}, "application/json").status_code
        ]

    body, lasting = controller_body(), Bearer.of(user)
    later = Bearer.of(user, timezone.now() + 2 * HOUR)
    jobs = [submit_controller(each, body)[0] for each in (first, later, lasting)]
    assert [may_enter(first.issue().client, job) for job in jobs] == [True, False, False]
    assert [may_enter(later.client, job) for job in jobs] == [True, True, False]
    assert [may_enter(Bearer.of(user).client, job) for job in jobs] == [True, True, True]

    wallet = register_key(first)
    signed = [Client(headers={"Authorization": wallet.header(job.address)}) for job in jobs]
    assert list(map(may_enter, signed, jobs)) == [True, False, False]
    Job.objects.update(token=None)  # as if made in the admin
    assert not may_enter(first.client, jobs[0])
    Job.objects.update(is_controller=False)
    assert may_enter(first.client, jobs[0])


def test_a_rerun_of_a_controller_ends_with_the_token_that_asked_for_it(user, first, end_first):
    original, _ = submit_controller(Bearer.of(user), controller_body())
    control.cancel([original.pk], "a test")
    ok(first.post(f"/jobs/{original.pk}/rerun", {}))
    job = Job.objects.live().get()
    controller = Bearer(controller_tokens.issue(job.pk, job.internal_id))
    assert controller.works()
    end_first()
    assert not controller.works()


def test_a_webhook_sends_nothing_once_the_token_that_saved_it_has_ended(user, first, end_first):
    def heard():
        control.cancel([make_job(user).pk], "a test")
        return {claim.receiver.pk for claim in claim_deliveries()}

    lasting, body = Bearer.of(user), {"url": "https://hooks.example.org/", "statuses": ["failed"]}
    ending, kept = (ok(each.post("/webhooks", body))["id"] for each in (first, lasting))
    assert heard() == {ending, kept}
    end_first()
    assert heard() == {kept}
    deliveries = ok(lasting.get(f"/webhooks/{ending}/deliveries", limit=9))
    assert [(each["status"], "token" in each["error"]) for each in deliveries] == [("failed", True)] * 2
    ok(lasting.put(f"/webhooks/{ending}", body))
    assert heard() == {ending, kept}


def test_keys_end_with_the_token_that_brought_them(user, first, end_first):
    lasting = Bearer.of(user)
    job = make_job(user, flow_queue())
    wallet, kept = register_key(first), public_line()
    lasting.grant_ssh(job, kept)
    granted = first.grant_ssh(job, public_line(), expiresAt="2999-01-01T00:00:00Z")
    assert datetime.fromisoformat(granted["expiresAt"]) - timezone.now() < HOUR
    signed = Bearer("")
    signed.client = Client(headers={"Authorization": wallet.header(job.address)})
    signed.grant_ssh(job, public_line())
    assert (key_works(wallet, job), ssh_keys.in_force().count()) == (True, 3)

    end_first()
    assert (key_works(wallet, job), [key.public_key for key in ssh_keys.in_force()]) == (False, [kept])
    assert ok(lasting.get("/signing-keys", limit=9)) == []
    assert key_works(register_key(lasting, wallet), job)


def test_the_keys_of_a_definition_end_with_the_token_that_sent_it(user, first, end_first):
    def with_key():
        return definition(run_op("a"), ssh={"public_keys": [public_line()]})

    flow = {"name": "flow", "queue_id": flow_queue().pk}
    ok(first.post("/flows", {**flow, "definition": with_key()}))
    stub = definition(logistics={"send": {"type": "api-listen", "args": {}}})
    waiting = ok(first.post("/flows", {**flow, "definition": stub}))
    deliver_definition(Job.objects.get(pk=waiting), with_key())
    sent_to = ok(Bearer.of(user).post("/flows", {**flow, "definition": stub}))
    assert first.client.post(f"{NODE}/job/{sent_to}/job-definition", with_key(), "application/json").status_code == 200
    assert ssh_keys.in_force().count() == 3
    end_first()
    assert ssh_keys.in_force().count() == 0


def test_a_pool_and_its_runners_tokens_end_with_the_token_that_saved_it(user, first, end_first):
    stores.create(user, "math")
    config = make_runtime_config(pool_queue())
    body = {"queue_id": config.queue_id, "application_id": config.application_id}
    body |= {"minimum_runners": 1, "maximum_runners": 1}
    ok(first.put("/stores/math/pool", body))
    scale_pools()
    [runner] = runner_jobs()
    assert runner_tokens.authenticate(token_of(runner))

    end_first()
    assert runner_tokens.authenticate(token_of(runner)) is None
    scale_pools()
    assert (runner_jobs(), "expired or was revoked" in RunnerPool.objects.get().error) == ([], True)
    ok(Bearer.of(user).put("/stores/math/pool", body))
    scale_pools()
    [runner] = runner_jobs()
    assert runner_tokens.authenticate(token_of(runner))


def test_rotation_changes_the_secret_and_nothing_else(first):
    child, (_, controller) = first.issue(), submit_controller(first, controller_body())
    expires_at = Token.objects.get(pk=first.id).expires_at
    rotated = Bearer(ok(first.post(f"/tokens/{first.id}/rotate"))["secret"])
    assert [each.works() for each in (first, rotated, child, controller)] == [False, True, True, True]
    assert Token.objects.get(pk=first.id).expires_at == expires_at
    rotated.delete(f"/tokens/{first.id}")
    assert not child.works()


def test_a_token_rotates_only_its_own_line(user, first):
    child = first.issue()
    grandchild = child.issue()
    for other in (first, Bearer.of(user)):
        assert refused(child.post(f"/tokens/{other.id}/rotate")) == 403
    assert Bearer(ok(first.post(f"/tokens/{grandchild.id}/rotate"))["secret"]).works()


def test_the_admin_rotates_a_users_own_token(client, user, first):
    client.force_login(user)
    page = act(client, "rotate", [Token.objects.get()])
    assert (Bearer(re.search(r'id="secret"[^>]*>(\w+)<', page.text)[1]).works(), first.works()) == (True, False)


def test_issuing_for_another_user_and_revoking_warn_of_what_depends_on_what(admin_user, user):
    root = Bearer.of(admin_user)
    middle = root.issue()
    assert "Warning" not in middle.post("/tokens", {"name": "own"}).headers
    given = middle.post("/tokens", {"name": "laptop", "user": user.username})
    assert f"ends with your token {middle.id}" in given.headers["Warning"]
    assert f"laptop (of {user})" in root.delete(f"/tokens/{middle.id}").headers["Warning"]
    assert "Warning" not in root.delete(f"/tokens/{root.id}").headers


def test_the_admin_asks_before_it_revokes_more_than_was_selected(admin_client, admin_user, user):
    root = Bearer.of(admin_user)
    given, chosen = root.issue(user=user.username, name="<b>laptop"), [Token.objects.get(pk=root.id)]
    assert f"&lt;b&gt;laptop (of {user})" in act(admin_client, "revoke", chosen).text
    assert (root.works(), given.works()) == (True, True)
    act(admin_client, "revoke", chosen, confirmed="yes")
    assert (root.works(), given.works()) == (False, False)
