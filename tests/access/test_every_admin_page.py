"""Every page of the admin, with every role, aimed at a queue that has grants."""

import re

import pytest
from django.db import transaction
from django.test import Client

from jobs.models import Grant, Job, Queue
from tests.resman.admin.support import act, as_a_browser_sends, messages, url
from tests.support.closed_queue import MARK, add_private_rows, make_closed_queue
from tests.support.routes import django_routes

ROLES = ("stranger", "viewer", "submitter", "operator", "admin")
NO = (403, 404)  # which of the two depends on the page

# fmt: off
#            stranger viewer submitter operator admin
EVERYONE =  (200,     200,   200,      200,     200)
GRANTEES =  (404,     200,   200,      200,     200)
OPERATORS = (404,     404,   404,      200,     200)
OWNER =     (404,     404,   404,      404,     200)
ADMINS =    (NO,      NO,    NO,       NO,      200)
NOBODY =    (NO,      NO,    NO,       NO,      403)
REDIRECTS = (302,     302,   302,      302,     302)
# fmt: on


def each(rule, names):
    return dict.fromkeys(names.split(), rule)


# By model: who opens its list, who sees a row, who adds one, and who changes or deletes one.
MODELS = {
    **each((EVERYONE, GRANTEES, ADMINS, ADMINS), "plugin queue runtimeconfig"),
    "queuemetadata": (EVERYONE, GRANTEES, ADMINS, ADMINS),
    "requiredresource": (ADMINS, ADMINS, ADMINS, ADMINS),
    "prefetch": (EVERYONE, OPERATORS, NOBODY, NOBODY),
    "privateimage": (ADMINS, ADMINS, NOBODY, ADMINS),
    "host": (EVERYONE, GRANTEES, NOBODY, ADMINS),
    "metric": (EVERYONE, EVERYONE, ADMINS, ADMINS),
    "metricvalue": (EVERYONE, GRANTEES, ADMINS, ADMINS),
    "benchmark": (ADMINS, ADMINS, ADMINS, ADMINS),
    "benchmarkrun": (ADMINS, ADMINS, NOBODY, NOBODY),
    "application": (EVERYONE, EVERYONE, ADMINS, ADMINS),
    "job": (EVERYONE, GRANTEES, EVERYONE, NOBODY),
    **each((EVERYONE, GRANTEES, NOBODY, NOBODY), "step attempt event logchunk sample dependency share usageentry"),
    **each((EVERYONE, GRANTEES, NOBODY, NOBODY), "allocation gpulease workspace transfer transferpart uploadentry"),
    **each((EVERYONE, GRANTEES, NOBODY, NOBODY), "workingcopy"),
    **each((EVERYONE, GRANTEES, NOBODY, NOBODY), "flow operation exposure errand sshkey output"),
    **each((EVERYONE, GRANTEES, NOBODY, NOBODY), "reservation hold pipeline"),
    **each((EVERYONE, OWNER, NOBODY, NOBODY), "webhook delivery notificationchannel idempotencykey"),
    "store": (EVERYONE, GRANTEES, EVERYONE, ADMINS),
    **each((EVERYONE, OWNER, NOBODY, NOBODY), "schedule schedulerun"),
    "runnerpool": (EVERYONE, OWNER, EVERYONE, OWNER),
    "runner": (EVERYONE, GRANTEES, NOBODY, NOBODY),
    "storegrant": (ADMINS, ADMINS, NOBODY, NOBODY),
    **each((EVERYONE, GRANTEES, NOBODY, NOBODY), "rollout rolloutattempt span rolloutworker resources straycounter"),
    "token": (EVERYONE, OWNER, EVERYONE, NOBODY),
    "signingkey": (EVERYONE, OWNER, EVERYONE, NOBODY),
    "secret": (EVERYONE, OPERATORS, EVERYONE, OPERATORS),
    **each((ADMINS, ADMINS, NOBODY, NOBODY), "worker engine lease leftover installation controllerscope"),
    "grant": (ADMINS, ADMINS, NOBODY, ADMINS),
    **each((ADMINS, ADMINS, NOBODY, NOBODY), "auditentry identity tally download"),
    **each((ADMINS, ADMINS, ADMINS, ADMINS), "user group"),
}
# Where deleting differs from changing. A grant is removed on its queue's page.
DELETES = {**each(NOBODY, "user host grant"), **each(OWNER, "signingkey notificationchannel schedule")}
PAGES = {
    **each(EVERYONE, "/admin/ /admin/password_change/ /admin/password_change/done/ /admin/jsi18n/"),
    "/admin/login/": REDIRECTS,
    "/admin/logout/": (405,) * 5,
    "/admin/autocomplete/": ADMINS,
    "/admin/auth/user/{}/password/": ADMINS,
    **each(GRANTEES, "/admin/jobs/job/{}/log/ /admin/jobs/job/{}/output/ /admin/jobs/job/{}/files/"),
    "/admin/jobs/job/{}/file/": (404, 302, 302, 302, 302),
    "/admin/jobs/job/{}/update/": (404, 403, 403, 200, 200),
    "/admin/jobs/job/{}/stored_outputs/": GRANTEES,
    "/admin/jobs/job/{}/stored_output/": (404, 302, 302, 302, 302),
    "/admin/jobs/plugin/{}/test/": (404, 403, 403, 403, 302),
}
for name, (lists, sees, adds, changes) in MODELS.items():
    label = (each("auth", "user group") | each("accounts", "token identity signingkey")).get(name, "jobs")
    base = f"/admin/{label}/{name}/"
    PAGES |= {base: lists, f"{base}add/": adds, f"{base}{{}}/": REDIRECTS}
    PAGES |= {f"{base}{{}}/change/": sees, f"{base}{{}}/history/": ADMINS}
    PAGES[f"{base}{{}}/delete/"] = DELETES.get(name, changes)
