"""Storage for workspaces in the lab's cluster, which has no provisioner."""

import secrets
from contextlib import contextmanager

import pytest


@contextmanager
def new_storage(kubernetes_lab):
    """The attributes of a queue whose first claim gets a hostPath volume, owned by root as a new disk is."""
    name = f"test-{secrets.token_hex(4)}"
    spec = {
        "capacity": {"storage": "1Gi"},
        "accessModes": ["ReadWriteOnce"],
        "storageClassName": name,
        "hostPath": {"path": f"/tmp/resman-workspaces/{name}", "type": "DirectoryOrCreate"},
    }
    kubernetes_lab.core.create_persistent_volume({"metadata": {"name": name}, "spec": spec})
    try:
        yield {"workspace_storage_class": name, "workspace_size": "1Gi"}
    finally:
        kubernetes_lab.core.delete_persistent_volume(name)


@pytest.fixture
def claim_attributes(kubernetes_lab, namespace):
    with new_storage(kubernetes_lab) as attributes:
        yield attributes
