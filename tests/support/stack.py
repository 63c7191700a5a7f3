"""Real `resman web` and `resman worker` processes on the test database."""

import os
import signal
import subprocess
import sys

import httpx
import pytest

from jobs.models import Worker
from resman.accounts import tokens
from resman.local.ports import free_port
from tests.support.records import make_user
from tests.support.waiting import wait_for


class Stack:
    def __init__(self, env, folder):
        self.env = {**os.environ, **env, "RESMAN_LEASE_SECONDS": "3"}
        self._folder = folder
        self._processes = []

    def run(self, *command, **env):
        with (self._folder / f"process-{len(self._processes)}.log").open("w") as log:
            process = subprocess.Popen([sys.executable, "-m", *command], env=self.env | env, stdout=log, stderr=log)
        self._processes.append(process)
        return process

    def worker(self, *command, **env):
        process = self.run(*(command or ("resman", "worker")), **env)
        wait_for(Worker.objects.filter(name__endswith=f"(pid {process.pid})").exists, "a worker to start")
        return process

    def web(self, **env):
        """Start a web process, and return an administrator's client of its API."""
        self.admin = make_user(is_superuser=True, is_staff=True)
        _, self.token = tokens.issue(self.admin, "test")
        return self.serve(**env)

    def serve(self, **env):
        """Start one more web process for the same administrator."""
        self.url = f"http://127.0.0.1:{(port := free_port())}"
        self.run("resman", "web", "--port", str(port), **env)
        headers = {"Authorization": f"Bearer {self.token}"}
        api = httpx.Client(base_url=f"{self.url}/api/resources/v1", headers=headers, timeout=60, trust_env=False)

        def answers():
            try:
                return api.get("/health").is_success
            except httpx.TransportError:
                return False

        wait_for(answers, "the web process to answer")
        return api

    def logs(self):
        return "\n".join(path.read_text() for path in sorted(self._folder.glob("process-*.log")))

    def stop(self):
        for process in self._processes:
            process.send_signal(signal.SIGCONT)
            process.terminate()
        for process in self._processes:
            try:
                process.wait(30)
            finally:
                process.kill()


@pytest.fixture
def stack(transactional_db, service_env, tmp_path):
    stack = Stack(service_env, tmp_path)
    yield stack
    stack.stop()
    print(stack.logs())
    assert "unexpected error" not in stack.logs()
