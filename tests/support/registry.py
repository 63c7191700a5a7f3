"""A real registry that asks for a login, and an image in it."""

import io
import json
import os
import secrets
import subprocess
import tarfile
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import pytest
from docker.errors import NotFound

from plugins.conformance import eventually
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
