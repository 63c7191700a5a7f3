import os
import stat

import pytest

from plugins.errors import RefusedError, UnreachableError
from plugins.process import ProcessPlugin, machine, store
from plugins.values import Gpu, HostInfo, Mount, Workload

GIB = 1024**3


def describe(**attributes):
    return ProcessPlugin(attributes).engines("0123abcd")[0].describe()


@pytest.mark.parametrize("value", [None, "", "0"])
def test_refused_unless_allowed(monkeypatch, value):
    monkeypatch.delenv("RESMAN_ALLOW_PROCESS_PLUGIN")
    if value is not None:
        monkeypatch.setenv("RESMAN_ALLOW_PROCESS_PLUGIN", value)
    with pytest.raises(RefusedError, match="RESMAN_ALLOW_PROCESS_PLUGIN=1"):
        ProcessPlugin({})


@pytest.mark.parametrize(
    ("attributes", "path"),
    [
        ({"state_dir": "relative"}, ("state_dir",)),
        ({"cpu": 0}, ("cpu",)),
        ({"cpu": True}, ("cpu",)),
        ({"memory_gb": float("inf")}, ("memory_gb",)),
        ({"pids_limit": 0}, ("pids_limit",)),
        ({"gpus": [{"id": "0,1"}]}, ("gpus", 0, "id")),
        ({"gpus": [{"id": "0"}, {"id": 0}]}, ("gpus",)),
        ({"hosts": [{}, {}]}, ("hosts",)),
        ({"hosts": [{"cpu": -1}]}, ("hosts", 0, "cpu")),
    ],
)
def test_bad_attributes_are_refused_with_their_path(attributes, path):
    with pytest.raises(RefusedError) as refusal:
        ProcessPlugin(attributes)
    assert refusal.value.path == path


@pytest.mark.parametrize(
    ("workload", "field"),
    [
        (Workload(command=("true",), mounts=(Mount(source="data", path="/data"),)), "mounts"),
        (Workload(command=("true",), network="team"), "network"),
        (Workload(command=("true",), ports=(8080,)), "ports"),
        (Workload(image="busybox"), "command"),
        (Workload(command=("",)), "command"),
    ],
)
def test_what_it_cannot_do_is_refused(plugin, workload, field):
    with pytest.raises(RefusedError) as refusal:
        plugin.prepare(workload, {})
    assert refusal.value.path == (field,)


def test_arguments_alone_are_a_command_and_the_image_is_ignored(harness):
    state = harness.run("", command=(), arguments=("echo", "hello"), image="absent:1", working_dir="/absent")
    assert harness.output(state.id) == b"hello\n"


def test_the_web_process_touches_no_folder(plugin, state_dir):
    plugin.prepare(Workload(command=("true",)), {})
    assert not state_dir.exists()


def test_attributes_override_capacity_in_either_form(state_dir):
    host = {"name": "box", "cpu": 1.5, "memory_gb": 2, "gpus": [{"id": 0, "name": "A100", "vram_gb": 40}]}
    expected = HostInfo(name="box", cpu_millis=1500, memory_bytes=2 * GIB, gpus=(Gpu(id="0", name="A100", vram_gb=40),))
    assert describe(state_dir=str(state_dir), **host).hosts == (expected,)
    assert describe(state_dir=str(state_dir), hosts=[host], cpu=9).hosts == (expected,)


def test_capacity_is_detected(state_dir, monkeypatch):
    stand_in_for_nvidia_smi = ("printf", r"GPU-a1, NVIDIA H100 80GB HBM3, 81559\nGPU-b2, NVIDIA GB10, [N/A]\n")
    monkeypatch.setattr(machine.nvidia, "QUERY", stand_in_for_nvidia_smi)
    (host,) = describe(state_dir=str(state_dir)).hosts
    assert 1000 <= host.cpu_millis <= os.cpu_count() * 1000
    assert host.memory_bytes == os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    assert host.gpus == (
        Gpu(id="GPU-a1", name="NVIDIA H100 80GB HBM3", vram_gb=80),
        Gpu(id="GPU-b2", name="NVIDIA GB10"),
    )


def test_state_folder_comes_from_the_attribute_then_the_environment(tmp_path, monkeypatch):
    monkeypatch.delenv("RESMAN_PROCESS_DIR", raising=False)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "xdg"))
    identities = {describe().identity}
    monkeypatch.setenv("RESMAN_PROCESS_DIR", str(tmp_path / "variable"))
    identities |= {describe().identity, describe(state_dir=str(tmp_path / "attribute")).identity}
    assert len(identities) == 3
    for folder in ("xdg/resman/process", "variable", "attribute"):
        assert stat.S_IMODE((tmp_path / folder).stat().st_mode) == 0o700


def test_two_machines_that_share_a_folder_are_two_engines(harness, monkeypatch):
    attempt_id = harness.run("true").id
    monkeypatch.setattr(store, "machine_key", lambda: "another")
    elsewhere = harness.new_engine()
    assert elsewhere.describe().identity != harness.engine.describe().identity
    assert (elsewhere.list(""), elsewhere.inspect(attempt_id)) == ([], None)


def test_a_folder_that_others_can_write_is_refused(state_dir):
    state_dir.mkdir()
    state_dir.chmod(0o777)
    with pytest.raises(UnreachableError, match="chmod 700"):
        describe(state_dir=str(state_dir))


def test_another_users_folder_is_refused(state_dir, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    with pytest.raises(UnreachableError, match="belongs to user"):
        describe(state_dir=str(state_dir))


@pytest.mark.parametrize("attempt_id", ["", ".", "..", "../names", "a" * 5000])
def test_what_is_no_id_names_no_folder(harness, attempt_id):
    kept = harness.run("true").id
    harness.engine.remove(attempt_id)
    assert harness.engine.inspect(attempt_id) is None
    assert set(harness.listed()) == {kept}
