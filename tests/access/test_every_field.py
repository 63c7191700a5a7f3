"""Every GET of the four APIs and of the admin: which callers find the marker of which field."""

import re
from collections import defaultdict
from itertools import product

import httpx
import pytest
from django.conf import settings
from django.contrib import admin
from django.views.generic import RedirectView

from jobs import access, models
from resman.accounts import tokens
from resman.api.node import streams
from resman.api.rollouts.routes import store_operations
from resman.api.streaming.threads import DatabaseThreads
from tests.access import test_every_api_route as api
from tests.access import test_every_fleet_route as fleet
from tests.access import test_every_store_route as store
from tests.access.marked_fields import FILE, OP, mark_fields
from tests.access.test_every_admin_page import client_of
from tests.support.api import BASE, serving
from tests.support.closed_queue import MARK, add_private_rows, make_closed_queue, secrets_of_callers
from tests.support.node import BASE as NODE
from tests.support.routes import asgi_routes, django_routes

pytestmark = pytest.mark.slow

# `reader` is the administrator's read-only token, and `owner reading` the owner's. These read no marker at all:
# `stranger`, who views the child's queue; their controller, `job`; the scoped `elsewhere`; and `nobody`.
ADMINS = {"admin", "reader"}
OWNER = {"owner", "owner reading"}
SUBMITTERS = ADMINS | {"submitter", "owner", "operator"}
RERUNNERS = ADMINS | OWNER | {"operator"}
OF_BOTH_QUEUES = ADMINS | OWNER | {"viewer"}  # who see the parent and the child
# They visit every path. An administrator alone would miss the owner's credentials, the admin's read-only pages, and
# whatever a refusal says.
FIRST = {"admin", "owner", "viewer"}

JOB, DEFINITION = f"{BASE}/jobs/{{job_id}}", f"{NODE}/job/{{reference}}/job-definition"
JOB_ADMIN = "/admin/jobs/job/{object_id}"
JOB_PAGE = f"{JOB_ADMIN}/change/"
OF_A_DEFINITION = (RERUNNERS, DEFINITION, JOB_PAGE, "/admin/jobs/flow/{object_id}/change/")
OF_AN_APPLICATION = (f"{BASE}/applications", f"{BASE}/export", "/admin/jobs/application/{object_id}/change/")
# By field: exactly who reads it, and then routes on which one of them must find it.
FIELDS = {
    "job env": (RERUNNERS, JOB, f"{BASE}/jobs", f"{JOB}/wait", DEFINITION, JOB_PAGE),
    "param": (RERUNNERS, f"{JOB}/results", JOB_PAGE),
    "flow env": (RERUNNERS, JOB, JOB_PAGE),
    **dict.fromkeys(["op env", "global env", "variable"], OF_A_DEFINITION),
    "env beside credentials": (ADMINS | OWNER, *OF_A_DEFINITION[1:]),
    **dict.fromkeys(["credential", "logistics"], ({"owner"}, DEFINITION)),
    "queue env": (SUBMITTERS, f"{BASE}/queues", "/admin/jobs/queue/{object_id}/change/"),
    "config env": (SUBMITTERS, f"{BASE}/app-runtime-config", "/admin/jobs/step/{object_id}/change/"),
    **dict.fromkeys(["application env", "inherited env"], (SUBMITTERS, *OF_AN_APPLICATION)),
    "overridden env": (ADMINS, *OF_AN_APPLICATION),
    "pool env": (ADMINS | OWNER, f"{BASE}/stores/{{name}}/pool", "/admin/jobs/runnerpool/{object_id}/change/"),
    "schedule env": (ADMINS | OWNER, f"{BASE}/schedules", "/admin/jobs/schedule/{object_id}/change/"),
    "endpoint": ({"admin", "owner", "operator"}, *(f"{NODE}/job/{{reference}}/{it}" for it in ("endpoints", "info"))),
    "webhook": (ADMINS | OWNER, f"{BASE}/webhooks", f"{BASE}/webhooks/{{webhook_id}}"),
    "grant": (ADMINS | {"operator"}, f"{BASE}/queues/{{queue_id}}/grants", "/admin/jobs/queue/{object_id}/history/"),
    "file name": (OF_BOTH_QUEUES, f"{JOB}/files", f"{JOB}/archive", "/admin/jobs/job/{object_id}/files/"),
    "file content": (OF_BOTH_QUEUES, f"{JOB}/files/{{path}}", f"{JOB}/archive", "/admin/jobs/job/{object_id}/file/"),
    "input name": (OWNER, f"{BASE}/inputs", f"{BASE}/inputs/{{input_id}}", JOB_PAGE),
    "output name": (OF_BOTH_QUEUES, f"{JOB}/outputs", f"{JOB}/output-archive", f"{JOB_ADMIN}/stored_outputs/"),
    "output content": (OF_BOTH_QUEUES, f"{JOB}/outputs/{{path}}", f"{JOB_ADMIN}/stored_output/"),
}
# Routes that give no one a page: redirects, refusals, and patterns for paths that do not exist.
NO_PAGE = re.compile(r"/|/api/(docs/|schema/|fleet/v1/)?|/admin/(login|logout|unknown|r/.*|.*/(add|delete|test))/")
ONE_OF_MANY = {"app_list": "/admin/jobs/", "catch_all_view": "/admin/unknown/"}
STORE = "{store}"


