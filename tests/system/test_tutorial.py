"""Follows docs/guides/tutorial.md as a newcomer would, on each runtime."""

import sysconfig
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.support.commands import Up
from tests.support.demo import demo_shell, examples_in, shell_in
from tests.support.images import stand_in_for_python
from tests.support.lab import run_lab
from tests.support.workspaces import new_storage

pytestmark = [pytest.mark.slow, pytest.mark.long]

PAGE = (Path(__file__).parents[2] / "docs/guides/tutorial.md").read_text()
IMAGE = "python:3.12-slim"


def follow(shell, tmp_path):
    """In one terminal, which stays in the folder that a step has changed to."""
    steps, place = examples_in(PAGE), tmp_path / "place"
    assert len(steps) == PAGE.count("```sh") > 0
    place.write_text(".")
    for commands, shown in steps:
        assert shown in shell(f'cd "$(cat {place})"\n{commands}\npwd > {place}'), commands
    assert (tmp_path / "fit/out/3/model.txt").read_text() == "2.994\n"


@pytest.fixture(scope="module")
def image(docker_lab):
    with stand_in_for_python(docker_lab, IMAGE) as name:
        yield name


def test_on_processes(tmp_path):
    with demo_shell(tmp_path, with_token=False) as shell:
        follow(shell, tmp_path)


def test_on_docker(tmp_path, docker_lab, image):
    runtime = {"DOCKER_HOST": docker_lab.url, "RESMAN_DEMO_IMAGE": docker_lab.image}
    with demo_shell(tmp_path, with_token=False, **runtime) as shell:
        follow(shell, tmp_path)
        assert "DockerPlugin" in shell("resman export")


def test_on_kubernetes(tmp_path, kubernetes_lab, namespace, image):
    run_lab("load", image)
    config = {"XDG_CONFIG_HOME": str(tmp_path / "config")}
    shell = shell_in(tmp_path, [f"export PATH={sysconfig.get_path('scripts')}:$PATH"], **config)
    with ExitStack() as stack:
        # The lab has no storage class that makes volumes, and not the usual helper image.
        for _ in range(PAGE.count("\nresman run ")):
            storage = stack.enter_context(new_storage(kubernetes_lab, namespace))
        up = stack.enter_context(Up(tmp_path / "data", KUBECONFIG=str(kubernetes_lab.kubeconfig), **config))
        assert "KubernetesPlugin" in shell("resman init")
        [queue] = up.request("GET", "/queues?limit=1").json()
        lab = {"namespace": namespace, "helper_image": kubernetes_lab.image}
        up.request("PATCH", "/plugins/kubernetes", json={"attributes": lab}).raise_for_status()
        up.request("PATCH", f"/queues/{queue['id']}", json={"attributes": storage}).raise_for_status()
        follow(shell, tmp_path)
