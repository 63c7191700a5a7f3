"""What the server sends. Fields that are not named here are kept, and read as attributes too."""

from datetime import datetime
from typing import Any

from pydantic import BaseModel, ConfigDict


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="allow", defer_build=True)


class Resources(Record):
    """None is no limit."""

    cpu: float | None = None
    memory_gb: float | None = None
    nvidia_gpu: int | None = None


class ReplicaCounts(Record):
    waiting: int
    live: int
    succeeded: int
    failed: int


class PublishedPort(Record):
    replica: int
    port: int
    host: str
    host_port: int


class FlowEndpoint(Record):
    op: str
    port: int
    url: str
    status: str


class Job(Record):
    id: int
    name: str
    address: str
    is_flow: bool
    status: str
    owner: str
    queue_id: int
    application_id: int
    parent_job_id: int | None
    arguments: list[str]
    env: dict[str, str]
    labels: dict[str, str]
    attributes: dict[str, Any]
    resources: Resources
    replica_count: int
    replicas: ReplicaCounts
    parallelism: int | None
    param_names: list[str] = []
    priority: int
    preemptible: bool
    stop_grace_seconds: int
    timeout_seconds: int | None
    requirements: dict[str, bool | int | float | str]
    reservation_id: int | None
    spare: bool
    interactive: str | None = None
    hold: bool
    workspace: bool
    inputs: list[dict[str, str]] = []
    outputs: list[str] = []
    rerun_of: int | None = None
    workdir: bool = False
    git_commit: str | None = None
    git_clean: bool | None = None
    after: list[int] = []
    pipeline_id: int | None = None
    endpoints: list[PublishedPort] = []
    notify: list[str] = []
    private: bool
    cleaned: bool
    files_expire_at: datetime | None = None
    deadline: datetime | None = None
    pending_reason: str | None
    reason_code: str | None
    failed_reason: str | None
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None

    @property
    def ended(self) -> bool:
        return self.finished_at is not None

    @property
    def succeeded(self) -> bool:
        return self.status == "succeeded"

    @property
    def outcome(self) -> str:
        """Its `status`, but `cancelled` or `timed out` for a job that failed for that reason."""
        return outcome_of(self.status, self.reason_code)


def outcome_of(status: str, reason_code: str | None) -> str:
    stops = {"cancelled": "cancelled", "timeout": "timed out"}
    return stops.get(reason_code or "", status) if status == "failed" else status


class Attempt(Record):
    id: int
    step: str  # in a flow, the id of its op
    replica: int
    attempt: int
    status: str
    host: str | None
    exit_code: int | None
    reason_code: str | None
    message: str
    awaits_retry: bool = False
    log_missing: list[str]  # why bytes of its log are missing, such as "limit"; empty if the log is whole
    usage: dict[str, Any] | None = None  # its peaks and totals, once it has been measured
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None


class Event(Record):
    number: int
    kind: str
    message: str
    replica: int | None
    attempt: int | None
    created_at: datetime


class Queue(Record):
    id: int
    name: str
    description: str
    plugin: str
    state: str
    access: str


class Gpu(Record):
    id: str
    name: str
    vram_gb: float | None
    in_use: bool
    job_id: int | None


class Host(Record):
    id: int
    name: str
    plugin: str
    state: str
    health: str
    problem: str | None
    warning: str | None
    capacity: Resources
    used: Resources
    gpus: list[Gpu]
    reserved_until: datetime | None
    hourly_cost: float | None
    labels: dict[str, str]


class Application(Record):
    id: int
    name: str
    version: str


class File(Record):
    path: str
    size: int
    modified_at: datetime


class OutputFile(Record):
    path: str
    type: str  # "file", "folder", "link", or "other" for what was not stored
    size: int
    mode: int
    target: str | None
    modified_at: datetime | None
    problem: str | None
    replica: int
    attempt: int


class OutputTotals(Record):
    files: int
    size: int
    # These count the paths that the job names, for each replica.
    stored: int
    storing: int
    not_stored: int
    deleted: int
