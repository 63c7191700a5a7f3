"""Storage for workspaces in the lab's cluster, which has no provisioner."""

import secrets

import pytest


@pytest.fixture
def claim_attributes(kubernetes_lab, namespace):
    """The attributes of a queue whose first claim gets a hostPath volume, owned by root as a new disk is."""
    name = f"test-{secrets.token_hex(4)}"
    spec = {
        "capacity": {"storage": "1Gi"},
        "accessModes": ["ReadWriteOnce"],
        "storageClassName": name,
        "hostPath": {"path": f"/tmp/resman-workspaces/{name}", "type": "DirectoryOrCreate"},
    }
    kubernetes_lab.core.create_persistent_volume({"metadata": {"name": name}, "spec": spec})
    yield {"workspace_storage_class": name, "workspace_size": "1Gi"}
    kubernetes_lab.core.delete_persistent_volume(name)
