import pytest

from plugins.conformance import EngineConformance
from plugins.kubernetes import KubernetesPlugin
from plugins.values import Workload


class TestKubernetes(EngineConformance):
    """Runs as an account that has only a namespaced Role."""

    keeps_crlf = False  # containerd drops the CR before it writes the log
    kills_within_grace = False
    provisions_workspaces = False  # the lab has no provisioner; the API's tests of files make a volume

    @pytest.fixture
    def plugin(self, account_kubeconfig):
        return KubernetesPlugin({"kubeconfig": account_kubeconfig})

    @pytest.fixture
    def workload(self, kubernetes_lab):
        return Workload(image=kubernetes_lab.image)
