"""A real HTTP client of a rollout store, which holds every JSON reply to the contract."""

import json
from contextlib import contextmanager
from functools import cache

import httpx
from jsonschema import Draft202012Validator
from starlette.routing import compile_path

from jobs.rollouts import stores
from tests.support.api import CONTRACT as MANAGERS_CONTRACT
from tests.support.api import bearer
from tests.support.records import make_user

CONTRACT = MANAGERS_CONTRACT.with_name("rollout-store.openapi.json")
AWKWARD = 'nul \0, lone \ud800, "quoted" \\ %_ é'


@cache
def contract():
    return json.loads(CONTRACT.read_text())


def check_against_contract(method, path, reply):
    """It passes everything where ../shared/contracts is not beside the checkout."""
    if not CONTRACT.exists() or not (reply.is_success or reply.status_code == 422):
        return
    paths = contract()["paths"]
    fitting = [each for each in paths if method.lower() in paths[each] and compile_path(each)[0].fullmatch(path)]
    operation = paths[min(fitting, key=lambda each: each.count("{"))][method.lower()]
    schema = operation["responses"][str(reply.status_code)]["content"][reply.headers["Content-Type"]]["schema"]
    Draft202012Validator({**schema, "components": contract()["components"]}).validate(reply.json())


class StoreClient:
    """Paths are below /v1/agl."""

    def __init__(self, store, http):
        self.store, self.http = store, http

    def send(self, method, path, body=None, **query):
        content = None if body is None else json.dumps(body)
        reply = self.http.request(method, f"/v1/agl{path}", content=content, params=query)
        check_against_contract(method, f"/v1/agl{path}", reply)
        return reply

    def get(self, path, **query):
        return self.send("GET", path, **query).raise_for_status().json()

    def post(self, path, body):
        return self.send("POST", path, body).raise_for_status().json()

    def search(self, path, field, **body):
        """That field of each item."""
        return [item[field] for item in self.post(f"{path}/search", body)["items"]]

    def enqueue(self, *inputs, **fields):
        made = self.post("/queues/rollouts/enqueue", {"rollouts": [{"input": each, **fields} for each in inputs]})
        return [rollout["rollout_id"] for rollout in made]

    def start(self, **fields):
        """The first attempt of a new rollout."""
        return self.post("/rollouts", {"input": None, **fields})["attempt"]

    def move(self, rollout_id, status):
        self.post(f"/rollouts/{rollout_id}", {"status": status})


@contextmanager
def new_store(origin, name):
    """A client of it, as its owner."""
    store = stores.create(make_user(), name)
    with httpx.Client(base_url=origin + store.path, headers=bearer(store.owner), timeout=60, trust_env=False) as http:
        yield StoreClient(store, http)
