"""The bodies of requests and replies about jobs."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any, Self, get_type_hints

from pydantic import BaseModel, ConfigDict, Field, RootModel, create_model

from jobs.catalogue.schemas import ResourcesDefinition
from jobs.hosts.matching import Value
from jobs.models import Attempt, AttemptState, Event, Job, JobStatus, LogLoss, OnFailure
from jobs.replicas import ReplicaCounts
from jobs.submission import JobRequest
from jobs.submission.job_options import JobInput, Prerequisite, Retry
from plugins.attributes import GIB
from resman.api.paging import HistoryQuery, PageQuery
from resman.api.parsing import OpId
from resman.api.resources.schemas import Object, construct, own_fields
from resman.api.resources.usage_schemas import AttemptUsage

GIB_DECIMALS = 8  # hides the rounding to whole bytes, so that 0.1 reads back as 0.1
# The fields of a request that say what the job is. All others are options, which a dry run shows too.
BASICS = (
    *("name", "queue_id", "application_id", "parent_job_id", "arguments", "replica_count", "auto_clean"),
    *("resources_requested", "env", "secret_env", "labels", "attributes"),
)
NOT_READ_BACK = ("params",)  # they can be large, and come with its results
OPTIONS = tuple(name for name in JobRequest.model_fields if name not in BASICS + NOT_READ_BACK)


class JobCreate(JobRequest):
    """Name an `application_id`, or an image in `attributes` that the queue allows."""

    model_config = ConfigDict(
        json_schema_extra={
            "examples": [{"name": "train", "queue_id": 1, "application_id": 1, "resources_requested": {"cpu": 1}}]
        }
    )


class Endpoint(BaseModel):
    replica: int
    port: int
    host: str
    host_port: int


def _read_back(title: str, names: Iterable[str]) -> type[BaseModel]:
    """Fields of the request as a reply has them: always present, and without the limits that apply to input."""
    types, asked = get_type_hints(JobRequest), JobRequest.model_fields
    fields: Object = {name: (types[name], Field(description=asked[name].description)) for name in names}
    return create_model(title, **fields)


_Basics: Any = _read_back("Basics", BASICS)
_Options: Any = _read_back("Options", OPTIONS)


# In this class and the next, a field of the request is named only if its type or its meaning differs in a reply.
class JobOptions(_Options):
    parallelism: int | None = Field(description="The most replicas that run at once. Null is a gang.")
    param_names: list[str] = Field(description="Those of a sweep. Their values come with its results.")
    on_failure: OnFailure
    timeout_seconds: int | None = Field(description="Of each attempt, or of a whole flow.")
    stop_grace_seconds: int
    spare: bool = Field(description="Whether it runs only in its queue's spare capacity.")
    requirements: dict[str, Value] = Field(description="What its hosts must have, by the key of a metric.")
    reservation_id: int | None = Field(description="The reservation on whose hosts it runs.")
    hold: bool = Field(description="Whether it is still on hold.")
    workspace: bool = Field(description="Whether it has a workspace, its own or an ancestor's.")


class JobRead(JobOptions, _Basics):
    id: int
    application_id: int
    private: bool = Field(description="Whether only its owner and administrators see it, whatever the grants.")
    env: dict[str, str] = Field(description="Each value reads `(hidden)` to those who only see the job.")
    secret_env: dict[str, str] = Field(description="The names of secrets, by variable.")
    attributes: Object
    rerun_of: int | None
    pipeline_id: int | None = Field(description="The pipeline of which it is a step.")
    owner: str
    internal_id: str | None = Field(description="The base name of its containers.")
    address: str = Field(description="Its name on the Node API.")
    is_flow: bool
    status: JobStatus
    replicas: ReplicaCounts
    cleaned: bool
    files_expire_at: datetime | None = Field(
        description="The earliest time at which retention removes its files. Null while there is none."
    )
    pending_reason: str | None = Field(description="What it waits for.")
    reason_code: str | None = Field(description="Why it failed, for programs. Later versions may add values.")
    failed_reason: str | None = Field(description="Why it failed, for people.")
    resources: ResourcesDefinition = Field(
        description="Each replica's limit and charge, or that of a flow's widest group. Null is no limit."
    )
    endpoints: list[Endpoint] = Field(description="Where the ports of its running replicas are published.")
    created_at: datetime
    status_updated_at: datetime
    started_at: datetime | None
    deadline: datetime | None = Field(
        description="When the first of its running attempts, or a flow, reaches its timeout. Null while none will."
    )
    finished_at: datetime | None

    @classmethod
    def of(
        cls,
        job: Job,
        pending_reason: str | None,
        endpoints: list[Endpoint],
        replicas: ReplicaCounts,
        files_expire_at: datetime | None,
        deadline: datetime | None,
    ) -> Self:
        resources = to_resources(job.cpu_millis, job.memory_bytes, job.gpus)
        others: Object = {"pending_reason": pending_reason, "endpoints": endpoints, "resources": resources}
        others |= {"replicas": replicas, "files_expire_at": files_expire_at, "deadline": deadline, **option_fields(job)}
        fields = own_fields(cls, job, owner=job.owner.username, status=JobStatus(job.status), **others)
        return construct(cls, fields)


class JobsQuery(PageQuery):
    with_hosts: bool = Field(False, description="Add `hosts` to each job.")


class ListedJob(JobRead):
    hosts: list[str] = Field(
        [], description="Only with `with_hosts`: where its live replicas run, or once it has ended, where it ran."
    )


def option_fields(job: Job) -> Object:
    """Those of `JobOptions` that are not the job's columns as they stand."""
    return {
        "depends_on": [Prerequisite.model_construct(**each) for each in job.depends_on],
        "inputs": [JobInput.model_construct(**each) for each in job.inputs],
        "on_failure": OnFailure(job.on_failure),
        "retry": None if job.retry is None else Retry.model_construct(**job.retry),
        "hold": job.held,
        "workspace": job.workspace_id is not None,
    }


