"""Pulls from a real registry that asks for a login."""

import json
from dataclasses import replace

import pytest

from plugins.errors import CannotRunError, ImageMissingError
from plugins.values import Failure
from tests.support.registry import LOGIN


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
