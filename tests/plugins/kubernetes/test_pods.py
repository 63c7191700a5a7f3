from urllib.request import ProxyHandler, build_opener

import pytest
import yaml

from plugins.conformance import MIB, eventually
from plugins.errors import CannotRunError, MustWaitError
from plugins.values import Failure, Mount, Phase, Resources


def test_the_pod_has_the_queues_settings_and_the_workloads_limits(connect, kubernetes_lab, namespace):
    toleration = {"key": "gpu", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 7}
    harness = connect({"node_selector": {"pool": "a"}, "tolerations": [toleration], "image_pull_secrets": ["login"]})
    resources = Resources(cpu_millis=500, guaranteed_cpu_millis=100, memory_bytes=64 * MIB, gpus=1)
    container_id = harness.start("true", resources=resources, env={"NVIDIA_VISIBLE_DEVICES": "all"})
    spec = kubernetes_lab.pods(namespace)[0].spec
    assert (spec.tolerations[0].toleration_seconds, spec.image_pull_secrets[0].name) == (7, "login")
    assert (spec.volumes, spec.containers[0].env) == (None, None)
    assert spec.containers[0].resources.limits == {"cpu": "500m", "memory": str(64 * MIB), "nvidia.com/gpu": "1"}
    assert spec.containers[0].resources.requests["cpu"] == "100m"
    eventually(lambda: "node affinity/selector" in harness.state(container_id).message, "the scheduler's words")


def test_a_node_port_answers_until_the_command_ends(connect, account_kubeconfig, kubernetes_lab, namespace):
    harness = connect({"service_type": "NodePort"}, kubeconfig=account_kubeconfig)
    container_id = harness.start("echo hi >/tmp/index.html; exec httpd -f -p 8080 -h /tmp", ports=(8080,))
    (endpoint,) = harness.wait(container_id, Phase.RUNNING).endpoints
    assert (endpoint.port, endpoint.host) == (8080, kubernetes_lab.node_ip)

    def fetch():
        try:
            return build_opener(ProxyHandler({})).open(f"http://{endpoint.host}:{endpoint.host_port}", timeout=1).read()
        except OSError:
            return None

    assert eventually(fetch, "the port") == b"hi\n"
    harness.engine.stop(container_id, force=False)
    assert harness.wait(container_id).exit_code == 143
    assert kubernetes_lab.services(namespace) == []


def test_claims_host_paths_and_shm_are_mounted(connect, kubernetes_lab, namespace, tmp_path):
    (tmp_path / "note").write_text("kept\n")
    shape = {"accessModes": ["ReadWriteOnce"], "storageClassName": ""}
    size = {"storage": "1Mi"}
    volume = {**shape, "capacity": size, "hostPath": {"path": str(tmp_path)}}
    volume["claimRef"] = {"namespace": namespace, "name": "data"}
    claim = {**shape, "resources": {"requests": size}, "volumeName": namespace}
    objects = [
        {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": namespace}, "spec": volume},
        {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "data"}, "spec": claim},
    ]
    kubernetes_lab.kubectl("create", "-n", namespace, "-f", "-", stdin=yaml.safe_dump_all(objects))
    try:
        harness = connect(allowed_host_paths=[str(tmp_path)])
        mounts = (Mount(source="data", path="/a"), Mount(source="data", path="/b", read_only=True))
        mounts += (Mount(source=str(tmp_path), path="/c"),)
        script = "cat /a/note /c/note; touch /b/x 2>&- || echo read-only; df -k /dev/shm | awk 'NR==2 {print $2}'"
        state = harness.run(f"{script}; echo $NVIDIA_VISIBLE_DEVICES", mounts=mounts, shm_bytes=100 * MIB)
        assert harness.output(state.id) == b"kept\nkept\nread-only\n102400\nvoid\n"
    finally:
        kubernetes_lab.core.delete_persistent_volume(namespace)


def test_a_failing_pull_ends_in_the_registrys_words(connect, kubernetes_lab):
    harness = connect(pull_grace_seconds=1)
    state = harness.run("true", image=f"{kubernetes_lab.registry}/missing:1")
    assert (state.failure, state.exit_code) == (Failure.IMAGE_PULL, None)
    assert "not found" in state.message


def test_a_full_quota_is_a_wait_and_a_missing_right_is_not(connect, account_kubeconfig, kubernetes_lab, namespace):
    harness = connect(kubeconfig=account_kubeconfig)
    spec = harness.spec("true")
    container_id = harness.create(spec)
    kubernetes_lab.kubectl("create", "quota", "one", "--hard=pods=1", "-n", namespace)
    eventually(lambda: kubernetes_lab.core.read_namespaced_resource_quota("one", namespace).status.used, "the quota")
    with pytest.raises(MustWaitError, match="quota"):
        harness.create(harness.spec("true"))
    assert harness.create(spec) == container_id
    with pytest.raises(CannotRunError, match="cannot create resource"):
        connect({"namespace": "default"}, kubeconfig=account_kubeconfig).start("true")


def test_a_count_quota_that_ended_pods_fill_says_to_clean(connect, kubernetes_lab, namespace):
    harness = connect()
    ended = harness.run("true")
    kubernetes_lab.add_quota(namespace, {"count/pods": "1"})
    with pytest.raises(MustWaitError, match=r"ended jobs.*auto_clean"):
        harness.create(harness.spec("true"))
    assert harness.listed().keys() == {ended.id}


def test_a_pod_larger_than_the_whole_quota_cannot_run(connect, kubernetes_lab, namespace):
    kubernetes_lab.add_quota(namespace, {"limits.memory": "64Mi"})
    harness = connect()
    with pytest.raises(CannotRunError, match=r"more limits\.memory than the whole quota"):
        harness.create(harness.spec("true", resources=Resources(memory_bytes=65 * MIB)))
    whole = Resources(memory_bytes=64 * MIB)
    harness.create(harness.spec("true", resources=whole))
    with pytest.raises(MustWaitError, match="exceeded quota"):
        harness.create(harness.spec("true", resources=whole))


def test_run_as_user_lets_a_job_into_a_restricted_namespace(connect, kubernetes_lab, namespace):
    kubernetes_lab.kubectl("label", "namespace", namespace, "pod-security.kubernetes.io/enforce=restricted")
    with pytest.raises(CannotRunError, match="violates PodSecurity"):
        connect().start("true")
    harness = connect({"run_as_user": 1234})
    state = harness.run("id -u", shm_bytes=MIB)
    assert (state.exit_code, harness.output(state.id)) == (0, b"1234\n")
