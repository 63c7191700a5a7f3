import pytest

from plugins.conformance import EngineConformance
from plugins.docker import DockerPlugin
from plugins.values import Workload


class TestDocker(EngineConformance):
    @pytest.fixture
    def plugin(self, docker_lab):
        return DockerPlugin({"hosts": [{"name": "lab", "url": docker_lab.url}]})

    @pytest.fixture
    def workload(self, docker_lab):
        return Workload(image=docker_lab.image)
