"""Every route outside the admin and the Node API, with every kind of caller, aimed at a queue that has grants."""

import json
import re
from typing import NamedTuple

import httpx
import pytest
from django.db import transaction

from jobs import models
from resman.accounts.models import SigningKey, Token
from tests.support.api import BASE, serving
from tests.support.client import Client
from tests.support.closed_queue import MARK, add_private_rows, make_closed_queue, secrets_of_callers
from tests.support.node import BASE as NODE_BASE
from tests.support.routes import asgi_routes, django_routes

pytestmark = pytest.mark.slow

CALLERS = ("stranger", "viewer", "submitter", "owner", "operator", "admin", "reader", "elsewhere", "job")
OUTSIDERS = ("stranger", "elsewhere", "job", "nobody")
OK = "ok"
NO_WORKSPACE = "has no workspace"  # a 404 too, which only those who see the job may get
NO_OUTPUTS = "names no outputs"  # and so is this

# fmt: off
#                    stranger viewer submitter owner operator admin reader elsewhere job
EVERYONE =          (OK,      OK,    OK,       OK,   OK,      OK,   OK,    OK,       OK)
USERS_READ =        (OK,      OK,    OK,       OK,   OK,      OK,   OK,    OK,       403)
USERS_WRITE =       (OK,      OK,    OK,       OK,   OK,      OK,   403,   OK,       403)
USERS_OR_JOBS_WRITE=(OK,      OK,    OK,       OK,   OK,      OK,   403,   OK,       OK)
GRANTEES =          (404,     OK,    OK,       OK,   OK,      OK,   OK,    404,      404)
GRANTEES_NOT_JOBS = (404,     OK,    OK,       OK,   OK,      OK,   OK,    404,      403)
SUBMITS =           (422,     403,   OK,       OK,   OK,      OK,   403,   422,      422)
SUBMITS_NOT_JOBS =  (422,     403,   OK,       OK,   OK,      OK,   403,   422,      403)
CONTROLS =          (404,     403,   403,      OK,   OK,      OK,   403,   404,      404)
CONTROLS_NOT_JOBS = (404,     403,   403,      OK,   OK,      OK,   403,   404,      403)
OPERATES =          (404,     403,   403,      403,  OK,      OK,   403,   404,      403)
READS_GRANTS =      (404,     403,   403,      403,  OK,      OK,   OK,    404,      403)
CHANGES_GRANTS =    (404,     403,   403,      403,  403,     OK,   403,   404,      403)
CHANGES_HOSTS =     (404,     403,   403,      403,  403,     OK,   403,   404,      403)
OWNER_READS =       (404,     404,   404,      OK,   404,     OK,   OK,    404,      403)
OWNER_WRITES =      (404,     404,   404,      OK,   404,     OK,   403,   404,      403)
OWNER_CHANGES =     (404,     404,   404,      OK,   404,     403,  403,   404,      403)
READS_SECRET =      (404,     404,   404,      404,  OK,      OK,   OK,    404,      403)
WRITES_SECRET =     (404,     404,   404,      404,  OK,      OK,   403,   404,      403)
USERS_NOT_NARROWED =(OK,      OK,    OK,       OK,   OK,      OK,   403,   403,      403)
STORE_OWNER_READS = (404,     403,   403,      OK,   403,     OK,   OK,    404,      403)
STORE_OWNER_WRITES =(404,     403,   403,      OK,   403,     OK,   403,   404,      403)
SUBMITS_SOMEWHERE = (OK,      OK,    OK,       OK,   OK,      OK,   403,   OK,       OK)
WHOLE_USERS_READ =  (OK,      OK,    OK,       OK,   OK,      OK,   OK,    403,      403)
OWNER_ALONE_READS = (404,     404,   404,      OK,   404,     404,  404,   403,      403)
OWNER_ALONE_WRITES =(404,     404,   404,      OK,   404,     404,  403,   403,      403)
WHOLE_OWNER_READS = (404,     404,   404,      OK,   404,     OK,   OK,    403,      403)
WHOLE_OWNER_WRITES =(404,     404,   404,      OK,   404,     OK,   403,   403,      403)
ADMINS_READ =       (403,     403,   403,      403,  403,     OK,   OK,    403,      403)
ADMINS_WRITE =      (403,     403,   403,      403,  403,     OK,   403,   403,      403)
# fmt: on


