"""A real scheduler, with one node to give."""

import pytest

from plugins.conformance import eventually
from plugins.values import ContainerSpec, HostChoice, Workload

NODE = "the lab's node"


@pytest.mark.parametrize(
    ("only", "never", "later", "runs"),
    [
        (["elsewhere", NODE], ["elsewhere"], ["another"], True),
        (None, ["elsewhere"], ["elsewhere", "another"], True),
        (["elsewhere"], [], [], False),
        ([], [], ["another"], False),
        (None, ["elsewhere", NODE], [], False),
        (None, [], [NODE], False),
        (None, ["elsewhere"], [NODE], False),
        (["elsewhere", NODE], [], [NODE], False),
    ],
)
def test_a_pod_gets_only_a_node_that_it_may_have(connect, kubernetes_lab, namespace, only, never, later, runs):
    engine = connect().engine
    [node] = engine.describe().hosts

    def named(names):
        return None if names is None else tuple(node.name if name == NODE else name for name in names)

    workload = Workload(image=kubernetes_lab.image, command=("true",), scope=namespace)
    hosts = HostChoice(only=named(only), never=named(never))
    pod = engine.create(ContainerSpec(name="choosy", job_id=1, workload=workload, hosts=hosts))
    engine.keep_off(pod, named(later))
    engine.start(pod)

    def decided():
        state = engine.inspect(pod)
        return state if state.host or "nodes are available" in state.message else None

    assert eventually(decided, "the scheduler's decision").host == (node.name if runs else "")
