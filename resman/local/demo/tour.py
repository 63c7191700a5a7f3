"""The demo's requests. They are the ones that any client of the API would make."""

import time
from collections.abc import Iterator
from typing import Any

import click
import httpx

from resman.local.demo.runtime import Runtime
from resman.local.errors import LocalError

PLUGIN = "local"  # whatever its class, so that the tutorial reads the same
REPLICAS = 3
JOB_SECONDS = 180
CLEAN_SECONDS = 60
POLL_SECONDS = 0.2
PAGE_SIZE = 100

SCRIPT = """
first=$((RESMAN_REPLICA_INDEX * 1000 + 1))
last=$((first + 999))
sum=0
echo "adding the numbers from $first to $last"
n=$first; while [ $n -le $last ]; do sum=$((sum + n)); n=$((n + 1)); done
sleep 1
echo "their sum is $sum"
"""


def heading(text: str) -> None:
    click.secho(f"\n{text}", bold=True)


class Tour:
    def __init__(self, url: str, token: str) -> None:
        self._client = httpx.Client(
            base_url=f"{url}/api/resources/v1",
            headers={"Authorization": f"Bearer {token}"},
            timeout=60,
            trust_env=False,  # a proxy cannot reach our loopback
        )

    def close(self) -> None:
        self._client.close()

    def run(self, runtime: Runtime) -> None:
        heading("Registering a plugin, two queues and an application")
        queue_id, application_id = self._register(runtime)
        heading(f"Running a job of {REPLICAS} replicas")
        request = {"name": "sums", "queue_id": queue_id, "application_id": application_id, "replica_count": REPLICAS}
        job_id = self._create("/jobs", request, "job sums")
        job = self._follow(job_id)
        if job["status"] != "succeeded":
            raise LocalError(f"The demo's job failed: {job['failed_reason']}")
        heading("Logs")
        self._show_logs(job_id)
        heading("Exit codes")
        self._show_statistics(job_id)

    def clean_jobs(self) -> None:
        """Removes the containers of every job, those that the user went on to submit included."""
        asked: set[int] = set()
        for _ in _polls(CLEAN_SECONDS, "The demo's containers were not removed"):
            jobs = self._get("/jobs", limit=PAGE_SIZE, filter_exp="cleaned eq false").json()
            if not jobs:
                return
            for job_id in {job["id"] for job in jobs} - asked:
                self._send("POST", f"/jobs/{job_id}/clean")
                asked.add(job_id)

    def _register(self, runtime: Runtime) -> tuple[int, int]:
        self._create("/plugins", {"name": PLUGIN, **runtime.plugin}, f"plugin {PLUGIN}")
        queue = {
            "name": "demo",
            "description": "Made by the demo.",
            "plugin": PLUGIN,
            "attributes": {"allowed_images": ["*"], "pull_policy": "if_missing"},
            "maximum_resources": {"cpu": 0.25, "memory_gb": 0.125},
            "maximum_allowed_resources": {"cpu": 1},
        }
        queue_id = self._create("/queues", queue, "queue demo: 1 CPU in all; 0.25 CPU and 128 MiB a replica")
        self._create("/init", {"runtime": runtime.name}, "queue default: all of this machine, for your own jobs")
        application_id = self._create("/applications", {"name": "sums", "version": "1"}, "application sums")
        config = {"attributes": {**runtime.attributes, "command": ["sh", "-c", SCRIPT]}}
        self._create(
            f"/app-runtime-config/{queue_id}/application/{application_id}", config, "its command on that queue"
        )
        return queue_id, application_id

    def _follow(self, job_id: int) -> dict[str, Any]:
        started, shown = time.monotonic(), ""
        polls = _polls(JOB_SECONDS, "The demo's job did not end")
        while True:
            job = self._get(f"/jobs/{job_id}").json()
            progress = ": ".join(filter(None, [job["status"], job.get("pending_reason")]))
            if progress != shown:
                click.echo(f"  {time.monotonic() - started:4.1f} s  {progress}")
                shown = progress
            if job["status"] in ("succeeded", "failed"):
                return job
            next(polls)

    def _show_logs(self, job_id: int) -> None:
        for attempt in self._get(f"/jobs/{job_id}/attempts", limit=PAGE_SIZE).json():
            replica = attempt["replica"]
            which = {"replica": replica, "attempt": attempt["attempt"]}
            click.secho(f"  replica {replica} ran on {attempt['host']} as {attempt['container_name']}", dim=True)
            for line in self._get(f"/jobs/{job_id}/logs", **which).text.splitlines():
                click.echo(f"  replica {replica} | {line}")

    def _show_statistics(self, job_id: int) -> None:
        for step, statistics in self._get(f"/jobs/{job_id}/job-stats").json()["containers"].items():
            for code, count in statistics["exit_codes"].items():
                click.echo(f"  {step}: {count} of {REPLICAS} replicas exited with code {code}")

    def _create(self, path: str, body: dict[str, Any], what: str) -> Any:
        answer = self._send("POST", path, json=body).json()
        click.echo(f"  POST {path:<36} {what}")
        return answer

    def _get(self, path: str, **parameters: str | int) -> httpx.Response:
        return self._send("GET", path, params=parameters)

    def _send(self, method: str, path: str, **options: Any) -> httpx.Response:
        try:
            response = self._client.request(method, path, **options)
        except httpx.TransportError as error:
            raise LocalError(f"{method} {path} got no answer: {error}") from error
        if not response.is_success:
            raise LocalError(f"{method} {path} answered {response.status_code}: {response.text[:1000]}")
        return response


def _polls(seconds: int, failure: str) -> Iterator[None]:
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        yield
        time.sleep(POLL_SECONDS)
    raise LocalError(f"{failure} within {seconds} s.")
