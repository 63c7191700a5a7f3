import re

import pytest
from django.urls import URLResolver, get_resolver

from resman.accounts import tokens
from resman.accounts.models import Token
from tests.support.api import BASE, ok, refused
from tests.support.records import make_job, make_user
from tests.support.sharing import share

PUBLIC = {
    f"{BASE}/openapi.json",
    f"{BASE}/docs",
    "/^api/docs/?$",
    "/^api/schema/?$",
    "/^api/",
    "/api/job-file.schema.json",
}
OTHER_APIS = ("/api/node/", "/api/fleet/")  # they word refusals their own way, and tests/access walks their routes


def routes(patterns, prefix="/"):
    for pattern in patterns:
        route = prefix + str(pattern.pattern)
        if isinstance(pattern, URLResolver):
            yield from routes(pattern.url_patterns, route)
        elif re.match(r"/\^?api/", route) and route not in PUBLIC and not route.startswith(OTHER_APIS):
            yield route, pattern.callback


def operations():
    found = [
        (method.upper(), re.sub("<.*?>", "1", route))
        for route, view in routes(get_resolver().url_patterns)
        for method in list(view.actions)
    ]
    assert len(found) >= 32
    return found


@pytest.mark.parametrize("authorization", [None, "Bearer", "Bearer resman_wrong", "Basic YTpi", "Bearer é"])
def test_every_route_needs_a_token(db, client, authorization):
    for method, path in operations():
        response = client.generic(method, path, headers={"Authorization": authorization} if authorization else {})
        assert (response.status_code, response["WWW-Authenticate"]) == (401, "Bearer"), (method, path)


def test_every_route_needs_a_token_under_asgi(http):
    del http.headers["Authorization"]
    for method, path in [*operations(), ("GET", f"{BASE}/jobs/1/logs?follow=true")]:
        response = http.request(method, path.removeprefix(BASE))
        assert (response.status_code, response.headers["WWW-Authenticate"]) == (401, "Bearer"), (method, path)


def test_an_admin_session_is_no_token(admin_client):
    assert refused(admin_client.get(f"{BASE}/health")) == 401


def test_a_revoked_token_stops_at_once(api):
    assert ok(api.get("/health")) == {"status": "healthy"}
    tokens.revoke(Token.objects.all())
    assert refused(api.get("/health")) == 401


@pytest.mark.parametrize("action", ["cancel", "clean"])
def test_a_job_is_controlled_by_its_owner_or_an_administrator(api, as_admin, action):
    own, foreign = make_job(api.user), make_job(make_user("other"))
    share(foreign, "submitter", api.user)
    assert refused(api.post(f"/jobs/{foreign.pk}/{action}")) == 403
    assert ok(api.get(f"/jobs/{foreign.pk}/status")) == "pending"
    for caller, job in ((api, own), (as_admin, foreign)):
        assert ok(caller.post(f"/jobs/{job.pk}/{action}")) is None
        assert ok(api.get(f"/jobs/{job.pk}/status")) == "failed"


def test_naming_a_parent_takes_the_right_to_control_it(api):
    parent = make_job(make_user("other"))
    share(parent, "submitter", api.user)
    body = {"name": "child", "queue_id": parent.queue_id, "application_id": parent.application_id}
    assert refused(api.post("/jobs", {**body, "parent_job_id": parent.pk})) == 403
