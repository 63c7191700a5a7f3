"""Users and groups in the document of `POST /apply` and `GET /export`."""

import json

import pytest
from django.contrib.auth.models import Group, User

from jobs import access
from jobs.catalogue import grants
from jobs.models import AuditEntry, Grant, Job, Queue
from resman.accounts import tokens
from resman.accounts.models import Identity, Token
from tests.support.api import Api, faults, ok
from tests.support.records import make_job, make_queue, make_user

SUBJECT = {"issuer": "https://issuer.test", "subject": "1234"}


@pytest.fixture
def admin(db):
    return Api(make_user("admin", is_superuser=True))


def applied(admin, route="/apply", **document):
    return {each["name"]: each for each in ok(admin.post(route, document))["records"]}


def everyones_access():
    names = dict(Queue.objects.current().values_list("pk", "name"))
    return {
        user.username: (user.is_active, user.is_superuser, {names[pk]: it for pk, it in access.roles(user).items()})
        for user in User.objects.all()
    }


def test_an_export_changes_nothing_and_rebuilds_the_same_access(admin):
    ada, gone = make_user("ada", password="hunter2", email="Ada@example.org", is_staff=True), make_user("gone")
    secret = tokens.issue(ada, "laptop")[1]
    vision, queue = Group.objects.create(name="vision"), make_queue(name="gpu")
    vision.user_set.add(ada, gone)
    Group.objects.create(name="empty")
    grants.give(queue, "submitter", group=vision)
    grants.give(queue, "operator", user=make_user("bo"))
    User.objects.filter(pk=gone.pk).update(is_active=False)
    exported, before = ok(admin.get("/export")), everyones_access()
    assert not [each for each in (secret, "hunter2", ada.password) if each in json.dumps(exported)]

    records = applied(admin, **exported).values()
    assert {(each["result"], *each["warnings"]) for each in records} == {("unchanged",)}
    assert not AuditEntry.objects.exists()

    for rows in (Grant.objects, Queue.objects, Group.objects, User.objects.exclude(username="admin")):
        rows.all().delete()
    applied(admin, **exported)
    assert (everyones_access(), ok(admin.get("/export"))) == (before, exported)
    assert not User.objects.get(username="ada").has_usable_password()


def test_what_is_left_out_is_kept_and_each_gain_of_access_is_warned_of(admin):
    make_user("gone", is_active=False, email="gone@example.org")
    vision, queue = Group.objects.create(name="vision"), make_queue(name="gpu")
    vision.user_set.add(make_user("ada"))
    grants.give(queue, "operator", group=vision)
    routine = applied(admin, users=[{"username": "gone"}, {"username": "admin"}], groups=[{"name": "vision"}])
    assert {each["result"] for each in routine.values()} == {"unchanged"}
    assert routine["admin"]["warnings"] == ["They stay an administrator. To end that, declare `administrator: false`"]

    wider = applied(
        admin,
        users=[{"username": "gone", "active": True}, {"username": "ada", "administrator": True}],
        groups=[{"name": "vision", "members": ["gone"]}],
        queues=[{"name": "gpu", "plugin": queue.plugin.name, "access": "open"}],
    )
    assert {name: each["warnings"][-1] for name, each in wider.items()} == {
        "gone": "They become active again, with the groups and grants that they had",
        "ada": "They become an administrator, who may see and do everything",
        "vision": "Its roles (operator of queue gpu) now also go to gone",
        "gpu": "It was restricted, and now every user may submit to it",
    }
    assert [(it["field"], it["new"]) for it in wider["vision"]["changes"]] == [
        ("members.gone", True),
        ("members.ada", False),
    ]
    assert [str(each) for each in vision.user_set.all()] == ["gone"]
    assert {"join", "leave", "update"} == set(AuditEntry.objects.values_list("action", flat=True))


def test_a_deactivation_says_what_it_ends_and_a_dry_run_ends_nothing(admin):
    job = make_job(make_user("ada"), name="train")
    for route, is_live in (("/apply?dry_run=true", True), ("/apply", False)):
        records = applied(admin, route, users=[{"username": "ada", "active": False}])
        assert records["ada"]["warnings"] == [f"This ends for good: Jobs (1): #{job.pk} train"]
        assert (Job.objects.get().is_live, User.objects.get(username="ada").is_active) == (is_live, is_live)


