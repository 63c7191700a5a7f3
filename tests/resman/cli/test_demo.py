import re
import socket
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from resman.local.demo import runtime
from resman.local.ports import LOOPBACK
from tests.support.commands import plain_environment, run_resman

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[3]
TRUE_OF_AN_ONLY_JOB = {
    "no worker reaches a host of this queue's plugin",  # until the worker has connected to the new plugin
    "it fits, and waits for the next admission pass",
}


def assert_complete(result):
    assert result.returncode == 0, result.stdout + result.stderr
    for replica in range(3):
        total = sum(range(replica * 1000 + 1, replica * 1000 + 1001))
        assert f"replica {replica} | their sum is {total}\n" in result.stdout
    assert "queue default: all of this machine" in result.stdout
    assert "3 of 3 replicas exited with code 0" in result.stdout
    assert set(re.findall(r" s  pending: (.*)", result.stdout)) <= TRUE_OF_AN_ONLY_JOB
    port = re.search(r"Admin +http://127.0.0.1:(\d+)/admin/", result.stdout)[1]
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection((LOOPBACK, int(port)))


def install_wheel(folder):
    """Into a new environment that borrows this one's dependencies, but not its link to the checkout."""
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder], cwd=ROOT, check=True)
    prefix = folder / "venv"
    venv.create(prefix, symlinks=True)
    install = ["pip", "install", "--offline", "--no-cache", "--no-deps", "--python", prefix / "bin" / "python"]
    subprocess.run([sys.executable, "-m", "uv", *install, *folder.glob("*.whl")], check=True)
    (packages,) = prefix.glob("lib/python*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    return prefix / "bin" / "resman", packages


def files_under(folder):
    return {path.relative_to(folder) for path in folder.rglob("*") if path.is_file()}


def test_an_installed_wheel_runs_the_demo_without_docker(tmp_path):
    command, packages = install_wheel(tmp_path)
    assert files_under(packages / "resman" / "templates") == files_under(ROOT / "templates")
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    environment = plain_environment(TMPDIR=str(scratch), RESMAN_DATABASE_URL="postgresql:///real?host=/nonexistent")
    result = subprocess.run([command, "demo"], cwd=scratch, env=environment, capture_output=True, text=True)
    assert_complete(result)
    assert "Using the process plugin, which runs commands on this machine: no Docker engine answers" in result.stdout
    assert list(scratch.iterdir()) == []


def test_the_demo_runs_on_docker_and_removes_its_containers_and_network(docker_lab):
    result = run_resman("demo", DOCKER_HOST=docker_lab.url, RESMAN_DEMO_IMAGE=docker_lab.image)
    assert_complete(result)
    assert "Using Docker" in result.stdout
    names = re.findall(r" ran on .* as (\S+)", result.stdout)
    assert len(names) == 3
    assert docker_lab.client.api.containers(all=True, filters={"name": names}) == []
    installation = names[0].split("-")[1]
    assert docker_lab.client.api.networks(filters={"label": f"resman.installation={installation}"}) == []


def test_an_image_that_cannot_be_pulled_leads_to_the_process_plugin(docker_lab, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", docker_lab.url)
    monkeypatch.setenv("RESMAN_DEMO_IMAGE", f"{docker_lab.registry}/absent:1")
    chosen = runtime.choose()
    assert chosen.plugin["class_name"] == "ProcessPlugin"
    assert "manifest unknown" in chosen.explanation
