from django.urls import path, register_converter
from django.urls.converters import StringConverter
from drf_spectacular.utils import OpenApiResponse
from drf_spectacular.views import SpectacularJSONAPIView, SpectacularSwaggerView
from rest_framework.request import Request
from rest_framework.response import Response

from jobs.access import Ability
from resman.api.openapi import operation
from resman.api.resources.accounts import Caller, Grants, Groups, Tokens, Users
from resman.api.resources.apply import Declarations
from resman.api.resources.benchmarks import BenchmarkRuns, Benchmarks
from resman.api.resources.bulk import Selections, Submissions
from resman.api.resources.catalogue import Applications, Plugins, Queues, RuntimeConfigs
from resman.api.resources.diagnosis import Diagnosis
from resman.api.resources.dry_run import DryRun
from resman.api.resources.files import ANY_PATH, Archive, Files
from resman.api.resources.flows import Flows
from resman.api.resources.hosts import Hosts
from resman.api.resources.init import Init
from resman.api.resources.inputs import MAX_CHUNKS_BODY_BYTES, Inputs
from resman.api.resources.jobs import Attempts, Events, Jobs
from resman.api.resources.logs import Logs
from resman.api.resources.metrics import Metrics, MetricValues
from resman.api.resources.monitoring import AuditTrail
from resman.api.resources.notifications import Channels
from resman.api.resources.outputs import Outputs
from resman.api.resources.pipelines import Pipelines
from resman.api.resources.pools import Pools
from resman.api.resources.queue_operations import QueueOperations
from resman.api.resources.results import JobResults
from resman.api.resources.schedules import Schedules
from resman.api.resources.secrets import Secrets
from resman.api.resources.sessions import Sessions
from resman.api.resources.signing_keys import SigningKeys
from resman.api.resources.stores import StoreGrants, Stores
from resman.api.resources.usage import Usage
from resman.api.resources.waiting import Waits
from resman.api.resources.waiting_many import ManyWaits
from resman.api.resources.webhooks import Deliveries, Webhooks
from resman.api.views import ApiViewSet

BASE = "api/resources/v1/"
LARGER_BODIES = {f"/{BASE}inputs/chunks": MAX_CHUNKS_BODY_BYTES}


class IdConverter(StringConverter):
    """Matches any text, so that a wrong id gets a 422 from the view, after the token check, and not a 404."""


class FilePathConverter(StringConverter):
    regex = ANY_PATH


register_converter(IdConverter, "id")
register_converter(FilePathConverter, "file")


class Health(ApiViewSet):
    abilities = {"retrieve": Ability.READ_CATALOGUE}

    @operation(
        "health-health",
        "Check the service and the token",
        reply=OpenApiResponse({"type": "object", "additionalProperties": {"type": "string"}}, "Both work."),
    )
    def retrieve(self, request: Request) -> Response:
        return Response({"status": "healthy"})


COLLECTION = {"get": "list", "post": "create", "put": "update"}
RECORD = {"get": "retrieve", "delete": "destroy"}
CATALOGUE_RECORD = {**RECORD, "patch": "partial_update"}

