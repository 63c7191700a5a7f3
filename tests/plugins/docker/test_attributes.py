import subprocess
import sys

import pytest

from plugins.docker import DockerPlugin
from plugins.errors import RefusedError
from plugins.values import Mount, Resources, Workload

PEM = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n"


def host(**attributes):
    return {"hosts": [{"name": "a", **attributes}]}


@pytest.mark.parametrize(
    ("attributes", "path", "words"),
    [
        (host(url="ssh://user:hunter2@lab.test"), ("hosts", 0, "url"), "password"),
        (host(url="tcp://user:hunter2@lab.test:x"), ("hosts", 0, "url"), "malformed"),
        (host(url="lab.test:2375"), ("hosts", 0, "url"), "expected unix://"),
        (host(url="unix://relative.sock"), ("hosts", 0, "url"), "expected unix://"),
        (host(url="ssh://lab.test", tls={"ca": PEM}), ("hosts", 0), "tcp://"),
        (host(url="tcp://lab.test", tls={"cert": PEM}), ("hosts", 0, "tls"), "together"),
        (host(url="tcp://lab.test", tls={"key": "hunter2"}), ("hosts", 0, "tls", "key"), "PEM"),
        (host(cpu=0), ("hosts", 0, "cpu"), "greater than 0"),
        (host(gpus=[{"id": 0}, {"id": "0"}]), ("hosts", 0), "GPU 0 is given twice"),
        (host(gpus=[{"id": "all"}]), ("hosts", 0, "gpus", 0, "id"), "one GPU"),
        (host(gpus=[{"id": "0,1"}]), ("hosts", 0, "gpus", 0, "id"), "pattern"),
        ({"hosts": [{"url": "tcp://lab.test"}]}, ("hosts", 0), "needs a name"),
        ({"hosts": [{"name": "a"}, {"name": "a", "url": "tcp://lab.test"}]}, ("hosts",), "name a is given twice"),
        ({"hosts": [{"name": "a"}, {"name": "b"}]}, ("hosts",), "own engine is given twice"),
        ({"registries": {"lab.test": {"username": "u"}}}, ("registries", "lab.test", "password"), "required"),
        ({"allowed_host_paths": ["data"]}, ("allowed_host_paths", 0), "absolute"),
        ({"publish_address": "everywhere"}, ("publish_address",), "address"),
        ({"network_ranges": ["10.9.0.1/16"]}, ("network_ranges", 0), "IPv4 network"),
        ({"network_ranges": ["10.9.0.0/24"]}, ("network_ranges", 0), "too small"),
        (host(network_ranges=["127.0.0.0/16"]), ("hosts", 0, "network_ranges", 0), "cannot use"),
    ],
)
def test_wrong_attributes_are_refused_without_quoting_secrets(attributes, path, words):
    with pytest.raises(RefusedError, match=words) as refusal:
        DockerPlugin(attributes)
    assert refusal.value.path == path
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    ("changes", "path"),
    [
        ({"image": None}, "image"),
        ({"image": "Upper/Case"}, "image"),
        ({"image": "two words"}, "image"),
        ({"image": "busybox:"}, "image"),
        ({"command": ("",)}, "command"),
        ({"working_dir": "relative"}, "working_dir"),
        ({"resources": Resources(memory_bytes=1024**2)}, "resources"),
        ({"ports": (80,), "network": "none"}, "ports"),
        ({"ports": (80,), "network": "container:other"}, "ports"),
        ({"mounts": (Mount(source="./here", path="/m"),)}, "mounts"),
        ({"mounts": (Mount(source="/data/../other", path="/m"),)}, "mounts"),
        ({"mounts": (Mount(source="/database", path="/m"),)}, "mounts"),
    ],
)
def test_what_docker_cannot_run_is_refused_at_submission(changes, path):
    with pytest.raises(RefusedError) as refusal:
        DockerPlugin({"allowed_host_paths": ["/data"]}).prepare(Workload(**{"image": "busybox", **changes}), {})
    assert refusal.value.path == (path,)


@pytest.mark.parametrize(
    "image",
    ["a", "lab.test:5000/team/my__app-x:V1.2_b", "[::1]:5000/a", f"a:1@sha256:{'0' * 64}", f"sha256:{'0' * 64}"],
)
def test_image_names_that_docker_takes_are_accepted(image):
    assert DockerPlugin({}).prepare(Workload(image=image), {}).image == image


def test_engines_are_named_without_connecting():
    plugin = DockerPlugin({"hosts": [{"cpu": 2}, {"name": "far", "url": "ssh://lab.test"}], "unknown": 1})
    assert [engine.name for engine in plugin.engines("0" * 8)] == ["local", "far"]
    assert [engine.name for engine in DockerPlugin({}).engines("0" * 8)] == ["local"]


def test_validating_does_not_import_the_sdk():
    script = "import sys, plugins.docker as p; p.DockerPlugin({}); sys.exit('docker' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
