import json
import subprocess
import sys

import pytest

from plugins.errors import RefusedError
from plugins.kubernetes import KubernetesPlugin
from plugins.values import Mount, Workload


def kubeconfig(**user):
    config = {"current-context": "a", "contexts": [{"name": "a", "context": {}}], "clusters": [{"cluster": {}}]}
    return json.dumps(config | {"users": [{"user": {"token": "s3cret", **user}}]})


@pytest.mark.parametrize(
    ("attributes", "field"),
    [
        ({"kubeconfig": "/home/admin/.kube/config"}, "kubeconfig"),
        ({"kubeconfig": "token: [s3cret"}, "kubeconfig"),
        ({"kubeconfig": kubeconfig(exec={"command": "true"})}, "kubeconfig"),
        ({"kubeconfig": kubeconfig(tokenFile="token")}, "kubeconfig"),
        ({"kubeconfig": kubeconfig(), "context": "b"}, "context"),
        ({"namespace": "a/b"}, "namespace"),
        ({"pull_grace_seconds": -1}, "pull_grace_seconds"),
    ],
)
def test_bad_attributes_are_refused_without_quoting_credentials(attributes, field):
    with pytest.raises(RefusedError) as refusal:
        KubernetesPlugin(attributes)
    assert refusal.value.path == (field,)
    assert "s3cret" not in str(refusal.value)


def test_a_kubeconfig_may_have_a_bom_and_crlf():
    assert KubernetesPlugin({"kubeconfig": f"\ufeff{kubeconfig()}\r\n"}).engines("0" * 8)


@pytest.mark.parametrize(
    "queue",
    [{"namespace": "Team"}, {"node_selector": {"a b": "c"}}, {"tolerations": [{"value": "x"}]}, {"service_type": "x"}]
    + [{"run_as_user": user} for user in (0, -1, 2**31, True, "root")],
)
def test_bad_queue_attributes_are_refused(queue):
    with pytest.raises(RefusedError) as refusal:
        KubernetesPlugin({}).check_queue(queue)
    assert refusal.value.path[0] in queue


@pytest.mark.parametrize(
    "changes",
    [
        {"image": None},
        {"network": "host"},
        {"env": {"naïve": "x"}},
        {"mounts": (Mount(source="Not_A_Claim", path="/a"),)},
        {"mounts": (Mount(source="/srv", path="/a"),)},
    ],
)
def test_what_kubernetes_cannot_run_is_refused(changes):
    with pytest.raises(RefusedError) as refusal:
        KubernetesPlugin({}).prepare(Workload(**{"image": "busybox"} | changes), {})
    assert refusal.value.path[0] in changes


def test_validation_does_not_import_the_client():
    code = "import sys, plugins.kubernetes as k; k.KubernetesPlugin({}); sys.exit('kubernetes' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
