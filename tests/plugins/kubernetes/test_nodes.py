"""Nodes as hosts. The nodes are written here, as a kubelet and NVIDIA's feature discovery report them."""

from types import SimpleNamespace

import pytest

from plugins.kubernetes.nodes import WHOLE_CLUSTER, describe_node, read_hosts
from plugins.values import Gpu, HostInfo


def node(labels=(), spec=(), images=None, **conditions):
    status = {
        "allocatable": {"cpu": "7500m", "memory": "2Gi", "nvidia.com/gpu": "2"},
        "conditions": [{"type": kind, "status": value} for kind, value in {"Ready": "True", **conditions}.items()],
        "images": images,
    }
    return {"metadata": {"name": "n", "labels": dict(labels)}, "spec": dict(spec), "status": status}


def test_gpus_labels_and_images_are_read():
    labels = {"nvidia.com/gpu.product": "NVIDIA-H100-80GB-HBM3", "nvidia.com/gpu.memory": "81559"}
    images = [{"names": ["b@sha256:1", "b:1"]}, {"names": ["a@sha256:2"]}, {"names": None}]
    assert describe_node(node(labels, images=images)) == HostInfo(
        name="n",
        cpu_millis=7500,
        memory_bytes=2**31,
        gpus=tuple(Gpu(id=number, name="NVIDIA-H100-80GB-HBM3", vram_gb=80) for number in "01"),
        labels=labels,
        images=("a@sha256:2", "b:1"),
    )
    assert describe_node(node({"nvidia.com/gpu.memory": "lots"})).gpus[0] == Gpu(id="0")


@pytest.mark.parametrize(
    ("reported", "problem", "silent"),
    [
        (node(DiskPressure="False"), "", False),
        (node(Ready="Unknown"), "the node is not ready: it has not said why", True),
        (node(Ready="False"), "the node is not ready: it has not said why", False),
        (node(DiskPressure="True"), "the node reports DiskPressure", False),
        (node(spec={"unschedulable": True}), "the node is cordoned in Kubernetes", False),
    ],
)
def test_health(reported, problem, silent):
    host = describe_node(reported)
    assert (host.problem, host.silent) == (problem, silent)


def test_the_cluster_itself_is_a_host_only_while_no_node_takes_pods():
    def hosts(*nodes):
        return read_hosts(SimpleNamespace(items=lambda path: nodes))

    assert hosts() == (WHOLE_CLUSTER,)
    assert [host.name for host in hosts(node(Ready="False"))] == ["n", "cluster"]
    assert WHOLE_CLUSTER not in hosts(node(Ready="False"), node())
