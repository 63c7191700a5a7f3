from jobs.models.attempt import Allocation, Attempt, AttemptState, GpuLease
from jobs.models.audit import AuditEntry
from jobs.models.blob import Blob, BlobContent, DiscardedObject, StorageState
from jobs.models.catalogue import Application, Plugin, Queue, QueueAccess, QueueState, RuntimeConfig
from jobs.models.coordination import Installation, Lease, Worker
from jobs.models.download import Download
from jobs.models.errand import Errand
from jobs.models.fileset import Chunk, FileSet, FileSetBlob, Pack, Page, WorkspaceInput
from jobs.models.flow import Exposure, Flow, Operation, OperationStatus
from jobs.models.grant import ControllerScope, Grant, Role
from jobs.models.host import Engine, Host, HostState
from jobs.models.idempotency import IdempotencyKey
from jobs.models.job import Condition, Dependency, Event, Job, JobStatus, OnFailure, Reason, Step
from jobs.models.leftover import Leftover
from jobs.models.log import LogChunk, LogLoss, LogMask, UnfinishedLine
from jobs.models.market import Prefetch, PrefetchState, QueueMetadata, RequiredKind, RequiredResource
from jobs.models.metric import Benchmark, BenchmarkRun, Metric, MetricType, MetricValue
from jobs.models.notification import ChannelKind, NotificationChannel
from jobs.models.output import Output, OutputState
from jobs.models.pipeline import Pipeline
from jobs.models.pool import Runner, RunnerPool
from jobs.models.private_image import PrivateImage
from jobs.models.reservation import Hold, Reservation
from jobs.models.rollout import (
    Resources,
    Rollout,
    RolloutAttempt,
    RolloutAttemptStatus,
    RolloutStatus,
    RolloutWorker,
    RolloutWorkerStatus,
    Span,
    StrayCounter,
)
from jobs.models.schedule import RunOutcome, Schedule, ScheduleInput, ScheduleRun
from jobs.models.secret import Secret
from jobs.models.share import Share
from jobs.models.ssh_key import SshKey
from jobs.models.store import Store, StoreGrant, StoreRole
from jobs.models.sweep import ParamRow, Result
from jobs.models.tally import Tally
from jobs.models.usage import DailyUsage, Sample, UsageEntry
from jobs.models.webhook import Delivery, DeliveryStatus, Webhook
from jobs.models.workspace import Transfer, TransferPart, UploadEntry, WorkingCopy, Workspace

__all__ = [
    "Allocation",
    "Application",
    "Attempt",
    "AttemptState",
    "AuditEntry",
    "Benchmark",
    "BenchmarkRun",
    "Blob",
    "BlobContent",
    "ChannelKind",
    "Chunk",
    "Condition",
    "ControllerScope",
    "DailyUsage",
    "Delivery",
    "DeliveryStatus",
    "Dependency",
    "DiscardedObject",
    "Download",
    "Engine",
    "Errand",
    "Event",
    "Exposure",
    "FileSet",
    "FileSetBlob",
    "Flow",
    "GpuLease",
    "Grant",
    "Hold",
    "Host",
    "HostState",
    "IdempotencyKey",
    "Installation",
    "Job",
    "JobStatus",
    "Lease",
    "Leftover",
    "LogChunk",
    "LogLoss",
    "LogMask",
    "Metric",
    "MetricType",
    "MetricValue",
    "NotificationChannel",
    "OnFailure",
    "Operation",
    "OperationStatus",
    "Output",
    "OutputState",
    "Pack",
    "Page",
    "ParamRow",
    "Pipeline",
    "Plugin",
    "Prefetch",
    "PrefetchState",
    "PrivateImage",
    "Queue",
    "QueueAccess",
    "QueueMetadata",
    "QueueState",
    "Reason",
    "RequiredKind",
    "RequiredResource",
    "Reservation",
    "Resources",
    "Result",
    "Role",
    "Rollout",
    "RolloutAttempt",
    "RolloutAttemptStatus",
    "RolloutStatus",
    "RolloutWorker",
    "RolloutWorkerStatus",
    "RunOutcome",
    "Runner",
    "RunnerPool",
    "RuntimeConfig",
    "Sample",
    "Schedule",
    "ScheduleInput",
    "ScheduleRun",
    "Secret",
    "Share",
    "Span",
    "SshKey",
    "Step",
    "StorageState",
    "Store",
    "StoreGrant",
    "StoreRole",
    "StrayCounter",
    "Tally",
    "Transfer",
    "TransferPart",
    "UnfinishedLine",
    "UploadEntry",
    "UsageEntry",
    "Webhook",
    "Worker",
    "WorkingCopy",
    "Workspace",
    "WorkspaceInput",
]
