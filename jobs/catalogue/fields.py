"""The type of each field of each record: all that can be checked without the database."""

from typing import Annotated, Any, Literal

from pydantic import Field, TypeAdapter, with_config
from typing_extensions import TypedDict

from jobs import limits
from jobs.catalogue import shapes
from jobs.models import Application, Plugin, Queue, RuntimeConfig
from jobs.models.catalogue import NAME_LENGTH

Record = Plugin | Queue | Application | RuntimeConfig
WorkerInstances = Annotated[int, Field(ge=1, le=limits.MAX_WORKER_INSTANCES), shapes.WHOLE]


def _check_addressable(name: str) -> None:
    if "/" in name or name in {".", ".."} or not name.isprintable():
        raise ValueError(
            "A plugin's name is part of its URL, so it cannot be '.' or '..', or hold '/' or a control code"
        )


@with_config(shapes.STRICT)
class PluginFields(TypedDict):
    name: Annotated[shapes.Name, shapes.checked_by(_check_addressable)]
    module_name: Annotated[str, Field(max_length=NAME_LENGTH)]
    class_name: Annotated[str, Field(max_length=NAME_LENGTH)]
    attributes: dict[str, Any]


@with_config(shapes.STRICT)
class QueueFields(TypedDict):
    name: shapes.Name
    description: Annotated[str, Field(max_length=limits.MAX_DESCRIPTION_LENGTH)]
    working_dir: shapes.WorkingDir
    default_resources: shapes.ResourcesDefinition | None
    maximum_resources: shapes.ResourcesDefinition | None
    maximum_allowed_resources: shapes.ResourcesDefinition | None
    maximum_allowed_worker_instances: Annotated[int, Field(ge=-1, le=limits.MAX_WORKER_INSTANCES), shapes.WHOLE]
    attributes: shapes.QueueAttributes
    storages: shapes.Storages
    env: shapes.Env
    secret_env: shapes.SecretEnv
    state: Literal["open", "paused", "draining"]
    access: Literal["open", "restricted"]
    maximum_priority: Annotated[int, Field(ge=0, le=limits.MAX_PRIORITY), shapes.WHOLE] | None
    default_timeout_seconds: shapes.Seconds | None
    maximum_timeout_seconds: shapes.Seconds | None
    backfill_seconds: Annotated[int, Field(ge=0, le=limits.MAX_SECONDS), shapes.WHOLE]
    preemption: bool
    maximum_resources_per_owner: shapes.ResourcesDefinition | None
    maximum_worker_instances_per_owner: WorkerInstances | None
    monthly_budget: shapes.Budget | None
    monthly_budget_per_owner: shapes.Budget | None
    cohort: shapes.OptionalName
    borrowing_limit: shapes.SharingLimit | None
    lending_limit: shapes.SharingLimit | None
    spare_utilization_percent: Annotated[int, Field(ge=0, le=100), shapes.WHOLE] | None
    spare_max_timeout_seconds: shapes.Seconds | None
    maximum_reservation_seconds: Annotated[int, Field(ge=0, le=limits.MAX_SECONDS), shapes.WHOLE] | None


@with_config(shapes.STRICT)
class ApplicationFields(TypedDict):
    name: shapes.Name
    version: shapes.Name
    application_type: Annotated[str, Field(max_length=NAME_LENGTH)] | None
    env: shapes.Env
    secret_env: shapes.SecretEnv
    attributes: shapes.ApplicationAttributes | None


@with_config(shapes.STRICT)
class RuntimeConfigFields(TypedDict):
    env: shapes.Env
    secret_env: shapes.SecretEnv
    default_resources: shapes.ResourcesDefinition | None
    attributes: shapes.RuntimeConfigAttributes | None
    service_port: shapes.Port | None


_FIELDS: dict[type[Record], Any] = {
    Plugin: PluginFields,
    Queue: QueueFields,
    Application: ApplicationFields,
    RuntimeConfig: RuntimeConfigFields,
}
_ADAPTERS = {model: TypeAdapter(fields) for model, fields in _FIELDS.items()}


def fields_shape(model: type[Record]) -> type:
    return _FIELDS[model]


def field_names(model: type[Record]) -> list[str]:
    """All that can be written, but for references to other records."""
    return list(_FIELDS[model].__annotations__)


def normalise(record: Record) -> list[str]:
    """Put the record's fields into their normal form, or raise `InvalidError`. Return warnings of what is ignored."""
    given = {name: getattr(record, name) for name in field_names(type(record))}
    for name, value in shapes.parse(_ADAPTERS[type(record)], given).items():
        setattr(record, name, value)

    warnings = []
    if shapes.GPU_VARIABLE in given.get("env", ()):
        warnings.append(f"env.{shapes.GPU_VARIABLE} has no effect: resman gives each container its GPUs")
    return warnings
