"""Pulls from a real registry that asks for a login."""

import io
import json
import os
import secrets
import subprocess
import tarfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
from docker.errors import NotFound

from plugins.conformance import eventually
from plugins.errors import CannotRunError, ImageMissingError
from plugins.values import Failure
from tests.support.lab import NETWORK_NAMESPACE, skip_or_fail

LOGIN = {"username": "submitter", "password": "lab-only"}
HTPASSWD = "submitter:$2b$04$miQDBc/p9mV2yCvX.JpvGuGnqsDMf1RkuV/s78bAJQdeg8.CUEQye"  # bcrypt of the above


@pytest.fixture(scope="module")
def registry(docker_lab, tmp_path_factory):
    """It listens on the engine's own loopback, where Docker needs no TLS."""
    if os.geteuid() != 0:
        skip_or_fail("only root can start a registry in the lab")
    folder = tmp_path_factory.mktemp("registry")
    server = f"127.{secrets.randbelow(250) + 1}.{secrets.randbelow(250) + 1}.1:5000"
    (folder / "htpasswd").write_text(HTPASSWD)
    config = {
        "version": "0.1",
        "storage": {"filesystem": {"rootdirectory": str(folder)}},
        "http": {"addr": server},
        "auth": {"htpasswd": {"realm": "lab", "path": str(folder / "htpasswd")}},
    }
    (folder / "config.yml").write_text(json.dumps(config))
    command = ["nsenter", f"--net={NETWORK_NAMESPACE}", "docker-registry", "serve", folder / "config.yml"]
    with (folder / "log").open("w") as log, subprocess.Popen(command, stdout=log, stderr=log) as process:
        try:
            eventually(lambda: "listening on" in (folder / "log").read_text(), "the registry")
            yield SimpleNamespace(server=server, folder=folder)
        finally:
            process.kill()


@pytest.fixture
def private_image(docker_lab, registry):
    """An image that only the registry holds."""
    api, name = docker_lab.client.api, f"{registry.server}/team/{secrets.token_hex(4)}"
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        tar.add(Path("/bin/busybox").resolve(), "bin/sh")
        tar.addfile(tarfile.TarInfo(secrets.token_hex(8)))  # makes the layer one that the engine has never seen
    api.import_image_from_data(archive.getvalue(), repository=name)
    [digest] = [
        line["aux"]["Digest"] for line in api.push(name, auth_config=LOGIN, stream=True, decode=True) if "aux" in line
    ]
    api.remove_image(name)
    yield SimpleNamespace(name=name, digest=digest)
    for reference in (name, f"{name}@{digest}"):
        with suppress(NotFound):
            api.remove_image(reference, force=True)


@pytest.mark.parametrize("pinned", [False, True])
def test_private_image_is_pulled_with_its_login_and_its_digest_recorded(private_image, registry, connect, pinned):
    harness = connect(registries={f"https://{registry.server}": LOGIN})
    image = f"{private_image.name}@{private_image.digest}" if pinned else private_image.name
    with pytest.raises(ImageMissingError):
        harness.engine.create(harness.spec("exit 4", image=image))
    state = harness.run("exit 4", image=image)
    assert (state.exit_code, state.image_digest) == (4, private_image.digest)


@pytest.mark.parametrize("fault", ["wrong password", "login of another server"])
def test_pull_without_the_right_login_fails(private_image, registry, connect, fault):
    wrong = fault == "wrong password"
    harness = connect(registries={registry.server: {**LOGIN, "password": "hunter2"}} if wrong else {"lab.test": LOGIN})
    with pytest.raises(CannotRunError, match="unauthorized" if wrong else "no basic auth") as error:
        harness.run("true", image=private_image.name)
    assert error.value.failure == Failure.IMAGE_PULL
    assert "hunter2" not in str(error.value)


def test_failure_inside_a_successful_response_is_noticed(private_image, registry, connect):
    def blob(digest):
        [path] = registry.folder.glob(f"**/blobs/sha256/*/{digest.removeprefix('sha256:')}/data")
        return path

    layer = blob(json.loads(blob(private_image.digest).read_text())["layers"][0]["digest"])
    layer.write_bytes(bytes(layer.stat().st_size))
    harness = connect(registries={registry.server: LOGIN})
    with pytest.raises(CannotRunError, match="verification failed"):
        harness.engine.pull(replace(harness.workload, image=private_image.name))


def test_missing_image_fails_in_the_registrys_words(harness, docker_lab):
    with pytest.raises(CannotRunError, match="manifest unknown") as error:
        harness.run("true", image=f"{docker_lab.registry}/absent:1")
    assert error.value.failure == Failure.IMAGE_PULL


def test_image_from_no_registry_is_known_by_a_digest_too(harness, docker_lab):
    image = docker_lab.client.api.inspect_image(docker_lab.image)
    known = [image["Id"], *(digest.partition("@")[2] for digest in image["RepoDigests"])]
    assert harness.run("true").image_digest in known
