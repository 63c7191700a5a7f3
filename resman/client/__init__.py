"""The Python client of resman's API. It imports no Django. See docs/guides/python.md."""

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
    NotFoundError,
    Problem,
    ResmanError,
    ServerWarning,
    Skipped,
    UnreachableError,
    WaitTimeoutError,
)
from resman.client.inputs import Input, InputUsage, LocalInput
from resman.client.pipelines import Pipeline, PipelineStep
from resman.client.progress import Progress
from resman.client.records import (
    Application,
    Attempt,
    Event,
    File,
    Gpu,
    Host,
    Job,
    OutputFile,
    OutputTotals,
    Queue,
    ReplicaCounts,
    Resources,
)
from resman.client.reservations import Node, Reservation
from resman.client.stores import Store, StoreGrant
from resman.log_lines import LogPiece

__all__ = [
    "ApiError",
    "Application",
    "Attempt",
    "AuthenticationError",
    "Client",
    "ConfigurationError",
    "ConflictError",
    "Event",
    "File",
    "ForbiddenError",
    "Gpu",
    "Host",
    "IncompleteCopyError",
    "IncompleteLogError",
    "Input",
    "InputUsage",
    "InvalidError",
    "Job",
    "LocalInput",
    "LogPiece",
    "Node",
    "NotFoundError",
    "OutputFile",
    "OutputTotals",
    "Pipeline",
    "PipelineStep",
    "Problem",
    "Progress",
    "Queue",
    "ReplicaCounts",
    "Reservation",
    "ResmanError",
    "Resources",
    "ServerWarning",
    "Skipped",
    "Store",
    "StoreGrant",
    "UnreachableError",
    "WaitTimeoutError",
]
