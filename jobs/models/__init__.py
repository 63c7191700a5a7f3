from jobs.models.attempt import Allocation, Attempt, AttemptState, GpuLease, LogChunk
from jobs.models.catalogue import Application, Plugin, Queue, QueueState, RuntimeConfig
from jobs.models.coordination import Installation, Lease, Worker
from jobs.models.host import Engine, Host
from jobs.models.job import Condition, Dependency, Event, Job, JobStatus, OnFailure, Reason, Step
from jobs.models.share import Share
from jobs.models.workspace import Workspace

__all__ = [
    "Allocation",
    "Application",
    "Attempt",
    "AttemptState",
    "Condition",
    "Dependency",
    "Engine",
    "Event",
    "GpuLease",
    "Host",
    "Installation",
    "Job",
    "JobStatus",
    "Lease",
    "LogChunk",
    "OnFailure",
    "Plugin",
    "Queue",
    "QueueState",
    "Reason",
    "RuntimeConfig",
    "Share",
    "Step",
    "Worker",
    "Workspace",
]