operations = [
    path("health", Health.as_view({"get": "retrieve"})),
    path("diagnosis", Diagnosis.as_view({"get": "retrieve"})),
    path("plugins", Plugins.as_view({**COLLECTION})),
    path("plugins/<str:name>", Plugins.as_view({**CATALOGUE_RECORD, "put": "update_named"})),
    path("queues", Queues.as_view({**COLLECTION})),
    path("default-queue", Queues.as_view({"get": "default"})),
    path("queues/<id:queue_id>", Queues.as_view({**CATALOGUE_RECORD})),
    path("queues/<id:queue_id>/usage", QueueOperations.as_view({"get": "usage"})),
    path("queues/<id:queue_id>/pause", QueueOperations.as_view({"post": "pause"})),
    path("queues/<id:queue_id>/drain", QueueOperations.as_view({"post": "drain"})),
    path("queues/<id:queue_id>/resume", QueueOperations.as_view({"post": "resume"})),
    path("queues/<id:queue_id>/grants", Grants.as_view({"get": "list", "post": "create"})),
    path("queues/<id:queue_id>/grants/<id:grant_id>", Grants.as_view({"delete": "destroy"})),
    path("hosts", Hosts.as_view({"get": "list"})),
    path("hosts/<id:host_id>", Hosts.as_view({"get": "retrieve", "put": "update"})),
    path("hosts/<id:host_id>/cordon", Hosts.as_view({"post": "cordon"})),
    path("hosts/<id:host_id>/drain", Hosts.as_view({"post": "drain"})),
    path("hosts/<id:host_id>/uncordon", Hosts.as_view({"post": "uncordon"})),
    path("applications", Applications.as_view({**COLLECTION})),
    path("applications/<id:app_id>", Applications.as_view({**CATALOGUE_RECORD})),
    path("app-runtime-config", RuntimeConfigs.as_view({"get": "look_up"})),
    path("app-runtime-config/application/<id:app_id>", RuntimeConfigs.as_view({"get": "list"})),
    path(
        "app-runtime-config/<id:queue_id>/application/<id:app_id>",
        RuntimeConfigs.as_view({**CATALOGUE_RECORD, "post": "create", "put": "update"}),
    ),
    path("apply", Declarations.as_view({"post": "apply"})),
    path("init", Init.as_view({"post": "create"})),
    path("export", Declarations.as_view({"get": "export"})),
    path("inputs", Inputs.as_view({"get": "list", "post": "create"})),
    path("inputs/pages", Inputs.as_view({"post": "store_pages"})),
    path("inputs/chunks", Inputs.as_view({"post": "store_chunks"})),
    path("inputs/prune", Inputs.as_view({"post": "prune"})),
    path("inputs/usage", Inputs.as_view({"get": "usage"})),
    path("inputs/<str:input_id>", Inputs.as_view({**RECORD})),
    path("flows", Flows.as_view({"post": "create"})),
    path("jobs", Jobs.as_view({"get": "list", "post": "create"})),
    path("jobs/dry-run", DryRun.as_view({"post": "create"})),
    path("jobs/batch", Submissions.as_view({"post": "batch"})),
    path("jobs/wait", ManyWaits.as_view({"get": "retrieve"})),
    path("jobs/cancel", Selections.as_view({"post": "cancel"})),
    path("jobs/clean", Selections.as_view({"post": "clean"})),
    path("jobs/<id:job_id>", Jobs.as_view({"get": "retrieve", "patch": "partial_update"})),
    path("jobs/<id:job_id>/status", Jobs.as_view({"get": "status"})),
    path("jobs/<id:job_id>/job-stats", Jobs.as_view({"get": "stats"})),
    path("jobs/<id:job_id>/cancel", Jobs.as_view({"post": "cancel"})),
    path("jobs/<id:job_id>/clean", Jobs.as_view({"post": "clean"})),
    path("jobs/<id:job_id>/release", Jobs.as_view({"post": "release"})),
    path("jobs/<id:job_id>/rerun", Submissions.as_view({"post": "rerun"})),
    path("jobs/<id:job_id>/heartbeat", Sessions.as_view({"post": "heartbeat"})),
    path("jobs/<id:job_id>/wait", Waits.as_view({"get": "retrieve"})),
    path("jobs/<id:job_id>/attempts", Attempts.as_view({"get": "list"})),
    path("jobs/<id:job_id>/events", Events.as_view({"get": "list"})),
    path("jobs/<id:job_id>/results", JobResults.as_view({"get": "list"})),
    path("jobs/<id:job_id>/archive", Archive.as_view({"get": "retrieve", "put": "update"})),
    path("jobs/<id:job_id>/files", Files.as_view({"get": "list"})),
    path("jobs/<id:job_id>/files/<file:path>", Files.as_view({"get": "retrieve", "put": "update"})),
    path("jobs/<id:job_id>/outputs", Outputs.as_view({"get": "list", "delete": "destroy"})),
    path("jobs/<id:job_id>/outputs/<file:path>", Outputs.as_view({"get": "retrieve"})),
    path("jobs/<id:job_id>/output-archive", Outputs.as_view({"get": "archive"})),
    path("jobs/<id:job_id>/logs", Logs.as_view({"get": "retrieve"})),
    path("jobs/<id:job_id>/usage", Usage.as_view({"get": "of_job"})),
    path("pipelines", Pipelines.as_view({"get": "list", "post": "create"})),
    path("pipelines/dry-run", Pipelines.as_view({"post": "dry_run"})),
    path("pipelines/<id:pipeline_id>", Pipelines.as_view({"get": "retrieve"})),
    path("pipelines/<id:pipeline_id>/cancel", Pipelines.as_view({"post": "cancel"})),
    path("pipelines/<id:pipeline_id>/rerun", Pipelines.as_view({"post": "rerun"})),
    path("pipelines/<id:pipeline_id>/clean", Pipelines.as_view({"post": "clean"})),
    path("applications/<id:app_id>/suggestion", Usage.as_view({"get": "suggestion"})),
    path("usage", Usage.as_view({"get": "report"})),
    path("metrics", Metrics.as_view({"get": "list", "post": "create"})),
    path("metrics/<str:key>", Metrics.as_view({**RECORD, "put": "update"})),
    path("metrics/<str:key>/values", MetricValues.as_view({"get": "list", "put": "update"})),
    path("metrics/<str:key>/values/<id:value_id>", MetricValues.as_view({"delete": "destroy"})),
    path("benchmarks", Benchmarks.as_view({"get": "list", "post": "create"})),
    path("benchmarks/<id:benchmark_id>", Benchmarks.as_view({**RECORD, "put": "update"})),
    path("benchmarks/<id:benchmark_id>/runs", BenchmarkRuns.as_view({"get": "list"})),
    path("secrets", Secrets.as_view({"get": "list", "post": "create"})),
    path("secrets/<id:secret_id>", Secrets.as_view({**RECORD, "put": "update"})),
    path("stores", Stores.as_view({"get": "list", "post": "create"})),
    path("stores/<str:name>", Stores.as_view({**RECORD})),
    path("stores/<str:name>/pool", Pools.as_view({**RECORD, "put": "update"})),
    path("stores/<str:name>/grants", StoreGrants.as_view({"get": "list", "post": "create"})),
    path("stores/<str:name>/grants/<id:store_grant_id>", StoreGrants.as_view({"delete": "destroy"})),
    path("me", Caller.as_view({"get": "retrieve"})),
    path("users", Users.as_view({"get": "list", "post": "create"})),
    path("users/<id:user_id>", Users.as_view({"get": "retrieve", "put": "update"})),
    path("groups", Groups.as_view({"get": "list", "post": "create"})),
    path("groups/<id:group_id>", Groups.as_view({**RECORD, "put": "update", "patch": "partial_update"})),
    path("tokens", Tokens.as_view({"get": "list", "post": "create"})),
    path("tokens/<id:token_id>", Tokens.as_view({"delete": "destroy"})),
    path("tokens/<id:token_id>/rotate", Tokens.as_view({"post": "rotate"})),
    path("signing-keys", SigningKeys.as_view({"get": "list", "post": "create"})),
    path("signing-keys/<id:key_id>", SigningKeys.as_view({"delete": "destroy"})),
    path("ssh-host-key", Sessions.as_view({"get": "host_key"})),
    path("audit", AuditTrail.as_view({"get": "list"})),
    path("webhooks", Webhooks.as_view({"get": "list", "post": "create"})),
    path("webhooks/<id:webhook_id>", Webhooks.as_view({**RECORD, "put": "update"})),
    path("webhooks/<id:webhook_id>/deliveries", Deliveries.as_view({"get": "list"})),
    path("schedules", Schedules.as_view({"get": "list", "post": "create"})),
    path("schedules/<id:schedule_id>", Schedules.as_view({**RECORD, "patch": "partial_update"})),
    path("schedules/<id:schedule_id>/pause", Schedules.as_view({"post": "pause"})),
    path("schedules/<id:schedule_id>/resume", Schedules.as_view({"post": "resume"})),
    path("schedules/<id:schedule_id>/run-now", Schedules.as_view({"post": "run_now"})),
    path("schedules/<id:schedule_id>/runs", Schedules.as_view({"get": "runs"})),
    path("notification-channels", Channels.as_view({"get": "list", "post": "create"})),
    path("notification-channels/<id:channel_id>", Channels.as_view({**RECORD})),
    path("notification-channels/<id:channel_id>/test", Channels.as_view({"post": "test"})),
    path("notification-channels/<id:channel_id>/deliveries", Channels.as_view({"get": "deliveries"})),
]

urlpatterns = [
    *operations,
    path("openapi.json", SpectacularJSONAPIView.as_view(), name="resources-openapi"),
    path("docs", SpectacularSwaggerView.as_view(url_name="resources-openapi"), name="resources-docs"),
]
