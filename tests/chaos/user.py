"""Uses resman through its API alone, and sends a request again until one web process or the other answers it."""

import itertools
import time

import httpx

from resman.local.ports import LOOPBACK
from tests.chaos import workload
from tests.chaos.evidence import Key
from tests.support.waiting import wait_for

PATIENCE_SECONDS = 180
PAGE = 100


class User:
    def __init__(self, world, evidence):
        self._world, self._evidence = world, evidence
        self._http = httpx.Client(headers={"Authorization": f"Bearer {world.token}"}, timeout=60, trust_env=False)
        self._turns = itertools.count()
        self._queue_ids = {}
        self._to_cancel = set()

    def close(self):
        self._http.close()

    def send_once(self, method, path, web, **options):
        return self._http.request(method, f"http://{LOOPBACK}:{web.port}/api/resources/v1{path}", **options)

    def call(self, method, path, **options):
        def answer():
            web = self._world.webs[next(self._turns) % len(self._world.webs)]
            try:
                reply = self.send_once(method, path, web, **options)
            except httpx.TransportError:
                return None
            return None if reply.status_code == httpx.codes.SERVICE_UNAVAILABLE else reply

        reply = wait_for(answer, f"an answer to {method} {path}", PATIENCE_SECONDS)
        assert reply.is_success, f"{method} {path} got {reply.status_code}: {reply.text}"
        return reply.json()

    def set_up_catalogue(self):
        world = self._world
        host = {"name": "engine", "url": world.engine.url, "cpu": workload.DOCKER_HOST_LIMITS["cpu"]}
        plugins = {
            "docker": {"hosts": [host | {"gpus": [{"id": gpu} for gpu in workload.GPUS]}]},
            "kubernetes": {"kubeconfig": world.kubeconfig, "namespace": world.name},
        }
        for name, attributes in plugins.items():
            plugin = {"name": name, "module_name": f"plugins.{name}", "class_name": f"{name.title()}Plugin"}
            attributes["allowed_host_paths"] = [str(world.marks.folder)]
            self.call("POST", "/plugins", json=plugin | {"attributes": attributes})
        self._application_id = self.call("POST", "/applications", json={"name": "marker", "version": "1"})
        container = {
            "image": world.engine.image,
            "command": ["sh", "-c", workload.SCRIPT],
            "mount": {str(world.marks.folder): "/marks"},
        }
        for name, limits in workload.QUEUE_LIMITS.items():
            queue = {
                "name": name,
                "description": "",
                "plugin": name.partition("-")[0],
                "maximum_allowed_worker_instances": limits["replicas"],
                "maximum_allowed_resources": {key: most for key, most in limits.items() if key != "replicas"},
                "backfill_seconds": 0,
            }
            self._queue_ids[name] = queue_id = self.call("POST", "/queues", json=queue)
            route = f"/app-runtime-config/{queue_id}/application/{self._application_id}"
            self.call("POST", route, json={"attributes": container})

    def submission(self, plan):
        body = plan.request() | {"queue_id": self._queue_ids[plan.queue], "application_id": self._application_id}
        return {"json": body, "headers": {"Idempotency-Key": plan.name}}

    def submit(self, plan):
        for _ in range(1 + plan.sent_twice):
            job_id = self.call("POST", "/jobs", **self.submission(plan))
            self._evidence.plans[job_id] = plan
        if plan.cancel == "at once":
            self.call("POST", f"/jobs/{job_id}/cancel")
        elif plan.cancel:
            self._to_cancel.add(job_id)
        return job_id

    def keep_cancelling(self, stopping):
        read_bytes, seen_running = 0, set()
        while not stopping.wait(0.5):
            size = self._world.marks.size()
            seen_running |= {sign.key.job for sign in self._world.marks.read(read_bytes)}
            read_bytes = size
            for job_id in self._to_cancel & seen_running:
                self.call("POST", f"/jobs/{job_id}/cancel")
                self._to_cancel.remove(job_id)

    def await_none(self, condition):
        """Give up once nothing has run for a long time. The checker then says what is stuck."""
        size, give_up_at = None, 0.0
        while self.call("GET", "/jobs", params={"limit": 1, "filter_exp": condition}):
            if size != (size := sum(sign.what == "start" for sign in self._world.marks.read())):
                give_up_at = time.monotonic() + PATIENCE_SECONDS
            if time.monotonic() > give_up_at:
                return
            time.sleep(1)

    def has_ended(self, job_id, within):
        return bool(self.call("GET", f"/jobs/{job_id}/wait", params={"timeout": within})["finished_at"])

    def read_claims(self):
        evidence = self._evidence
        while page := self.call("GET", "/jobs", params={"limit": PAGE, "offset": len(evidence.jobs)}):
            evidence.jobs |= {job["id"]: job for job in page}
        for job_id in evidence.jobs:
            for attempt in self.call("GET", f"/jobs/{job_id}/attempts"):
                evidence.attempts[Key(job_id, attempt["replica"], attempt["attempt"])] = attempt
        for name, queue_id in self._queue_ids.items():
            evidence.usage[name] = self.call("GET", f"/queues/{queue_id}/usage")["used"]
