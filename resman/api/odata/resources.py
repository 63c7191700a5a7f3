"""The allow-lists, under the API's own names. docs/reference/filtering.md lists the same fields."""

from dataclasses import replace

from django.db import models

from jobs.models import Attempt, Event, Job
from jobs.submission.job_options import COLUMNS
from plugins.attributes import GIB
from resman.api.odata.fields import Collection, Field, Resource
from resman.api.odata.terms import Kind

_KINDS: dict[type[models.Field], Kind] = {
    models.BooleanField: Kind.BOOLEAN,
    models.IntegerField: Kind.INTEGER,
    models.ForeignKey: Kind.INTEGER,
    models.FloatField: Kind.DECIMAL,
    models.CharField: Kind.TEXT,
    models.TextField: Kind.TEXT,
    models.DateTimeField: Kind.DATETIME,
}


def _scalars(model: type[models.Model], *names: str) -> dict[str, Field]:
    """Typed as the model types them. JSON columns, such as `env`, are left out."""
    columns = {name: model._meta.get_field(name) for name in names}
    return {
        name: Field(kind, name, column.null)
        for name, column in columns.items()
        for column_type, kind in _KINDS.items()
        if isinstance(column, column_type)
    }


def _columns(kind: Kind, *names: str, nullable: bool = False) -> dict[str, Field]:
    return {name: Field(kind, name, nullable) for name in names}


def _amounts(column: str) -> dict[str, Field]:
    """A JSON column that holds the contract's ResourcesDefinition."""
    return _numbers(column, cpu=Kind.DECIMAL, memory_gb=Kind.DECIMAL, nvidia_gpu=Kind.INTEGER)


def _numbers(column: str, **keys: Kind) -> dict[str, Field]:
    """A JSON column that holds null, or an object with numbers at these keys."""
    fields = {column: Field(Kind.OBJECT, column, nullable=True)}
    for key, kind in keys.items():
        form = f"CASE jsonb_typeof({{0}} -> '{key}') WHEN 'number' THEN ({{0}} ->> '{key}')::numeric END"
        fields[f"{column}/{key}"] = Field(kind, column, nullable=True, form=form)
    return fields


def _related(relation: str, resource: Resource, *names: str) -> dict[str, Field]:
    fields = {name: resource.fields[name] for name in names}
    return {f"{relation}/{name}": replace(f, column=f"{relation}__{f.column}") for name, f in fields.items()}


QUEUES = Resource(
    "queues",
    {
        **_columns(Kind.INTEGER, "id", "maximum_allowed_worker_instances"),
        **_columns(Kind.TEXT, "name", "description", "working_dir"),
        "plugin": Field(Kind.TEXT, "plugin__name"),
        **_amounts("default_resources"),
        **_amounts("maximum_resources"),
        **_amounts("maximum_allowed_resources"),
        **_columns(Kind.TEXT, "state", "access"),
        **_columns(Kind.INTEGER, "backfill_seconds"),
        **_columns(Kind.INTEGER, "maximum_priority", "maximum_worker_instances_per_owner", nullable=True),
        **_columns(Kind.INTEGER, "default_timeout_seconds", "maximum_timeout_seconds", nullable=True),
        **_columns(Kind.BOOLEAN, "preemption"),
        **_amounts("maximum_resources_per_owner"),
        **_numbers("monthly_budget", cpu_hours=Kind.DECIMAL, gpu_hours=Kind.DECIMAL),
        **_numbers("monthly_budget_per_owner", cpu_hours=Kind.DECIMAL, gpu_hours=Kind.DECIMAL),
        **_columns(Kind.TEXT, "cohort"),
        **_amounts("borrowing_limit"),
        **_amounts("lending_limit"),
        **_columns(Kind.INTEGER, "spare_utilization_percent", "spare_max_timeout_seconds", nullable=True),
        **_columns(Kind.INTEGER, "maximum_reservation_seconds", nullable=True),
    },
)

APPLICATIONS = Resource(
    "applications",
    {
        **_columns(Kind.INTEGER, "id"),
        "parent": Field(Kind.INTEGER, "parent_id", nullable=True),
        **_columns(Kind.TEXT, "name", "version"),
        **_columns(Kind.TEXT, "application_type", nullable=True),
    },
)

_QUEUE_AND_APPLICATION = {
    **_related("queue", QUEUES, "id", "name", "plugin"),
    **_related("application", APPLICATIONS, "id", "name", "version", "application_type"),
}

RUNTIME_CONFIGS = Resource(
    "runtime configs",
    {
        "app_id": Field(Kind.INTEGER, "application_id"),
        **_columns(Kind.INTEGER, "queue_id"),
        **_columns(Kind.INTEGER, "service_port", nullable=True),
        "attributes/image": Field(Kind.TEXT, "attributes", nullable=True, form="{0} ->> 'image'"),
        **_amounts("default_resources"),
        **_QUEUE_AND_APPLICATION,
    },
)

