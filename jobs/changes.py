"""What may be changed in a job's request, by an update or for a rerun, and the request that results."""

from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from jobs.catalogue import schemas
from jobs.flows.policy import definition_of, policy_of
from jobs.flows.request import FlowRequest, parse_flow_request
from jobs.models import Job, Reservation
from jobs.submission.job_options import CommonRequest, GitCommit, Id, InputId, JobRequest, Priority, parse_request
from jobs.sweeps import params
from jobs.util import crypto, limits
from jobs.util.errors import ConflictError, InvalidError

# These are not stored as they were asked for. Every other field of a request is a column of the same name.
NOT_COPIED = {"hold", "params", "workspace"}


def optional(description: str) -> Any:
    """It states no default, which a generated client would send."""
    return Field(default_factory=lambda: None, description=description)


class Changes(BaseModel):
    """What is left out stays as it is."""

    model_config = ConfigDict(strict=True, frozen=True)

    timeout_seconds: schemas.Seconds | None = optional("Counted from each attempt's start. Null is the queue's.")
    add_timeout_seconds: Annotated[int, Field(ge=-limits.MAX_SECONDS, le=limits.MAX_SECONDS), schemas.WHOLE] = optional(
        "What to add to the present `timeout_seconds`. A negative number shortens it."
    )
    priority: Priority = optional("Higher goes first.")
    resources_requested: schemas.ResourcesDefinition = optional("Merged key by key. Null removes a key.")
    queue_id: Id = optional("Another queue. A reservation on the old one no longer applies.")

    @model_validator(mode="after")
    def _check_one_timeout(self) -> Self:
        if {"timeout_seconds", "add_timeout_seconds"} <= self.model_fields_set:
            raise ValueError("Give either timeout_seconds or add_timeout_seconds")
        return self

    def applied_to(self, job: Job) -> dict[str, Any]:
        """The fields of the job's request that they give another value."""
        fields = self.model_dump(include=self.model_fields_set & Changes.model_fields.keys())
        if "add_timeout_seconds" in fields:
            fields["timeout_seconds"] = _added_to_timeout(job, fields.pop("add_timeout_seconds"))
        if "resources_requested" in fields:
            present = _without_nulls(job.resources_requested or {})
            merged = _without_nulls(present | fields["resources_requested"])
            fields["resources_requested"] = job.resources_requested if merged == present else merged or None
        if fields.get("queue_id", job.queue_id) != job.queue_id:
            fields["reservation_id"] = None
        return {name: value for name, value in fields.items() if value != getattr(job, name)}


class NewWorkdir(BaseModel):
    model_config = ConfigDict(strict=True, frozen=True, extra="forbid")

    id: InputId
    git_commit: GitCommit | None = None
    git_clean: bool | None = None


class RerunChanges(Changes):
    workdir: NewWorkdir = optional(
        "A stored input to take the place of the job's folder. The rerun then has a new workspace."
    )

    def applied_to(self, job: Job) -> dict[str, Any]:
        if not self.workdir:
            return super().applied_to(job)
        if not job.workdir:
            raise InvalidError.at("workdir", message=f"Job {job.pk} has no workdir to replace")
        others = job.inputs[1:] if folder_of(job) else job.inputs
        inputs = [{"id": self.workdir.id, "path": ""}, *others]
        return super().applied_to(job) | self.workdir.model_dump(exclude={"id"}) | {"inputs": inputs}


def folder_of(job: Job) -> str | None:
    """The id of the input that is its workdir. Its other inputs lie on top of that."""
    return job.inputs[0]["id"] if job.workdir and job.inputs and not job.inputs[0]["path"] else None


def request_of(job: Job, fields: dict[str, Any]) -> JobRequest:
    """What would submit the plain job again, but for these fields."""
    own = {} if "params" in fields else {"params": params.as_submitted(job)}
    return parse_request(_as_submitted(job, JobRequest) | own | fields)


def flow_request_of(job: Job, fields: dict[str, Any]) -> FlowRequest:
    """The same for a flow. Its definition has its credentials."""
    try:
        own = {"definition": definition_of(job.flow), "op_resources": policy_of(job.flow).op_resources_requested}
    except crypto.UndecryptableError as error:
        raise ConflictError(f"The definition of job {job.pk} cannot be decrypted: {error}.") from None
    return parse_flow_request(_as_submitted(job, CommonRequest) | own | fields)


def _as_submitted(job: Job, shape: type[CommonRequest]) -> dict[str, Any]:
    copied = {name: getattr(job, name) for name in shape.model_fields.keys() - NOT_COPIED}
    if job.reservation_id and not Reservation.objects.active().filter(pk=job.reservation_id).exists():
        copied["reservation_id"] = None
    has_own = job.inputs or job.workdir or job.private_workspace
    return {**copied, "workspace": None if has_own else job.workspace_id is not None}


def _added_to_timeout(job: Job, seconds: int) -> int:
    if job.timeout_seconds is None:
        raise InvalidError.at("add_timeout_seconds", message=f"Job {job.pk} has no timeout to add to or take from")
    if not 0 < (total := job.timeout_seconds + seconds) <= limits.MAX_SECONDS:
        message = f"That makes a timeout of {total} s, which must be from 1 to {limits.MAX_SECONDS}"
        raise InvalidError.at("add_timeout_seconds", message=message)
    return total


def _without_nulls(resources: dict[str, Any]) -> dict[str, Any]:
    return {key: amount for key, amount in resources.items() if amount is not None}