def get_routes():
    from resman import asgi

    routes = {path for method, path in asgi_routes(asgi.application) if method == "GET"}
    for route, pattern in django_routes():
        is_redirect = getattr(pattern.callback, "view_class", None) is RedirectView
        if not is_redirect and "get" in getattr(pattern.callback, "actions", ["get"]):
            routes.add(re.sub(r"[\^$?]", "", ONE_OF_MANY.get(pattern.name or pattern.callback.__name__, route)))
    routes |= {STORE + each.path for each in store_operations(DatabaseThreads(1)) if each.method == "GET"}
    return {re.sub(r"<(?:\w+:)?(\w+)>|\{(\w+):\w+\}", r"{\1\2}", route) for route in routes}


class Walk:
    def __init__(self):
        world = make_closed_queue()
        usual = add_private_rows(world)
        marked = mark_fields(world)
        self.markers, self.rows = marked.markers, defaultdict(list)
        for row in marked.rows:
            self.rows[type(row)].append(row)
        for model, row in usual.items():
            self.rows.setdefault(model, [row])
        secrets = secrets_of_callers(world)
        secrets["owner reading"] = tokens.issue(world.users["owner"], "test", scope=access.Scope(read_only=True))[1]
        self.tokens = {name: {"Authorization": f"Bearer {secret}"} for name, secret in secrets.items()} | {"nobody": {}}
        self.sessions = {name: self._session(user) for name, user in world.users.items()}
        self.values = self._values()

    def visit(self, client, route):
        """Yields each caller, the status that they got, and the fields whose markers they were sent.

        Where none of `FIRST` finds a marker, the others are spared the request, which halves the walk's time.
        """
        callers = self.sessions if route.startswith("/admin/") else self.tokens
        for path in self._paths(route):
            replies = [(name, *self._get(client, path, callers[name])) for name in FIRST]
            yield from replies
            if any(fields for _, _, fields in replies):
                yield from ((name, *self._get(client, path, callers[name])) for name in callers.keys() - FIRST)

    def _get(self, client, path, headers):
        with client.stream("GET", path, headers=headers) as reply:
            is_stream = reply.headers.get("Content-Type", "").startswith("text/event-stream")
            body = next(reply.iter_lines(), "") if is_stream else reply.read().decode(errors="replace")
        client.cookies.clear()
        text = f"{reply.headers.items()} {body}".lower()
        return reply.status_code, [field for field, marker in self.markers.items() if marker in text]

    def _paths(self, route):
        """The route with each combination of its parameters. A new parameter fails here until it has values."""
        template, values = f"{route}?{self._query(route)}", self.values
        if of_model := [it for it in admin.site._registry if route.startswith(self._admin_list(it))]:
            values = values | dict.fromkeys(["object_id", "id", "plugin_id"], self._ids(*of_model))
        names = sorted(set(re.findall(r"\{(\w+)\}", template)))
        for chosen in product(*(values[name] for name in names)):
            yield template.format(**dict(zip(names, chosen, strict=True)))

    def _query(self, route):
        """As the route's own table has it."""
        if route.startswith("/admin/jobs/job/"):
            attempt = f"attempt={self.rows[models.Job][0].attempts.get().pk}"
            return {"log/": attempt, "output/": attempt, "file/": f"path={FILE}"}.get(route.partition("}/")[2], "")
        if route == "/admin/autocomplete/":
            return "app_label=jobs&model_name=grant&field_name=group"
        tables = {f"{BASE}/": api.TABLE, fleet.BASE: fleet.TABLE, f"{STORE}/v1/": store.TABLE}
        rules = (
            table.get(f"GET {route.removeprefix(base)}") for base, table in tables.items() if route.startswith(base)
        )
        return next((rule.query for rule in rules if rule), "")

    def _values(self):
        values = {f"{model._meta.model_name}_id": self._ids(model) for model in self.rows}
        [the_store], [rollout], [metric] = (self.rows[it] for it in (models.Store, models.Rollout, models.Metric))
        return values | {
            **{"reference": values["job_id"], "app_id": values["application_id"], "market": values["queue_id"]},
            "channel_id": values["notificationchannel_id"],
            **{"name": [the_store.name], "key": [metric.key], "path": [FILE], "op": [OP], "group": [OP]},
            **{
                "store": [the_store.path],
                "rollout_id": [rollout.public_id],
                "worker_id": [MARK],
                "resources_id": [MARK],
            },
            **{"content_type_id": [1], "object_id": [1], "input_id": [it.key for it in self.rows[models.FileSet]]},
        }

    def _ids(self, model):
        return [row.pk for row in self.rows[model]]

    @staticmethod
    def _admin_list(model):
        return f"/admin/{model._meta.app_label}/{model._meta.model_name}/"

    @staticmethod
    def _session(user):
        return {"Cookie": f"{settings.SESSION_COOKIE_NAME}={client_of(user).session.session_key}"}