class Rule(NamedTuple):
    answers: tuple
    ok: int | str = 200  # what those who may get. It is 422 where the walk sends an empty body.
    query: str = ""


def each(rule, *routes):
    return dict.fromkeys(routes, rule)


CONFIG = "app-runtime-config/{queue_id}/application/{app_id}"
CHANNEL = "notification-channels/{channel_id}"
TABLE = {
    **each(Rule(EVERYONE), "GET health", "GET plugins", "GET applications/{app_id}"),
    **each(Rule(EVERYONE, query="limit=100"), "GET queues", "GET applications", "GET jobs"),
    "GET app-runtime-config/application/{app_id}": Rule(EVERYONE, query="limit=100"),
    "GET app-runtime-config": Rule(GRANTEES, query="queue_id={queue_id}&app_id={app_id}"),
    **each(Rule(GRANTEES), "GET plugins/{name}", "GET queues/{queue_id}"),
    **each(Rule(ADMINS_WRITE, 422), "POST plugins", "PUT plugins", "PUT plugins/{name}", "POST queues", "PUT queues"),
    **each(Rule(ADMINS_WRITE, 422), "POST applications", "PUT applications"),
    **each(Rule(ADMINS_WRITE, 409), "DELETE plugins/{name}", "DELETE queues/{queue_id}"),
    **each(Rule(ADMINS_WRITE, 409), "DELETE applications/{app_id}", f"POST {CONFIG}", f"DELETE {CONFIG}"),
    f"GET {CONFIG}": Rule(GRANTEES),
    **each(Rule(ADMINS_WRITE), f"PUT {CONFIG}", f"PATCH {CONFIG}"),
    **each(Rule(ADMINS_WRITE), "PATCH plugins/{name}", "PATCH queues/{queue_id}", "PATCH applications/{app_id}"),
    "GET hosts": Rule(USERS_READ, query="limit=100"),
    "GET hosts/{host_id}": Rule(GRANTEES_NOT_JOBS),
    "PUT hosts/{host_id}": Rule(CHANGES_HOSTS, 422),
    **each(Rule(CHANGES_HOSTS), *(f"POST hosts/{{host_id}}/{verb}" for verb in ("cordon", "drain", "uncordon"))),
    "GET default-queue": Rule((OK, OK, 409, 409, 409, 409, 403, OK, OK)),  # all may submit to the open queue
    "GET queues/{queue_id}/usage": Rule(GRANTEES_NOT_JOBS),
    **each(Rule(OPERATES), *(f"POST queues/{{queue_id}}/{verb}" for verb in ("pause", "drain", "resume"))),
    "GET queues/{queue_id}/grants": Rule(READS_GRANTS, query="limit=100"),
    "POST queues/{queue_id}/grants": Rule(CHANGES_GRANTS, 422),
    "DELETE queues/{queue_id}/grants/{grant_id}": Rule(CHANGES_GRANTS, 204),
    **each(Rule(SUBMITS), "POST jobs", "POST jobs/batch"),
    **each(Rule(SUBMITS_SOMEWHERE, 422), "POST inputs", "POST inputs/pages", "POST inputs/chunks"),
    "GET inputs": Rule(WHOLE_USERS_READ, query="limit=100"),
    "GET inputs/usage": Rule(WHOLE_USERS_READ),
    "POST inputs/prune": Rule(USERS_NOT_NARROWED),
    "GET inputs/{input_id}": Rule(OWNER_ALONE_READS),
    "DELETE inputs/{input_id}": Rule(OWNER_ALONE_WRITES, 204),
    "POST flows": Rule(SUBMITS, 422),  # the queue's plugin runs no flows
    "POST jobs/dry-run": Rule(SUBMITS_NOT_JOBS),
    **each(Rule(USERS_OR_JOBS_WRITE, query="filter_exp=id+eq+{job_id}"), "POST jobs/cancel", "POST jobs/clean"),
    **each(Rule(GRANTEES), "GET jobs/{job_id}", "GET jobs/{job_id}/status", "GET jobs/{job_id}/job-stats"),
    **each(Rule(GRANTEES), "GET jobs/{job_id}/attempts", "GET jobs/{job_id}/events", "GET jobs/{job_id}/logs"),
    "GET jobs/wait": Rule(EVERYONE, query="ids={job_id}&timeout=0"),
    "GET jobs/{job_id}/wait": Rule(GRANTEES, query="timeout=0"),
    "GET jobs/{job_id}/usage": Rule(GRANTEES_NOT_JOBS),
    **each(Rule(CONTROLS), *(f"POST jobs/{{job_id}}/{verb}" for verb in ("cancel", "clean", "release"))),
    "PATCH jobs/{job_id}": Rule(CONTROLS_NOT_JOBS),
    # Only an administrator may get inside this job, whose queue does not allow its image.
    "POST jobs/{job_id}/heartbeat": Rule((404, 403, 403, 403, 403, OK, 403, 404, 403)),
    "GET ssh-host-key": Rule(USERS_READ),
    "POST jobs/{job_id}/rerun": Rule(CONTROLS, 409),
    **each(Rule(CONTROLS, NO_WORKSPACE), "PUT jobs/{job_id}/files/{path}", "PUT jobs/{job_id}/archive"),
    "GET jobs/{job_id}/archive": Rule(GRANTEES, NO_WORKSPACE),
    **each(Rule(GRANTEES, NO_WORKSPACE), "GET jobs/{job_id}/files", "GET jobs/{job_id}/files/{path}"),
    "GET jobs/{job_id}/results": Rule(GRANTEES),
    "GET jobs/{job_id}/outputs": Rule(GRANTEES),
    **each(Rule(GRANTEES, NO_OUTPUTS), "GET jobs/{job_id}/outputs/{path}", "GET jobs/{job_id}/output-archive"),
    "DELETE jobs/{job_id}/outputs": Rule(CONTROLS, 204),
    "GET pipelines": Rule(EVERYONE, query="limit=100"),
    "POST pipelines": Rule(SUBMITS),
    "POST pipelines/dry-run": Rule(SUBMITS_NOT_JOBS),
    "GET pipelines/{pipeline_id}": Rule(GRANTEES),
    **each(Rule(CONTROLS), "POST pipelines/{pipeline_id}/cancel", "POST pipelines/{pipeline_id}/clean"),
    "POST pipelines/{pipeline_id}/rerun": Rule(CONTROLS, 409),
    "GET usage": Rule(USERS_READ, query="group_by=queue,owner,label:team"),
    **each(Rule(USERS_READ), "GET applications/{app_id}/suggestion", "GET me", "GET diagnosis"),
    **each(Rule(USERS_READ, query="limit=100"), "GET tokens", "GET webhooks", "GET secrets"),
    **each(Rule(USERS_WRITE, 422), "POST tokens", "POST webhooks", "POST secrets"),
    "DELETE tokens/{token_id}": Rule(OWNER_WRITES, 204),
    "POST tokens/{token_id}/rotate": Rule(OWNER_WRITES, 403),  # no caller's token issued it
    "GET signing-keys": Rule(USERS_READ, query="limit=100"),
    "POST signing-keys": Rule(USERS_WRITE, 422),
    "DELETE signing-keys/{key_id}": Rule(OWNER_WRITES, 204),
    "GET webhooks/{webhook_id}": Rule(OWNER_READS),
    "GET webhooks/{webhook_id}/deliveries": Rule(OWNER_READS, query="limit=100"),
    "PUT webhooks/{webhook_id}": Rule(OWNER_WRITES, 422),
    "DELETE webhooks/{webhook_id}": Rule(OWNER_WRITES, 204),
    "GET schedules": Rule(USERS_READ, query="limit=100"),
    "POST schedules": Rule(USERS_WRITE, 422),
    "GET schedules/{schedule_id}": Rule(OWNER_READS),
    "GET schedules/{schedule_id}/runs": Rule(OWNER_READS, query="limit=100"),
    "PATCH schedules/{schedule_id}": Rule(OWNER_CHANGES),
    **each(Rule(OWNER_WRITES), *(f"POST schedules/{{schedule_id}}/{verb}" for verb in ("pause", "resume", "run-now"))),
    "DELETE schedules/{schedule_id}": Rule(OWNER_WRITES, 204),
    "GET notification-channels": Rule(WHOLE_USERS_READ, query="limit=100"),
    "POST notification-channels": Rule(USERS_NOT_NARROWED, 422),
    f"GET {CHANNEL}": Rule(WHOLE_OWNER_READS),
    f"GET {CHANNEL}/deliveries": Rule(WHOLE_OWNER_READS, query="limit=100"),
    f"POST {CHANNEL}/test": Rule(WHOLE_OWNER_WRITES),
    f"DELETE {CHANNEL}": Rule(WHOLE_OWNER_WRITES, 204),
    "GET secrets/{secret_id}": Rule(READS_SECRET),
    "PUT secrets/{secret_id}": Rule(WRITES_SECRET, 422),
    "DELETE secrets/{secret_id}": Rule(WRITES_SECRET, 204),
    **each(Rule(ADMINS_READ, query="limit=100"), "GET users", "GET groups", "GET audit"),
    **each(Rule(ADMINS_READ), "GET users/{user_id}", "GET groups/{group_id}", "GET /metrics"),
    **each(Rule(ADMINS_WRITE, 422), "POST users", "POST groups", "PUT groups/{group_id}"),
    **each(Rule(EVERYONE), "GET metrics", "GET metrics/{key}"),
    "GET metrics/{key}/values": Rule(USERS_READ, query="limit=100"),
    **each(Rule(ADMINS_WRITE, 422), "POST metrics", "PUT metrics/{key}", "PUT metrics/{key}/values"),
    **each(Rule(ADMINS_WRITE, 204), "DELETE metrics/{key}", "DELETE metrics/{key}/values/{value_id}"),
    **each(Rule(ADMINS_READ, query="limit=100"), "GET benchmarks", "GET benchmarks/{benchmark_id}/runs"),
    "GET benchmarks/{benchmark_id}": Rule(ADMINS_READ),
    **each(Rule(ADMINS_WRITE, 422), "POST benchmarks", "PUT benchmarks/{benchmark_id}"),
    "DELETE benchmarks/{benchmark_id}": Rule(ADMINS_WRITE, 204),
    "GET stores": Rule(USERS_READ, query="limit=100"),
    "POST stores": Rule(USERS_NOT_NARROWED),
    "GET stores/{name}": Rule(GRANTEES_NOT_JOBS),
    "GET stores/{name}/grants": Rule(STORE_OWNER_READS, query="limit=100"),
    "GET stores/{name}/pool": Rule(STORE_OWNER_READS),
    "PUT stores/{name}/pool": Rule(STORE_OWNER_WRITES, 422),
    "DELETE stores/{name}/pool": Rule(STORE_OWNER_WRITES, 204),
    "POST stores/{name}/grants": Rule(STORE_OWNER_WRITES, 422),
    **each(Rule(STORE_OWNER_WRITES, 204), "DELETE stores/{name}", "DELETE stores/{name}/grants/{store_grant_id}"),
    "GET export": Rule(ADMINS_READ),
    "POST init": Rule(ADMINS_WRITE, 409),  # no worker answers
    "POST apply": Rule(ADMINS_WRITE),
    **each(Rule(ADMINS_WRITE), "PUT users/{user_id}", "PATCH groups/{group_id}"),
    "DELETE groups/{group_id}": Rule(ADMINS_WRITE, 409),
}
PUBLIC = {
    "/",
    "/healthz",
    "/readyz",
    "openapi.json",
    "docs",
    "/^api/docs/?$",
    "/^api/schema/?$",
    "/^api/",
    "/api/job-file.schema.json",
}


