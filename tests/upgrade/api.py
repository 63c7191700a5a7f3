"""Plain HTTP, which every release speaks. `resman.client` belongs to the present one."""

import httpx

from tests.support.waiting import wait_for

RESOURCES = "/api/resources/v1"
FLEET = "/api/fleet/v1"
NODE = "/api/node/v1"
STORE = "/stores/math/v1/agl"
PATIENCE = 120


class Api:
    """A path is below the Resource Manager API, unless it holds a version of its own."""

    def __init__(self, url, token):
        self.url, self._headers = url, {"Authorization": f"Bearer {token}"}
        self._http = httpx.Client(base_url=url, timeout=PATIENCE, trust_env=False)

    def close(self):
        self._http.close()

    def send(self, method, path, token=None, headers=None, **options):
        prefix = "" if "/v1/" in path else RESOURCES
        given = {"Authorization": f"Bearer {token}"} if token else self._headers
        return self._http.request(method, prefix + path, headers=given | (headers or {}), **options)

    def call(self, method, path, **options):
        """The reply's JSON, or its bytes if it is none."""
        reply = self.send(method, path, **options)
        assert reply.is_success, f"{method} {path} gave {reply.status_code}: {reply.text}"
        return reply.json() if reply.headers.get("Content-Type", "").endswith("json") else reply.content

    def get(self, path, **options):
        return self.call("GET", path, **options)

    def post(self, path, body=None, **options):
        return self.call("POST", path, json=body, **options)

    def put(self, path, body=None, **options):
        return self.call("PUT", path, json=body, **options)

    def ended(self, job):
        record = self.get(f"/jobs/{job}/wait?timeout={PATIENCE - 10}")
        assert record["finished_at"], f"The job has not ended: {record}"
        return record

    def verdict(self, job):
        record = self.ended(job)
        return record["status"], record["reason_code"]

    def log(self, job, **query):
        return self.get(f"/jobs/{job}/logs", params=query)

    def await_log(self, job, text, **query):
        try:
            wait_for(lambda: text in self.log(job, **query), f"job {job} to print {text!r}", PATIENCE)
        except AssertionError as error:
            error.add_note(str(self.get(f"/jobs/{job}")))
            raise

    def exit_codes(self, job):
        return [attempt["exit_code"] for attempt in self.get(f"/jobs/{job}/attempts")]
