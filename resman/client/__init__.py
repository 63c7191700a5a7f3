"""The Python client of resman's API. It imports no Django. See docs/guides/python.md."""

from resman.client.accounts import AuditEntry, ChangedUser, Grant, Group, Me, User
from resman.client.catalogue import Plugin
from resman.client.client import Client
from resman.client.errors import (
    ApiError,
    AuthenticationError,
    ConfigurationError,
    ConflictError,
    ForbiddenError,
    IncompleteCopyError,
    IncompleteLogError,
    InvalidError,
    JobFileError,
    NotFoundError,
    Problem,
    ResmanError,
    ServerWarning,
    Skipped,
    UnreachableError,
    WaitTimeoutError,
)
from resman.client.executor import Executor, JobFailedError, JobFuture, PythonMismatchError, RemoteError
from resman.client.inputs import Input, InputUsage, LocalInput
from resman.client.notifications import NotificationChannel
from resman.client.params import ParamsError, read_params
from resman.client.pipelines import Pipeline, PipelineStep
from resman.client.pools import Pool, Runner
from resman.client.progress import Progress
from resman.client.records import (
    Application,
    Attempt,
    Event,
    File,
    FlowEndpoint,
    Gpu,
    Host,
    Job,
    OutputFile,
    OutputTotals,
    PublishedPort,
    Queue,
    ReplicaCounts,
    Resources,
)
from resman.client.reservations import Node, Reservation
from resman.client.results import ResultRow
from resman.client.schedules import Schedule, ScheduleRun
from resman.client.secrets import Secret
from resman.client.stores import Store, StoreGrant
from resman.client.webhooks import Delivery, Webhook
from resman.client.workdir import LocalWorkdir, StoredWorkdir
from resman.log_lines import LogPiece

__all__ = [
    "ApiError",
    "Application",
    "Attempt",
    "AuditEntry",
    "AuthenticationError",
    "ChangedUser",
    "Client",
    "ConfigurationError",
    "ConflictError",
    "Delivery",
    "Event",
    "Executor",
    "File",
    "FlowEndpoint",
    "ForbiddenError",
    "Gpu",
    "Grant",
    "Group",
    "Host",
    "IncompleteCopyError",
    "IncompleteLogError",
    "Input",
    "InputUsage",
    "InvalidError",
    "Job",
    "JobFailedError",
    "JobFileError",
    "JobFuture",
    "LocalInput",
    "LocalWorkdir",
    "LogPiece",
    "Me",
    "Node",
    "NotFoundError",
    "NotificationChannel",
    "OutputFile",
    "OutputTotals",
    "ParamsError",
    "Pipeline",
    "PipelineStep",
    "Plugin",
    "Pool",
    "Problem",
    "Progress",
    "PublishedPort",
    "PythonMismatchError",
    "Queue",
    "RemoteError",
    "ReplicaCounts",
    "Reservation",
    "ResmanError",
    "Resources",
    "ResultRow",
    "Runner",
    "Schedule",
    "ScheduleRun",
    "Secret",
    "ServerWarning",
    "Skipped",
    "Store",
    "StoreGrant",
    "StoredWorkdir",
    "UnreachableError",
    "User",
    "WaitTimeoutError",
    "Webhook",
    "read_params",
]