def plain(route):
    """Django's `<id:job_id>` and Starlette's `{path:file}`, as the table writes them."""
    return re.sub(r"<\w+:(\w+)>|\{(\w+):\w+\}", r"{\1\2}", route).removeprefix(f"{BASE}/")


def is_in_the_table(route):
    """The admin, the Node API and the fleet API have tables of their own."""
    return not route.startswith(("/admin/", NODE_BASE, "/api/fleet/")) and plain(route) not in PUBLIC


class Walk:
    def __init__(self, send):
        world = make_closed_queue()
        rows, job = add_private_rows(world), world.job
        self.send, self.secrets = send, secrets_of_callers(world)
        self.job_body = {"name": "new", "queue_id": job.queue_id, "application_id": job.application_id}
        self.ids = {"name": job.plugin.name, "path": "file", "queue_id": job.queue_id, "app_id": job.application_id}
        self.ids |= {"job_id": job.pk, "user_id": job.owner_id, "group_id": world.group.pk}
        self.ids["store_grant_id"] = rows[models.StoreGrant].pk
        self.ids["input_id"] = models.FileSet.objects.create(owner=job.owner, is_input=True, name=MARK).key
        self.ids["pipeline_id"] = rows[models.Pipeline].pk
        self.ids["channel_id"] = rows[models.NotificationChannel].pk
        self.ids["schedule_id"] = rows[models.Schedule].pk
        self.ids["key_id"] = rows[SigningKey].pk
        self.ids |= {"key": rows[models.Metric].key, "value_id": rows[models.MetricValue].pk}
        named = (models.Benchmark, models.Host, models.Grant, models.Webhook, models.Secret, Token)
        self.ids |= {f"{model._meta.model_name}_id": rows[model].pk for model in named}

    def faults(self, operation):
        rule, (method, route) = TABLE[operation], operation.split()
        path = f"{'' if route.startswith('/') else f'{BASE}/'}{route}?{rule.query}".format(**self.ids)
        bodies = {"jobs": self.job_body, "jobs/dry-run": self.job_body, "jobs/batch": [self.job_body]}
        bodies["pipelines"] = bodies["pipelines/dry-run"] = {"name": "new", "steps": [self.job_body]}
        bodies["stores"] = {"name": "new"}
        bodies["flows"] = {"name": "new", "queue_id": self.ids["queue_id"], "definition": {}}
        body = "" if method == "GET" else json.dumps(bodies.get(route, {}))
        for caller, answer in (*zip(CALLERS, rule.answers, strict=True), ("nobody", 401)):
            headers = {"Authorization": f"Bearer {self.secrets[caller]}"} if caller in self.secrets else {}
            status, text = self.send(method, path, body, headers)
            got = next((words for words in (NO_WORKSPACE, NO_OUTPUTS) if words in text), status)
            if got != (wanted := rule.ok if answer == OK else answer):
                yield f"{operation} as {caller}: {status}, not {wanted}: {text[:100]}"
            if caller in OUTSIDERS and MARK in text and MARK not in path:
                yield f"{operation} tells {caller} of what is private: {text}"


