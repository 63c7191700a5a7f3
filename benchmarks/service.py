"""A fresh `resman up`, as a user gets it: every commit is durable."""

import os
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import httpx

from benchmarks.measuring import UnavailableError, wait_until
from resman.local.ports import free_port

LAB = Path(__file__).parents[1] / "tests" / "lab" / "lab"
WARM_UP_JOBS = 24  # until the service has opened its connections and prepared its statements on each


def lab_variable(name: str) -> str:
    printed = subprocess.run([LAB, "env"], capture_output=True, text=True, check=False).stdout
    variables = dict(word.split("=", 1) for word in shlex.split(printed) if "=" in word)
    if name not in variables:
        raise UnavailableError("it needs the lab: run `tests/lab/lab install` and `tests/lab/lab up` as root")
    return variables[name]


class Service:
    def __init__(self, env: dict[str, str], pid: int | None = None) -> None:
        self.env = env
        self.pid = pid  # of `resman up`
        self.http = httpx.Client(
            base_url=f"{env['RESMAN_URL']}/api/resources/v1",
            headers={"Authorization": f"Bearer {env['RESMAN_TOKEN']}"},
            timeout=120,
            trust_env=False,
        )

    def get(self, path: str, **params: Any) -> Any:
        return self.http.get(path, params=params).raise_for_status().json()

    def post(self, path: str, body: Any = None) -> Any:
        return self.http.post(path, json=body).raise_for_status().json()

    def any_job(self, condition: str) -> bool:
        return bool(self.get("/jobs", limit=1, filter_exp=condition))

    def job_request(
        self, module: str, plugin_class: str, attributes: dict[str, Any], /, **queue: Any
    ) -> dict[str, Any]:
        """Set up a queue on which an application runs `true`, and return the body that submits it."""
        self.post(
            "/plugins", {"name": module, "module_name": module, "class_name": plugin_class, "attributes": attributes}
        )
        queue_id = self.post(
            "/queues", {"name": module, "description": "", "plugin": module, "working_dir": "", **queue}
        )
        application_id = self.post("/applications", {"name": module, "version": "1"})
        runtime = {"attributes": {"image": "busybox:lab", "command": ["true"]}}
        self.post(f"/app-runtime-config/{queue_id}/application/{application_id}", runtime)
        return {"name": "bench", "queue_id": queue_id, "application_id": application_id, "auto_clean": True}

    def set_command(self, request: dict[str, Any], *command: str) -> None:
        path = f"/app-runtime-config/{request['queue_id']}/application/{request['application_id']}"
        self.http.put(path, json={"attributes": {"image": "busybox:lab", "command": command}}).raise_for_status()

    def run_jobs(self, request: dict[str, Any], count: int) -> None:
        """Submit one at a time, and wait until all have succeeded and their containers are gone."""
        ids = [self.post("/jobs", request) for _ in range(count)]
        self.await_success(ids[-1])
        self.await_cleaned(ids[0])
        if self.any_job(f"id ge {ids[0]} and status ne 'succeeded'"):
            raise RuntimeError("a job of the benchmark failed")

    def await_success(self, job_id: int) -> Any:
        job = self.http.get(f"/jobs/{job_id}/wait?timeout=600", timeout=610).raise_for_status().json()
        if job["status"] != "succeeded":
            raise RuntimeError(f"a job of the benchmark is {job['status']}")
        return job

    def await_cleaned(self, first_id: int) -> None:
        wait_until(lambda: not self.any_job(f"id ge {first_id} and not cleaned"), pause=0.1)


@contextmanager
def running_service(**env: str) -> Iterator[Service]:
    with tempfile.TemporaryDirectory(prefix="resman-bench-") as folder:
        command = [sys.executable, "-m", "resman", "up", "--data-dir", folder, "--port", str(free_port())]
        own = {name: value for name, value in os.environ.items() if not name.startswith("RESMAN_")}
        process = subprocess.Popen(command, env=own | {"RESMAN_LOG_LEVEL": "WARNING"} | env, stdout=subprocess.DEVNULL)
        try:
            env_file = Path(folder, "env")
            wait_until(lambda: env_file.exists() or process.poll() is not None, pause=0.1)
            yield Service(dict(line.split("=", 1) for line in env_file.read_text().splitlines()), process.pid)
        finally:
            process.terminate()
            process.wait()
