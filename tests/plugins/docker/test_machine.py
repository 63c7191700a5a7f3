"""What a real engine says of its machine. It has no GPU, so a script stands in for nvidia-smi."""

import io
import secrets
import tarfile

import pytest

from plugins.docker import gpu_probe
from plugins.values import Gpu
from tests.support.waiting import wait_for

TWO_CARDS = """
[ "$*" = "--query-gpu=uuid,name,memory.total --format=csv,noheader,nounits" ] || exit 2
[ "$NVIDIA_VISIBLE_DEVICES" = all ] || exit 3
echo "WARNING: infoROM is corrupted, at gpu, 0000:01:00.0" >&2
echo "GPU-a1, NVIDIA H100 80GB HBM3, 81559"
echo "GPU-b2, NVIDIA GB10, [N/A]"
"""


@pytest.fixture
def image_with(docker_lab):
    api, name = docker_lab.client.api, f"stand-in-smi:{secrets.token_hex(4)}"

    def build(script):
        content, archive = f"#!/bin/sh\n{script}\n".encode(), io.BytesIO()
        member = tarfile.TarInfo("nvidia-smi")
        member.size, member.mode = len(content), 0o755
        with tarfile.open(fileobj=archive, mode="w") as tar:
            tar.addfile(member, io.BytesIO(content))
        container = api.create_container(docker_lab.image, "true")
        api.put_archive(container, "/bin", archive.getvalue())
        api.commit(container, *name.split(":"))
        api.remove_container(container)
        return name

    yield build
    api.remove_image(name, force=True)


def probed(harness):
    def host():
        (found,) = harness.engine.describe().hosts
        return None if "still being looked for" in found.warning else found

    return wait_for(host, "the probe to end")


def test_gpus_are_discovered_unless_declared(connect, image_with, docker_lab):
    image = image_with(TWO_CARDS)
    host = probed(connect(gpu_probe_image=image))
    assert host.gpus == (
        Gpu(id="GPU-a1", name="NVIDIA H100 80GB HBM3", vram_gb=80),
        Gpu(id="GPU-b2", name="NVIDIA GB10"),
    )
    assert (host.warning, image in host.images) == ("", True)
    assert not docker_lab.client.api.containers(all=True, filters={"ancestor": image})
    assert probed(connect({"gpus": [{"id": "7"}]}, gpu_probe_image=image)).gpus == (Gpu(id="7"),)
    assert probed(connect({"gpus": []}, gpu_probe_image=image)).gpus == ()


@pytest.mark.parametrize(
    ("script", "cause"),
    [("echo Driver mismatch; exit 18", "exited with code 18: Driver mismatch"), ("sleep 600", "gave no answer")],
)
def test_a_failed_probe_is_a_warning_and_leaves_the_host_its_other_work(
    connect, image_with, docker_lab, monkeypatch, script, cause
):
    if "sleep" in script:
        monkeypatch.setattr(gpu_probe, "RUN_SECONDS", 0.2)
    host = probed(connect(gpu_probe_image=(image := image_with(script))))
    assert (host.gpus, host.problem) == ((), "")
    assert cause in host.warning
    assert not docker_lab.client.api.containers(all=True, filters={"ancestor": image})


def test_a_missing_probe_image_is_named(connect, docker_lab):
    image = f"{docker_lab.registry}/no-such-probe:1"
    assert f"cannot pull {image}" in probed(connect(gpu_probe_image=image)).warning


def test_an_engine_without_the_toolkit_is_not_probed_and_has_its_declared_labels(connect):
    (host,) = connect({"labels": {"rack": "4"}}).engine.describe().hosts
    assert (host.gpus, host.warning, host.labels["rack"]) == ((), "", "4")
