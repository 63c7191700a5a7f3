import json
from contextlib import closing
from dataclasses import replace

import pytest

from plugins.channels import TerminalSize
from plugins.conformance import drain, eventually
from plugins.errors import CannotRunError, RefusedError
from plugins.values import Phase, Volume


def names_of(lab, namespace, kinds, *options):
    return lab.kubectl("get", kinds, "-n", namespace, "-o", "name", *options).split()


def withdraw_right(lab, namespace, resource):
    role = json.loads(lab.kubectl("get", "role", "resman", "-n", namespace, "-o", "json"))
    role["rules"] = [rule for rule in role["rules"] if rule["resources"] != [resource]]
    lab.kubectl("replace", "-f", "-", stdin=json.dumps(role))


def test_aliases_follow_an_op_to_its_next_pod_and_nothing_is_left(
    connect, account_kubeconfig, kubernetes_lab, namespace
):
    harness = connect(kubeconfig=account_kubeconfig)
    link = harness.link("a", "0", "Server", "not_a_label")
    first = harness.serve(link, "first")
    harness.engine.stop(first, force=False)
    harness.wait(first)
    own_slices = ("endpointslices", "-l", "endpointslice.kubernetes.io/managed-by=resman")
    assert names_of(kubernetes_lab, namespace, *own_slices) == []

    second = harness.serve(link, "second")
    with closing(harness.new_engine()) as next_worker:
        assert next_worker.inspect(second).phase == Phase.RUNNING
    assert len(names_of(kubernetes_lab, namespace, *own_slices)) == 1
    client = harness.start_linked(harness.link("a", "1"), "wget -qO- http://Server:8080/name")
    harness.wait(client)
    assert harness.output(client) == b"second\n"

    for container_id in (first, second, client):
        harness.engine.remove(container_id)
    eventually(lambda: not names_of(kubernetes_lab, namespace, "pods,services,endpointslices"), "all to be deleted")


def test_missing_rights_are_named(connect, account_kubeconfig, kubernetes_lab, namespace):
    for resource in ("endpointslices", "pods/portforward"):
        withdraw_right(kubernetes_lab, namespace, resource)
    harness = connect(kubeconfig=account_kubeconfig)
    server = harness.serve(harness.link("a", "0"), "ours")
    with pytest.raises(RefusedError, match="403 to pods/portforward"):
        harness.engine.connect(server, 8080)
    with pytest.raises(CannotRunError, match='cannot create resource "endpointslices"'):
        harness.start_linked(harness.link("a", "1", "alias"), "true")
    assert len(kubernetes_lab.pods(namespace)) == 1

    with closing(harness.engine.execute(server, ["no-such-program"], None)) as session:
        assert b"no-such-program" in drain(session)[1]
        assert session.exit_code() == 126


def test_closing_a_terminal_interrupts_its_command(connect):
    harness = connect()
    container_id = harness.wait(harness.start("exec sleep 300"), Phase.RUNNING).id

    def processes():
        with closing(harness.engine.execute(container_id, ["ps"], None)) as session:
            return drain(session)[0]

    with closing(harness.engine.execute(container_id, ["sleep", "201"], TerminalSize(80, 24))):
        eventually(lambda: b"sleep 201" in processes(), "the command to start")
    eventually(lambda: b"sleep 201" not in processes(), "the command to end")


def test_a_volume_is_shared_at_several_paths(connect, claim_attributes, kubernetes_lab):
    harness = connect(claim_attributes, helper_image=kubernetes_lab.image)
    name = f"resman-{harness.installation}-volume"
    harness.engine.workspaces.create(replace(harness.spec("true").workload, workspace=name))
    volumes = (Volume(name=name, path="/data/in"), Volume(name=name, path="/other", read_only=True))
    script = "echo kept > /data/in/file; cat /other/file; touch /other/new 2>/dev/null || echo refused"
    container_id = harness.start_linked(harness.link("a", "0"), script, volumes=volumes)
    harness.wait(container_id)
    assert harness.output(container_id) == b"kept\nrefused\n"