def to_resources(cpu_millis: int | None, memory_bytes: int | None, gpus: int | None) -> ResourcesDefinition:
    return ResourcesDefinition(
        cpu=None if cpu_millis is None else cpu_millis / 1000,
        memory_gb=None if memory_bytes is None else round(memory_bytes / GIB, GIB_DECIMALS),
        nvidia_gpu=gpus,
    )


class JobStatusRead(RootModel[JobStatus]):
    pass


class ContainerStat(BaseModel):
    name: str = Field(description="The base name of the containers.")
    exit_codes: dict[str, int] = Field(description="How many attempts exited with each code.")


class JobContainerStats(BaseModel):
    containers: dict[str, ContainerStat] = Field(description="By the name of the step. In a flow, that is the op's id.")


class AttemptsQuery(HistoryQuery):
    op: OpId = Field(None, description="Only those of this op of a flow.")


class AttemptRead(BaseModel):
    """One container: one try at one replica."""

    id: int
    step: str = Field(description="In a flow, the op's id.")
    replica: int
    attempt: int
    status: AttemptState
    host: str | None
    gpu_ids: list[str]
    container_name: str
    container_id: str | None
    image_digest: str | None
    enforcement: str | None = Field(description="What holds it to its limits.")
    exit_code: int | None
    reason_code: str | None
    message: str = Field(description="Why it waits, or why it failed.")
    awaits_retry: bool = Field(description="Whether it has ended, and its replica waits for another attempt.")
    log_missing: list[LogLoss] = Field(description="Why bytes of its log are missing. Empty if the log is whole.")
    usage: AttemptUsage | None = Field(description="Null until it has been measured.")
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None

    @classmethod
    def of(cls, attempt: Attempt) -> Self:
        fields = own_fields(
            cls,
            attempt,
            step=attempt.step.name,
            attempt=attempt.number,
            status=attempt.state,
            host=attempt.host.name if attempt.host else None,
            container_id=attempt.container_id or None,
            image_digest=attempt.image_digest or None,
            enforcement=attempt.enforcement or None,
            usage=AttemptUsage.of(attempt),
        )
        return cls(**fields)


class EventRead(BaseModel):
    number: int = Field(description="Counts from 1 within the job.")
    kind: str
    message: str
    replica: int | None
    attempt: int | None
    created_at: datetime

    @classmethod
    def of(cls, event: Event) -> Self:
        return cls(**own_fields(cls, event))
