"""Runs the `resman` command as a user would."""

import atexit
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import httpx
import psutil

from tests.support.waiting import wait_for

RESMAN = [sys.executable, "-m", "resman"]
CONFIG_HOME = tempfile.mkdtemp(prefix="resman-config-")
atexit.register(shutil.rmtree, CONFIG_HOME, ignore_errors=True)


def plain_environment(**variables):
    """Without the test run's settings and the developer's login, and with no runtime unless one is named."""
    ours = ("RESMAN_", "DJANGO_", "DOCKER_")
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
    nowhere = {"DOCKER_HOST": "unix:///nonexistent/docker.sock", "KUBECONFIG": "/nonexistent/kubeconfig"}
    return {**inherited, **nowhere, "XDG_CONFIG_HOME": CONFIG_HOME, **variables}


def run_resman(*arguments, program=RESMAN, input="", **variables):
    return subprocess.run(
        [*program, *map(str, arguments)],
        env=plain_environment(**variables),
        input=input,
        capture_output=True,
        text=True,
        timeout=240,
    )


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Up:
    """A `resman up`, ready inside a `with` block."""

    def __init__(self, folder: Path, *options, user=None, program=RESMAN, **variables):
        self.folder = folder
        self.process = subprocess.Popen(
            [*program, "up", "--data-dir", folder, "--port", "0", *options],
            env=plain_environment(**variables),
            user=user,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        self.output = ""

    def __enter__(self):
        try:
            for line in self.process.stdout:
                self.output += line
                if line.startswith("resman is ready"):
                    break
            else:
                raise AssertionError(f"resman up ended before it was ready:\n{self.output}")
        except BaseException:
            self.stop()
            raise
        self.env = dict(word.split("=", 1) for word in shlex.split((self.folder / "env").read_text()))
        return self

    def __exit__(self, *_):
        self.stop()

    def request(self, method, path, **options):
        url = f"{self.env['RESMAN_URL']}/api/resources/v1{path}"
        headers = {"Authorization": f"Bearer {self.env['RESMAN_TOKEN']}"}
        return httpx.request(method, url, headers=headers, trust_env=False, timeout=60, **options)

    def pids(self):
        return {path.stem: int(text) for path in self.folder.glob("*.pid") if (text := path.read_text())}

    def stop(self, how=signal.SIGTERM):
        if not self.process.stdout.closed:
            self.process.send_signal(how)
            self.process.wait(90)
            with self.process.stdout as rest:  # `communicate` would miss what has been read ahead
                self.output += rest.read()
        return self.process.returncode

    def wait_until_serving(self):
        def is_ready():
            try:
                return httpx.get(f"{self.env['RESMAN_URL']}/readyz", trust_env=False, timeout=30).is_success
            except httpx.TransportError:
                return False

        wait_for(is_ready, "the web process to be ready")