ATTEMPTS = Resource(
    "attempts",
    {
        **_columns(Kind.INTEGER, "id", "replica"),
        "attempt": Field(Kind.INTEGER, "number"),
        "step": Field(Kind.TEXT, "step__name"),
        "status": Field(Kind.TEXT, "state"),
        "host": Field(Kind.TEXT, "host__name", nullable=True),
        **_columns(Kind.TEXT, "container_name", "message"),
        **{
            name: Field(Kind.TEXT, name, nullable=True, form="NULLIF({0}, '')")
            for name in ("container_id", "image_digest", "enforcement")
        },
        **_columns(Kind.INTEGER, "exit_code", nullable=True),
        **_columns(Kind.TEXT, "reason_code", nullable=True),
        **_columns(Kind.DATETIME, "created_at"),
        **_columns(Kind.DATETIME, "started_at", "finished_at", nullable=True),
    },
)

EVENTS = Resource(
    "events",
    {
        **_columns(Kind.INTEGER, "number"),
        **_columns(Kind.INTEGER, "replica", "attempt", nullable=True),
        **_columns(Kind.TEXT, "kind", "message"),
        **_columns(Kind.DATETIME, "created_at"),
    },
)

JOBS = Resource(
    "jobs",
    {
        **_scalars(Job, "id", *COLUMNS, "queue", "application", "rerun_of", "address", "internal_id", "is_flow"),
        **_scalars(Job, "private", "status", "reason_code", "failed_reason", "cleaned"),
        **_scalars(Job, "created_at", "status_updated_at", "started_at", "finished_at"),
        "owner": Field(Kind.TEXT, "owner__username"),
        **_columns(Kind.INTEGER, "pipeline_id", nullable=True),
        "resources/cpu": Field(Kind.DECIMAL, "cpu_millis", nullable=True, form="{0} / 1000.0"),
        # Bytes were rounded down from GiB, so 0.1 has to be found again.
        "resources/memory_gb": Field(Kind.DECIMAL, "memory_bytes", nullable=True, form=f"round({{0}} / {GIB}.0, 8)"),
        "resources/nvidia_gpu": Field(Kind.INTEGER, "gpus"),
        **_amounts("resources_requested"),
        "hold": Field(Kind.BOOLEAN, "held"),
        **_numbers("retry", max_attempts=Kind.INTEGER, backoff_seconds=Kind.DECIMAL, memory_factor=Kind.DECIMAL),
        **_QUEUE_AND_APPLICATION,
    },
    maps={"labels": "labels"},
    collections={"attempts": Collection(Attempt, "job", ATTEMPTS), "events": Collection(Event, "job", EVENTS)},
)

PIPELINES = Resource(
    "pipelines",
    {
        **_columns(Kind.INTEGER, "id"),
        **_columns(Kind.TEXT, "name"),
        "owner": Field(Kind.TEXT, "owner__username"),
        **_columns(Kind.DATETIME, "created_at"),
    },
)

HOSTS = Resource(
    "hosts",
    {
        **_columns(Kind.INTEGER, "id"),
        **_columns(Kind.TEXT, "name", "state", "health"),
        "plugin": Field(Kind.TEXT, "engine__plugin__name"),
        "capacity/cpu": Field(Kind.DECIMAL, "cpu_millis", nullable=True, form="{0} / 1000.0"),
        "capacity/memory_gb": JOBS.fields["resources/memory_gb"],
        "capacity/nvidia_gpu": Field(Kind.INTEGER, "gpus", form="jsonb_array_length({0})"),
        "hourly_cost": Field(Kind.DECIMAL, "hourly_cost", nullable=True, form="{0}::numeric"),
    },
    maps={"labels": "labels"},
)

WEBHOOKS = Resource(
    "webhooks",
    {
        **_columns(Kind.INTEGER, "id"),
        **_columns(Kind.INTEGER, "queue_id", nullable=True),
        "owner": Field(Kind.TEXT, "owner__username"),
        **_columns(Kind.DATETIME, "created_at"),
    },
)

CHANNELS = Resource(
    "notification channels",
    {
        **_columns(Kind.INTEGER, "id"),
        **_columns(Kind.TEXT, "kind"),
        "owner": Field(Kind.TEXT, "owner__username"),
        **_columns(Kind.DATETIME, "created_at"),
    },
)

SCHEDULES = Resource(
    "schedules",
    {
        **_columns(Kind.INTEGER, "id"),
        **_columns(Kind.TEXT, "name", "cron", "timezone"),
        "owner": Field(Kind.TEXT, "owner__username"),
        "paused": Field(Kind.BOOLEAN, "next_run_at", form="({0} IS NULL)"),
        **_columns(Kind.DATETIME, "next_run_at", nullable=True),
        **_columns(Kind.DATETIME, "created_at"),
    },
)

SCHEDULE_RUNS = Resource(
    "schedule runs",
    {
        **_columns(Kind.INTEGER, "id"),
        **_columns(Kind.INTEGER, "job_id", "pipeline_id", nullable=True),
        **_columns(Kind.TEXT, "outcome"),
        **_columns(Kind.DATETIME, "due_at", nullable=True),
        **_columns(Kind.DATETIME, "created_at"),
    },
)

