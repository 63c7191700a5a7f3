"""`Engine.read_mark` and `Engine.write_mark`, on each runtime."""

import secrets
from contextlib import closing

import pytest

from plugins.docker import DockerPlugin
from plugins.kubernetes import KubernetesPlugin
from plugins.process import ProcessPlugin


@pytest.fixture(params=["docker", "kubernetes", "process"])
def plugin(request, tmp_path):
    if request.param == "docker":
        return DockerPlugin({"hosts": [{"name": "lab", "url": request.getfixturevalue("docker_lab").url}]})
    if request.param == "kubernetes":
        return KubernetesPlugin({"kubeconfig": request.getfixturevalue("kubernetes_lab").kubeconfig.read_text()})
    return ProcessPlugin({"state_dir": str(tmp_path / "state")})


def test_every_worker_of_one_installation_reads_its_last_mark(plugin, request):
    scope = request.getfixturevalue("namespace") if isinstance(plugin, KubernetesPlugin) else ""
    ours, theirs = secrets.token_hex(4), secrets.token_hex(4)
    with (
        closing(plugin.engines(ours)[0]) as writer,
        closing(plugin.engines(ours)[0]) as reader,
        closing(plugin.engines(theirs)[0]) as stranger,
    ):
        assert reader.read_mark(scope) == ""
        for number in range(11):
            writer.write_mark(scope, text := f'{{"number": {number}}}')
            assert reader.read_mark(scope) == text
        assert stranger.read_mark(scope) == ""
        assert not list(reader.list(scope))
        assert not reader.workspaces.names(scope)
        writer.write_mark(scope, "")
        assert reader.read_mark(scope) == ""
