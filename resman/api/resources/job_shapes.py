"""The bodies of requests and replies about jobs."""

from datetime import datetime
from typing import Self

from pydantic import BaseModel, ConfigDict, Field, RootModel

from jobs.catalogue.shapes import ResourcesDefinition
from jobs.models import Attempt, AttemptState, Event, Job, JobStatus
from jobs.submission import JobRequest
from plugins.attributes import GIB
from resman.api.resources.shapes import Object, construct, own_fields

GIB_DECIMALS = 8  # hides the rounding to whole bytes, so that 0.1 reads back as 0.1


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


class JobRead(BaseModel):
    id: int
    name: str
    queue_id: int
    application_id: int
    parent_job_id: int | None
    arguments: list[str]
    replica_count: int
    auto_clean: bool
    resources_requested: ResourcesDefinition | None
    env: dict[str, str]
    labels: dict[str, str]
    attributes: Object
    owner: str
    internal_id: str | None = Field(description="The base name of its containers.")
    status: JobStatus
    cleaned: bool
    pending_reason: str | None = Field(description="What it waits for.")
    reason_code: str | None = Field(description="Why it failed, for programs. Later versions may add values.")
    failed_reason: str | None = Field(description="Why it failed, for people.")
    resources: ResourcesDefinition = Field(description="Each replica's limit and charge. Null is no limit.")
    endpoints: list[Endpoint] = Field(description="Where the ports of its running replicas are published.")
    created_at: datetime
    status_updated_at: datetime
    started_at: datetime | None
    finished_at: datetime | None

    @classmethod
    def of(cls, job: Job, pending_reason: str | None, endpoints: list[Endpoint]) -> Self:
        resources = ResourcesDefinition(
            cpu=None if job.cpu_millis is None else job.cpu_millis / 1000,
            memory_gb=None if job.memory_bytes is None else round(job.memory_bytes / GIB, GIB_DECIMALS),
            nvidia_gpu=job.gpus,
        )
        others = {"pending_reason": pending_reason, "endpoints": endpoints, "resources": resources}
        fields = own_fields(cls, job, owner=job.owner.username, status=JobStatus(job.status), **others)
        return construct(cls, fields)


class JobStatusRead(RootModel[JobStatus]):
    pass


class ContainerStat(BaseModel):
    name: str = Field(description="The base name of the containers.")
    exit_codes: dict[str, int] = Field(description="How many attempts exited with each code.")


class JobContainerStats(BaseModel):
    containers: dict[str, ContainerStat] = Field(description="By the name of the step.")


class AttemptRead(BaseModel):
    """One container: one try at one replica."""

    id: int
    step: str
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
