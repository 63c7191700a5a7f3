"""The images that the deployments run on, built in the lab's Docker. `make test-deploy` installs what this needs."""

import os
import shutil
import sys
import tempfile
from pathlib import Path

import pytest

from tests.deploy.images import PYTHON_VERSION, Builder
from tests.support.lab import skip_or_fail


@pytest.fixture(scope="session")
def builder(docker_lab):
    if os.geteuid() != 0 or not shutil.which("debootstrap"):
        skip_or_fail("making the images needs root and debootstrap; run `make test-deploy`")
    return Builder(docker_lab)


@pytest.fixture(scope="session")
def resman_image(builder):
    if sys.version_info[:2] != PYTHON_VERSION:
        skip_or_fail(f"the wheels are made by this Python, which must be the base image's version, {PYTHON_VERSION}")
    with tempfile.TemporaryDirectory() as context:
        return builder.resman(Path(context))


@pytest.fixture(scope="session")
def postgres_image(builder):
    return builder.server("postgres")


@pytest.fixture(scope="session")
def redis_image(builder):
    return builder.server("redis")
