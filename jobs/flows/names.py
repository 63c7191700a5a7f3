"""What a flow's containers and volumes are called, and the addresses that the format expects."""

import hashlib

import base58

from jobs import installation
from jobs.flows.resources import Resource, S3Resource
from jobs.models import Job


def host_name(job: Job, step_index: int) -> str:
    """It is also the base name of the op's containers."""
    return f"{job.internal_id}-{step_index}"


def volume_name(job: Job, name: str) -> str:
    """A definition may call a volume anything, and a runtime takes a short DNS label."""
    digest = hashlib.sha256(f"{job.address}/{name}".encode()).hexdigest()
    return f"resman-{installation.key()}-ws-{digest[:24]}"


def copy_name(job: Job, resource: Resource) -> str:
    """The volume with the job's own copy of a resource that it may change. Empty for one that it may not."""
    if not (isinstance(resource, S3Resource) and resource.allow_write):
        return ""
    # No volume of a definition has a / in its name.
    return volume_name(job, f"copy/{resource.model_dump_json(exclude={'target', 'iam'})}")


def owner_address(user_id: int) -> str:
    """It has the form of a public key, and is only a name."""
    return base58.b58encode(hashlib.sha256(f"{installation.key()} user {user_id}".encode()).digest()).decode()
