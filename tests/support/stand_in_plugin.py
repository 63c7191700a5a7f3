"""A stand-in for a third party's plugin: it has credentials and opinions, and runs nothing."""

from dataclasses import replace

import pytest

from jobs.catalogue import registry
from plugins.attributes import check_host_paths
from plugins.base import Plugin
from plugins.errors import RefusedError

STAND_IN = {"module_name": __name__, "class_name": "StandInPlugin"}


class StandInPlugin(Plugin):
    secret_paths = (("token",), ("hosts", "*", "key"), ("registries", "*", "password"))

    def __init__(self, attributes):
        if attributes.get("broken"):
            raise RefusedError("it is broken", ["broken"])
        self.attributes = attributes

    def check_queue(self, queue_attributes):
        if not isinstance(queue_attributes.get("namespace", ""), str):
            raise RefusedError("a namespace is text", ["namespace"])

    def prepare(self, workload, queue_attributes):
        check_host_paths(workload.mounts, self.attributes.get("allowed_host_paths", ()))
        return replace(workload, scope=queue_attributes.get("namespace", ""))

    def engines(self, installation):
        return []


@pytest.fixture
def stand_in_installed(tmp_path, monkeypatch):
    """Install it as a package would, beside two entry points that lead to no plugin."""
    metadata = tmp_path / "stand_in-1.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Name: stand-in\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text(
        f"[resman.plugins]\nstand-in = {__name__}:StandInPlugin\nabsent = absent:Plugin\nwrong = json:JSONDecoder\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    registry._entry_points.cache_clear()
    yield
    registry._entry_points.cache_clear()