def test_the_table_has_exactly_the_routes():
    found = set()
    for route, pattern in django_routes():
        if is_in_the_table(route):
            methods = getattr(pattern.callback, "actions", ["any"])
            found |= {f"{method.upper()} {plain(route)}" for method in methods if method != "head"}
    assert found == TABLE.keys()


@pytest.mark.django_db
def test_each_route_answers_each_caller_as_the_table_says():
    def send(method, path, body, headers):
        with transaction.atomic():
            response = client.generic(method, path, body, "application/json", headers=headers)
            answer = response.status_code, response.getvalue().decode()
            transaction.set_rollback(True)
        return answer

    client = Client()
    walk = Walk(send)
    assert [fault for operation in TABLE for fault in walk.faults(operation)] == []


@pytest.mark.django_db(transaction=True)
def test_so_does_each_async_handler():
    from resman import asgi

    def send(method, path, body, headers):
        response = client.request(method, path, content=body, headers=headers)
        return response.status_code, response.text

    handled = [f"{method} {plain(path)}" for method, path in asgi_routes(asgi.application) if is_in_the_table(path)]
    assert len(handled) >= 5
    walk = Walk(send)
    with serving() as origin, httpx.Client(base_url=origin, timeout=60, trust_env=False) as client:
        assert [fault for operation in handled for fault in walk.faults(operation)] == []