INPUTS = Resource(
    "inputs",
    {
        "id": Field(Kind.TEXT, "key"),
        **_columns(Kind.TEXT, "name"),
        **_columns(Kind.INTEGER, "files", "size"),
        **_columns(Kind.DATETIME, "created_at", "used_at"),
    },
)

SECRETS = Resource(
    "secrets",
    {
        **_columns(Kind.INTEGER, "id"),
        **_columns(Kind.TEXT, "name"),
        **_columns(Kind.INTEGER, "queue_id", nullable=True),
        "owner": Field(Kind.TEXT, "owner__username", nullable=True),
        **_columns(Kind.BOOLEAN, "shared"),
        **_columns(Kind.DATETIME, "created_at", "updated_at"),
    },
)

DELIVERIES = Resource(
    "deliveries",
    {
        **_columns(Kind.INTEGER, "id", "attempts"),
        **_columns(Kind.INTEGER, "job_id", "response_status", nullable=True),
        **_columns(Kind.TEXT, "status"),
        **_columns(Kind.DATETIME, "created_at"),
    },
)

USERS = Resource(
    "users",
    {
        **_columns(Kind.INTEGER, "id"),
        **_columns(Kind.TEXT, "username", "email"),
        "active": Field(Kind.BOOLEAN, "is_active"),
        "staff": Field(Kind.BOOLEAN, "is_staff"),
        "administrator": Field(Kind.BOOLEAN, "is_superuser"),
    },
)

GROUPS = Resource("groups", {**_columns(Kind.INTEGER, "id"), **_columns(Kind.TEXT, "name")})

GRANTS = Resource(
    "grants",
    {
        **_columns(Kind.INTEGER, "id"),
        "user": Field(Kind.TEXT, "user__username", nullable=True),
        "group": Field(Kind.TEXT, "group__name", nullable=True),
        **_columns(Kind.TEXT, "role"),
    },
)

TOKENS = Resource(
    "tokens",
    {
        **_columns(Kind.INTEGER, "id"),
        **_columns(Kind.TEXT, "name", "prefix"),
        "user": Field(Kind.TEXT, "user__username"),
        **_columns(Kind.BOOLEAN, "read_only"),
        **_columns(Kind.DATETIME, "created_at"),
        **_columns(Kind.DATETIME, "expires_at", "last_used_at", nullable=True),
    },
)

SIGNING_KEYS = Resource(
    "signing keys",
    {
        **_columns(Kind.INTEGER, "id"),
        **_columns(Kind.TEXT, "name", "public_key"),
        "user": Field(Kind.TEXT, "user__username"),
        **_columns(Kind.BOOLEAN, "any_message"),
        **_columns(Kind.DATETIME, "created_at"),
    },
)

STORES = Resource(
    "stores",
    {
        **_columns(Kind.INTEGER, "id"),
        **_columns(Kind.TEXT, "name"),
        "owner": Field(Kind.TEXT, "owner__username", nullable=True),
        **_columns(Kind.DATETIME, "created_at"),
    },
)

AUDIT_ENTRIES = Resource(
    "audit entries",
    {
        **_columns(Kind.INTEGER, "id", "target_id"),
        **_columns(Kind.TEXT, "actor", "token", "action", "target_type", "target_name", "request_id", "address"),
        **_columns(Kind.DATETIME, "created_at"),
    },
)

RESERVATIONS = Resource(
    "reservations",
    {
        **_columns(Kind.INTEGER, "id"),
        "market": Field(Kind.TEXT, "queue_id", form="{0}::text"),
        "owner": Field(Kind.TEXT, "owner__username"),
        "active": Field(Kind.BOOLEAN, "expires_at", form="({0} > statement_timestamp())"),
        "createdAt": Field(Kind.DATETIME, "created_at"),
        "expiresAt": Field(Kind.DATETIME, "expires_at"),
    },
)

_ON_A_HOST = {**_columns(Kind.INTEGER, "id", "host_id"), "host": Field(Kind.TEXT, "host__name")}

METRIC_VALUES = Resource(
    "metric values",
    {
        **_ON_A_HOST,
        **_columns(Kind.INTEGER, "benchmark_id", nullable=True),
        **_columns(Kind.DATETIME, "updated_at"),
        **_columns(Kind.DATETIME, "expires_at", nullable=True),
    },
)

BENCHMARKS = Resource("benchmarks", {**_columns(Kind.INTEGER, "id", "queue_id"), **_columns(Kind.TEXT, "name")})

BENCHMARK_RUNS = Resource(
    "benchmark runs",
    {
        **_ON_A_HOST,
        **_columns(Kind.INTEGER, "job_id", nullable=True),
        **_columns(Kind.TEXT, "status"),
        **_columns(Kind.DATETIME, "finished_at", nullable=True),
    },
)