@pytest.mark.parametrize("flag", ["administrator", "active"])
def test_a_file_cannot_lock_every_administrator_out(admin, flag):
    leaving, heir = {"username": "admin", flag: False}, {"username": "heir", "administrator": True}
    assert faults(admin.post("/apply", {"users": [leaving]})) == [["body", "users", 0]]
    assert faults(admin.post("/apply", {"users": [leaving, heir]})) == [["body", "users", 0, flag]]
    assert User.objects.get().is_superuser
    tokens.issue(make_user("heir"), "their own")
    applied(admin, users=[leaving, heir])
    assert User.objects.get(is_superuser=True, is_active=True).username == "heir"


def test_a_token_that_would_end_with_the_leaving_administrator_is_no_way_in(admin):
    make_user("heir", is_superuser=True)
    ok(admin.post("/tokens", {"name": "handed", "user": "heir"}))
    refusal = admin.post("/apply", {"users": [{"username": "admin", "active": False}]})
    assert faults(refusal) == [["body", "users", 0, "active"]]
    assert Token.objects.usable().count() == 2


def test_what_an_oidc_issuer_decides_stays_out_of_files(admin, settings):
    settings.RESMAN_OIDC_ADMIN_GROUP = "admins"
    ada = make_user("ada", is_superuser=True)
    Identity.objects.create(user=ada, claimed_groups=["admins", "research"], **SUBJECT)
    ada.groups.set([Group.objects.create(name=name) for name in ("admins", "by-hand", "research")])
    grants.give(make_queue(), "submitter", group=Group.objects.get(name="research"))
    exported = ok(admin.get("/export"))
    assert exported["users"][0] == {"username": "ada", "oidc": SUBJECT}
    assert exported["groups"] == [{"name": "by-hand", "members": ["ada"]}, {"name": "research", "members": []}]
    assert {(each["result"], *each["warnings"]) for each in applied(admin, **exported).values()} == {("unchanged",)}
    assert ada.groups.count() == 3

    others = [{"username": "admin", "oidc": SUBJECT}, {"username": "twin", "oidc": SUBJECT}]
    refusal = admin.post("/apply", {"users": [*others, {"username": "ada", "oidc": SUBJECT, "administrator": False}]})
    assert [place[2:] for place in faults(refusal)] == [[0, "oidc"], [1, "oidc"], [2, "administrator"]]
    ada.delete()
    applied(admin, **exported)
    restored = Identity.objects.get(**SUBJECT).user
    assert (restored.username, restored.is_superuser, str(restored.groups.get())) == ("ada", False, "by-hand")


def test_someone_who_took_a_files_name_at_the_issuer_does_not_get_its_rights(admin):
    Identity.objects.create(user=make_user("nightly"), **SUBJECT)
    grant = {"queue": make_queue(name="gpu").name, "user": "nightly", "role": "operator"}
    before = everyones_access()
    for user in ({"username": "nightly"}, {"username": "nightly", "administrator": True}):
        refusal = admin.post("/apply", {"users": [user], "grants": [grant]})
        assert faults(refusal) == [["body", "users", 0, "username"]]
    assert everyones_access() == before
    applied(admin, users=[{"username": "nightly", "oidc": SUBJECT}], grants=[grant])
    assert everyones_access()["nightly"] == (True, False, {"gpu": "operator"})
    applied(admin, users=[{"username": "nightly", "active": False}])
    assert not User.objects.get(username="nightly").is_active


def test_every_fault_is_named_once_and_nothing_is_stored(admin):
    queue = make_queue()
    users = [{"username": "ada"}, {"username": "ada"}, {"username": "a b"}, {"username": "bo", "email": "x"}, {}]
    users += [{"username": "cy", "active": "no"}, {"username": "di", "password": "x"}, "ed"]
    grant = {"queue": queue.name, "user": "bo", "role": "viewer"}
    found = faults(
        admin.post("/apply", {"users": users, "groups": [{"name": "g", "members": ["bo"]}], "grants": [grant]})
    )
    assert sorted(place[2:] for place in found) == [
        *([1], [2, "username"], [3, "email"], [4, "username"], [5, "active"], [6, "password"], [7])
    ]
    groups = [{"name": "g", "members": ["admin", "nobody"]}, {"name": ""}, {"name": "h", "members": "admin"}]
    found = faults(admin.post("/apply", {"users": users[:1], "groups": groups}))
    assert sorted(place[2:] for place in found) == [[0, "members", 1], [1, "name"], [2, "members"]]
    assert faults(admin.post("/apply", {"users": [{}] * 10_001})) == [["body"]]
    assert (User.objects.count(), Group.objects.count()) == (1, 0)
