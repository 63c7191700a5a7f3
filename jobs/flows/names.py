"""What a flow's containers and volumes are called on their engine."""

import hashlib

from jobs import installation
from jobs.models import Job


def host_name(job: Job, step_index: int) -> str:
    """It is also the base name of the op's containers."""
    return f"{job.internal_id}-{step_index}"


def volume_name(job: Job, name: str) -> str:
    """A definition may call a volume anything, and a runtime takes a short DNS label."""
    digest = hashlib.sha256(f"{job.address}/{name}".encode()).hexdigest()
    return f"resman-{installation.key()}-ws-{digest[:24]}"
