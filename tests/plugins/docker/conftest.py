from contextlib import ExitStack, closing

import pytest

from plugins.conformance import Harness
from plugins.docker import DockerPlugin
from plugins.values import Workload


@pytest.fixture
def connect(docker_lab):
    """Make a harness for a plugin with these attributes, on the lab's engine unless `host` says otherwise."""
    with ExitStack() as stack:

        def connect(host=(), **attributes):
            plugin = DockerPlugin({"hosts": [{"name": "lab", "url": docker_lab.url, **dict(host)}], **attributes})
            return stack.enter_context(closing(Harness(plugin, Workload(image=docker_lab.image))))

        yield connect


@pytest.fixture
def harness(connect):
    return connect()