@pytest.mark.django_db(transaction=True)
@pytest.mark.long
def test_each_field_is_read_by_exactly_those_who_may(monkeypatch):
    menu = admin.site.get_app_list  # it shows no record, and would take much of each page's time
    monkeypatch.setattr(admin.site, "get_app_list", lambda request, app=None: menu(request, app) if app else [])
    monkeypatch.setattr(streams, "KEEP_ALIVE_SECONDS", 0)  # so that a stream with nothing to say has a first line
    walk, routes = Walk(), get_routes()
    assert walk.markers.keys() == FIELDS.keys()
    found = defaultdict(lambda: defaultdict(set))  # routes, by field and caller
    opened, faults = set(), []
    with serving() as origin, httpx.Client(base_url=origin, timeout=60, trust_env=False) as client:
        for route in sorted(routes):
            for caller, status, fields in walk.visit(client, route):
                if status == 200:
                    opened.add(route)
                elif status >= 500:
                    faults.append(f"{route} as {caller}: {status}")
                for field in fields:
                    found[field][caller].add(route)

    for field, (readers, *places) in FIELDS.items():
        faults += [f"{caller} reads {field} at {found[field][caller]}" for caller in found[field].keys() - readers]
        faults += [f"{caller} finds {field} nowhere" for caller in readers - found[field].keys()]
        faults += [f"no one finds {field} at {route}" for route in set(places).difference(*found[field].values())]
    shut = (route for route in routes - opened if not NO_PAGE.fullmatch(route))
    faults += [f"{route} opened for no one, so the walk says nothing of it" for route in shut]
    assert not faults, "\n".join(faults)
