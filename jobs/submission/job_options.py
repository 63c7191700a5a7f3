"""The options of a job, as a submitter sends them: all that can be checked without the database."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, TypeAdapter, field_validator, model_validator
from pydantic_core import PydanticKnownError

from jobs.catalogue import schemas
from jobs.catalogue.attributes import mistakes
from jobs.hosts.matching import Value
from jobs.models import Condition, Job, OnFailure
from jobs.notifications.occasions import Occasions
from jobs.outputs.paths import OutputPaths, working_copy_fault
from jobs.submission.params import AskedParams, count_replicas, names_of
from jobs.util import limits
from jobs.util.choices import one_of
from jobs.util.errors import InvalidError, Problem
from jobs.workspaces.files import check_path
from plugins.values import Interaction


def _check_scalar(value: object) -> object:
    """One refusal, where the union would give one for each of its types."""
    if not isinstance(value, Value):
        raise ValueError("Expected a number, text, true or false")
    return value


Id = Annotated[int, Field(ge=1, le=limits.MAX_ID), schemas.WHOLE]
LabelValue = Annotated[str, Field(max_length=limits.MAX_LABEL_VALUE_LENGTH)]
ReplicaCount = Annotated[int, Field(ge=1, le=limits.MAX_REPLICAS), schemas.WHOLE]
Priority = Annotated[int, Field(ge=-limits.MAX_PRIORITY, le=limits.MAX_PRIORITY), schemas.WHOLE]
ExitCode = Annotated[int, Field(ge=1, le=limits.MAX_EXIT_CODE), schemas.WHOLE]
GitCommit = Annotated[str, Field(pattern="^([0-9a-f]{40}|[0-9a-f]{64})$")]
InputId = Annotated[str, Field(pattern="^[0-9a-f]{32}$", description="From `POST /inputs`.")]
RequiredValue = Annotated[Value, BeforeValidator(_check_scalar)]

# A misspelt key would silently change when a job runs, so other keys are refused in these.
_CLOSED = ConfigDict(strict=True, frozen=True, extra="forbid")


class Prerequisite(BaseModel):
    model_config = _CLOSED

    job_id: Id
    condition: Annotated[str, one_of(Condition)] = "succeeded"


class Retry(BaseModel):
    model_config = _CLOSED

    max_attempts: Annotated[int, Field(ge=1, le=limits.MAX_ATTEMPTS), schemas.WHOLE] = 3
    on_exit_codes: Annotated[list[ExitCode], Field(max_length=limits.MAX_EXIT_CODE)] = []  # none is any failure
    backoff_seconds: Annotated[float, Field(ge=0, le=limits.MAX_SECONDS)] = 0
    memory_factor: Annotated[float, Field(ge=1, le=limits.MAX_MEMORY_FACTOR)] = 1


class JobInput(BaseModel):
    model_config = _CLOSED

    id: InputId
    path: str = Field("", description="The folder of the workspace that its files go into. Empty is the top.")

    @field_validator("path")
    @classmethod
    def _check_path(cls, path: str) -> str:
        return path and check_path(path)


class CommonRequest(BaseModel):
    """What a plain job and a flow may both ask for."""

    model_config = ConfigDict(strict=True, frozen=True)

    name: schemas.Name
    queue_id: Id
    parent_job_id: Id | None = None
    auto_clean: bool = False
    resources_requested: schemas.ResourcesDefinition | None = None
    env: schemas.Env = {}
    secret_env: schemas.SecretEnv = {}
    labels: Annotated[dict[schemas.Name, LabelValue], Field(max_length=limits.MAX_LABELS)] = {}
    attributes: schemas.JobAttributes = {}
    stop_grace_seconds: Annotated[int, Field(ge=0, le=limits.MAX_STOP_GRACE_SECONDS), schemas.WHOLE] | None = None
    priority: Priority = 0
    depends_on: Annotated[list[Prerequisite], Field(max_length=limits.MAX_DEPENDENCIES)] = []
    timeout_seconds: schemas.Seconds | None = None
    hold: bool = False
    workspace: bool | None = None  # left out, it has its parent's
    requirements: Annotated[dict[schemas.Name, RequiredValue], Field(max_length=limits.MAX_REQUIREMENTS)] = {}
    reservation_id: Id | None = None
    notify: Occasions = Field(
        [], description="When to tell its owner: `end`, `fail`, or a time before its timeout, as in `timeout-15m`."
    )


class JobRequest(CommonRequest):
    """Make one with `parse_request`, which applies the rules that span fields."""

    application_id: Id | None = None  # left out for the built-in application
    arguments: schemas.Arguments = []
    replica_count: ReplicaCount = 1
    parallelism: ReplicaCount | None = None  # makes it an array
    params: AskedParams = Field(
        None,
        description="Makes it a sweep: an array with a replica for each combination of these lists, or for each of "
        "these rows. A replica gets its values as variables. Numbers, true and false count as the text that was sent.",
    )
    placeholders: bool = Field(
        True,
        description="Whether `{NAME}` in its arguments and its own command stands for a param's value. "
        "Turn it off for a shell's script, which should read the variables.",
    )
    on_failure: Annotated[str, one_of(OnFailure)] = "continue"
    retry: Retry | None = None
    preemptible: bool = False
    spare: bool = False
    interactive: Annotated[str, one_of(Interaction)] | None = Field(
        None, description="Its command waits for a client, such as `resman run -it`, and is cancelled without one."
    )
    inputs: Annotated[list[JobInput], Field(max_length=limits.MAX_JOB_INPUTS)] = Field(
        [], description="Stored inputs that its workspace starts with. A later one replaces an earlier one's files."
    )
    outputs: OutputPaths = Field(
        [], description="Paths in its workspace to store when an attempt ends. `{replica}` stands for its index."
    )
    after: Annotated[list[Id], Field(max_length=limits.MAX_DEPENDENCIES)] = Field(
        [], description="The ids of jobs that must succeed first. Its workspace starts with their stored outputs."
    )
    workdir: bool = Field(
        False,
        description="Whether the command starts among its inputs. Each replica of an array then has a copy of them, "
        "and its output `out` is stored as `out/INDEX`.",
    )
    private_workspace: bool = Field(
        False,
        description="Whether it has a workspace of its own whose files and outputs only its owner and administrators "
        "may read or write, whatever the grants.",
    )
    git_commit: GitCommit | None = Field(
        None, description="The commit that its files came from, as its submitter says."
    )
    git_clean: bool | None = Field(None, description="Whether those files had no change since that commit.")

    @property
    def has_own_workspace(self) -> bool:
        """Whatever its parent has."""
        return bool(self.inputs) or self.workdir or self.private_workspace

    @property
    def own_program(self) -> tuple[str, ...]:
        """The path of the first field by which it chooses what runs. A command finds its scripts in a workdir."""
        own = next((("attributes", key) for key in ("image", "command") if key in self.attributes), ())
        return own or (("workdir",) if self.workdir else ())

    @property
    def prerequisites(self) -> list[Prerequisite]:
        """All that it waits for, each once."""
        return list(dict.fromkeys([*self.depends_on, *(Prerequisite(job_id=pk) for pk in self.after)]))

    @property
    def together(self) -> int:
        """How many replicas must find capacity at once."""
        return 1 if self.parallelism else self.replica_count

    @model_validator(mode="after")
    def _make_sweep_an_array(self) -> Self:
        if not self.params:
            return self
        count = self.replica_count if self.replica_count > 1 else count_replicas(self.params)
        return self.model_copy(update={"replica_count": count, "parallelism": self.parallelism or count})

    @field_validator("application_id")
    @classmethod
    def _refuse_null(cls, value: int | None) -> int:
        if value is None:
            raise PydanticKnownError("int_type")
        return value


_REQUEST = TypeAdapter(JobRequest)
# The fields that are stored in a column of the same name. They are copied to it, and the API's replies and filters and
# the admin's pages are derived from them: see "Adding a job option" in CONTRIBUTING.md.
COLUMNS = {each.attname: each for each in Job._meta.fields if each.attname in JobRequest.model_fields}


def parse_request(data: Mapping[str, Any]) -> JobRequest:
    """Raises `InvalidError`. The API has refused unknown fields, so those that are left are read-only ones."""
    request = schemas.parse(_REQUEST, dict(data) if isinstance(data, Mapping) else data)
    if data.get("param_names") and not request.params:
        raise InvalidError.at("params", message="A sweep is read without its params: send them again, or rerun it")
    if problems := problems_across_fields(request):
        raise InvalidError(problems)
    return request


def problems_across_fields(request: JobRequest) -> list[Problem]:
    problems = _sweep_problems(request)
    if request.application_id is None and "image" not in request.attributes:
        problems.append(Problem(("application_id",), "Field required, unless attributes.image is given", "missing"))
        problems += mistakes.in_job(request.attributes, None, JobRequest.model_fields)  # such as a misspelt image
    if request.together > limits.MAX_GANG:
        message = (
            f"A job's replicas start together, and at most {limits.MAX_GANG:,} can: "
            f"give these {request.replica_count:,} a parallelism, or split them into several jobs"
        )
        problems.append(Problem(("replica_count",), message))
    if request.parallelism and request.on_failure == "restart":
        message = (
            "Only a gang restarts as a whole: leave out parallelism and params, or use retry for an array's replicas"
        )
        problems.append(Problem(("on_failure",), message))
    if request.interactive and (request.replica_count > 1 or request.parallelism):
        problems.append(Problem(("interactive",), "An interactive job is one replica, since it has one client"))
    if request.interactive and (request.retry or request.on_failure == "restart"):
        problems.append(Problem(("interactive",), "An interactive job is not retried, since its input is read once"))
    if request.spare and request.reservation_id:
        message = "A spare job takes what no one else wants, so it cannot have a reservation too"
        problems.append(Problem(("spare",), message))
    if request.inputs and request.workspace is False:
        problems.append(Problem(("inputs",), "Inputs are files in a workspace: leave out `workspace: false`"))
    if request.outputs and request.workspace is False:
        problems.append(Problem(("outputs",), "Outputs are files in a workspace: leave out `workspace: false`"))
    if request.workdir and request.workspace is False:
        problems.append(Problem(("workdir",), "It is a folder in a workspace: leave out `workspace: false`"))
    if request.private_workspace and request.workspace is False:
        problems.append(Problem(("private_workspace",), "It is a workspace: leave out `workspace: false`"))
    if request.workdir and request.parallelism and (fault := working_copy_fault(request.outputs)):
        problems.append(Problem(("outputs",), fault))
    if request.git_clean is not None and not request.git_commit:
        problems.append(Problem(("git_clean",), "It is about a commit: give git_commit too"))
    if request.after and len(request.prerequisites) > limits.MAX_DEPENDENCIES:
        problems.append(Problem(("after",), f"A job waits for at most {limits.MAX_DEPENDENCIES:,} jobs in all"))
    return problems + chosen_gpus(request)


def _sweep_problems(request: JobRequest) -> list[Problem]:
    if not request.params:
        return []
    problems = [
        Problem(("params",), f"{name} is also in {field}. Give it in one place")
        for field in ("env", "secret_env")
        for name in names_of(request.params)
        if name in getattr(request, field)
    ]
    if request.replica_count != (count := count_replicas(request.params)):
        problems.append(Problem(("replica_count",), f"The params make {count:,} replicas: leave this out"))
    return problems


def chosen_gpus(request: CommonRequest) -> list[Problem]:
    message = "A job cannot choose its GPUs: ask for a number of them in resources_requested.nvidia_gpu"
    return [Problem(("env", schemas.GPU_VARIABLE), message)] if schemas.GPU_VARIABLE in request.env else []