# Patterns that stand for many paths. The walk takes one of each.
PATTERNS = {"app_list": ("/admin/jobs/", EVERYONE), "catch_all_view": ("/admin/unknown/", (404,) * 5)}
PATTERNS["shortcut"] = ("/admin/r/1/1/", (404,) * 5)
USER_SEARCH = {"app_label": "jobs", "model_name": "grant", "field_name": "user"}

pytestmark = [pytest.mark.slow, pytest.mark.django_db]


def client_of(user):
    client = Client()
    client.force_login(user)
    return client


def test_the_table_has_exactly_the_routes():
    found = {
        re.sub("<.*?>", "{}", route)
        for route, pattern in django_routes()
        if route.startswith("/admin/") and not {pattern.name, pattern.callback.__name__} & PATTERNS.keys()
    }
    assert found == PAGES.keys()


@pytest.mark.long
def test_each_page_answers_each_role_as_the_table_says():
    world = make_closed_queue()
    ids = {model._meta.model_name: row.pk for model, row in add_private_rows(world).items()}
    clients, faults = {role: client_of(world.users[role]) for role in ROLES}, []
    for route, answers in (*PAGES.items(), *PATTERNS.values()):
        path = route.format(ids[route.split("/")[3]]) if "{}" in route else route
        query = USER_SEARCH if "autocomplete" in route else {"attempt": ids["attempt"]} if "/job/{}" in route else {}
        if "/login/" not in route and Client().get(path).status_code != 302:
            faults.append(f"{route} needs no login")
        for role, wanted in zip(ROLES, answers, strict=True):
            response = clients[role].get(path, query)
            if response.status_code not in (NO if wanted == NO else [wanted]):
                faults.append(f"{route} as {role}: {response.status_code}, not {wanted}")
            if role == "stranger" and MARK.encode() in response.getvalue():
                faults.append(f"{route} tells a stranger of what is private")
    assert faults == []


def test_only_those_who_may_change_a_row_may_post_its_form():
    world = make_closed_queue()
    clients = {role: client_of(world.users[role]) for role in ROLES[:-1]}
    for model, row in add_private_rows(world).items():
        for role, wanted in zip(clients, MODELS[model._meta.model_name][3], strict=False):
            with transaction.atomic():
                status = clients[role].post(url(model, "change", row.pk)).status_code
                assert (status in NO) == (wanted != 200), (model, role, status)
                transaction.set_rollback(True)


def test_only_administrators_are_led_to_a_history_which_names_grants():
    world = make_closed_queue()
    admin, submitter = client_of(world.users["admin"]), client_of(world.users["submitter"])
    page, history = (url(Queue, name, world.queue.pk) for name in ("change", "history"))
    admin.post(page, as_a_browser_sends(admin.get(page)) | {"grants-0-DELETE": "on"})
    assert [history in each.get(page).text for each in (admin, submitter)] == [True, False]
    assert [world.group.name in each.get(history).text for each in (admin, submitter)] == [True, False]


def test_a_job_tells_nothing_of_a_hidden_parent_or_prerequisite():
    world = make_closed_queue()
    page = url(Job, "change", world.child.pk)
    assert MARK in client_of(world.users["admin"]).get(page).text
    response = client_of(world.users["stranger"]).get(page)
    assert (response.status_code, MARK in response.text) == (200, False)


def test_an_operator_pauses_their_own_queues_only():
    world = make_closed_queue()
    operator = client_of(world.users["operator"])
    assert "Only an operator of queue open" in messages(act(operator, "pause", [world.queue, world.open]))[0][1]
    act(client_of(world.users["submitter"]), "pause", [world.queue])
    assert not Queue.objects.filter(state="paused").exists()
    act(operator, "pause", [world.queue])
    assert Queue.objects.get(state="paused") == world.queue


def test_a_token_is_scoped_in_the_admin():
    world = make_closed_queue()
    stranger = world.users["stranger"]
    for queue in (world.queue, world.open):
        form = {"user": stranger.pk, "name": queue.name, "queues": [queue.pk], "read_only": "on"}
        client_of(stranger).post("/admin/accounts/token/add/", form)
    assert list(stranger.tokens.values_list("queue_ids", "read_only")) == [([world.open.pk], True)]


def test_groups_and_grants_are_edited_in_the_admin():
    world = make_closed_queue()
    client, queue, stranger = client_of(world.users["admin"]), world.open, world.users["stranger"]
    group_page = url(type(world.group), "change", world.group.pk)
    assert client.post(group_page, {"name": "team", "members": [stranger.pk]}).status_code == 302
    assert list(world.group.user_set.all()) == [stranger]

    def save(**grant):
        form = {"name": "open", "plugin": queue.plugin_id, "maximum_allowed_worker_instances": -1}
        form |= {"grants-TOTAL_FORMS": 1, "grants-INITIAL_FORMS": int("id" in grant), "grants-0-role": "viewer"}
        return client.post(url(Queue, "change", queue.pk), form | {f"grants-0-{key}": grant[key] for key in grant})

    assert "one user or for one group" in save(user=stranger.pk, group=world.group.pk).text
    assert save(group=world.group.pk).status_code == 302
    given = Grant.objects.get(queue=queue, group=world.group, role="viewer")
    assert "has no grants left" in str(messages(save(id=given.pk, group=world.group.pk, DELETE="on")))
    assert "Remove that grant first" in client.post(url(type(world.group), "delete", world.group.pk), {"post": 1}).text
