"""Changes to a live job: its timeout, and while it waits its priority, hold, resources and queue."""

from jobs.updates.updating import JOB_UPDATE, JobUpdate, changeable, update

__all__ = ["JOB_UPDATE", "JobUpdate", "changeable", "update"]
