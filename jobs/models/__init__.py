from jobs.models.attempt import Allocation, Attempt, AttemptState, GpuLease, LogChunk
from jobs.models.catalogue import Application, Plugin, Queue, RuntimeConfig
from jobs.models.coordination import Installation, Lease, Worker
from jobs.models.host import Engine, Host
from jobs.models.job import Event, Job, JobStatus, Reason, Step

__all__ = [
    "Allocation",
    "Application",
    "Attempt",
    "AttemptState",
    "Engine",
    "Event",
    "GpuLease",
    "Host",
    "Installation",
    "Job",
    "JobStatus",
    "Lease",
    "LogChunk",
    "Plugin",
    "Queue",
    "Reason",
    "RuntimeConfig",
    "Step",
    "Worker",
]
