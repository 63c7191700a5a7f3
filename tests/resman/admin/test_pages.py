from uuid import uuid4

import pytest
from django.apps import apps
from django.contrib.auth.models import User
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from jobs import installation
from jobs.models import (
    Allocation,
    Application,
    AuditEntry,
    Benchmark,
    BenchmarkRun,
    Blob,
    BlobContent,
    Chunk,
    ControllerScope,
    DailyUsage,
    Dependency,
    DiscardedObject,
    Download,
    Engine,
    FileSet,
    FileSetBlob,
    GpuLease,
    Grant,
    Host,
    IdempotencyKey,
    Installation,
    Job,
    Lease,
    Leftover,
    Metric,
    MetricValue,
    NotificationChannel,
    Pack,
    Page,
    ParamRow,
    Pipeline,
    Plugin,
    Prefetch,
    PrivateImage,
    Queue,
    QueueMetadata,
    RequiredResource,
    Result,
    RunnerPool,
    RuntimeConfig,
    Sample,
    Schedule,
    ScheduleInput,
    Secret,
    Share,
    StorageState,
    Store,
    StoreGrant,
    Tally,
    Webhook,
    Worker,
    Workspace,
    WorkspaceInput,
)
from jobs.models.log import LogMask, UnfinishedLine
from jobs.util import crypto
from resman.accounts import tokens
from resman.accounts.models import Identity, SigningKey, Token
from tests.resman.admin.support import add_attempt, add_download, add_flow_rows, url
from tests.support.markets import add_market_rows
from tests.support.metrics import add_metric_rows
from tests.support.pools import add_pool_rows
from tests.support.records import make_application, make_job, make_queue
from tests.support.schedules import add_schedule_rows
from tests.support.store_rows import add_store_rows
from tests.support.workspaces import add_upload_rows

pytestmark = pytest.mark.slow

MODELS = [User, *(model for label in ("jobs", "accounts") for model in apps.get_app_config(label).get_models())]
MODELS.remove(DailyUsage)  # its rows are on the pages of `UsageEntry`
MODELS.remove(UnfinishedLine)  # the attempt's log shows it
MODELS.remove(LogMask)  # it holds nothing but secrets
for part in (Blob, BlobContent, DiscardedObject, StorageState):  # `resman manage storage status` sums them up
    MODELS.remove(part)
for part in (FileSet, FileSetBlob, Pack, Chunk, Page, WorkspaceInput):  # a job's page shows its inputs and outputs
    MODELS.remove(part)
for part in (ParamRow, Result):  # a job's page shows them in one table
    MODELS.remove(part)
MODELS.remove(ScheduleInput)  # the schedule's page shows its request
FOR_ADMINISTRATORS = {User, AuditEntry, Identity, Tally, Grant, ControllerScope, Worker, Engine, Lease, Installation}
FOR_ADMINISTRATORS |= {Benchmark, BenchmarkRun, PrivateImage, Download, Leftover}
FOR_ADMINISTRATORS |= {RequiredResource, Prefetch, StoreGrant}
MARKUP = "<script>alert(1)</script>"


def add_one_of_everything(number, owner=None):
    name = f"{MARKUP}{number}"
    application = make_application(name=name, parent=make_application())
    job = make_job(owner, make_queue(name=name), application, name=name, labels={MARKUP: MARKUP})
    attempt = add_attempt(job, log=MARKUP.encode(), message=MARKUP)
    held = {"cpu_millis": 500, "memory_bytes": 0, "gpus": 1}
    allocation = Allocation.objects.create(attempt=attempt, queue=job.queue, owner=job.owner, host=attempt.host, **held)
    GpuLease.objects.create(allocation=allocation, machine=name, gpu_id="0")
    Dependency.objects.create(job=job, prerequisite=job, condition="ended")
    spent = {"replicas": 1, "cpu_hours": 1, "gpu_hours": 1}
    Share.objects.create(queue=job.queue, owner=job.owner, updated_at=timezone.now(), **held, **spent)
    Worker.objects.create(name=f"worker@{number}", seen_at=timezone.now(), problems={MARKUP: MARKUP})
    Leftover.objects.create(engine=attempt.engine, kind="container", name=name)
    Lease.objects.create(duty=f"watch:{number}", holder=name, term=1, expires_at=timezone.now())
    Sample.objects.create(attempt=attempt, measured_at=timezone.now(), cpu_millis=1, memory_bytes=1)
    account = {"owner": job.owner, "queue": job.queue, "application": application, "labels": job.labels}
    DailyUsage.objects.create(day=timezone.now().date(), labels_digest=b"0", **account)
    IdempotencyKey.objects.create(owner=job.owner, key=name, reply=job.pk)
    hook_url = crypto.encrypt(f"https://hooks.test/{MARKUP}")
    webhook = Webhook.objects.create(owner=job.owner, encrypted_url=hook_url, queue=job.queue)
    webhook.deliveries.create(message_id=uuid4(), job_id=job.pk, payload={"name": MARKUP}, error=MARKUP)
    channel = job.owner.notification_channels.create(kind="mail", encrypted_target=crypto.encrypt(MARKUP))
    channel.deliveries.create(
        message_id=uuid4(), payload={"text": MARKUP}, error=MARKUP, last_attempt_at=timezone.now()
    )
    add_download(attempt.engine, MARKUP)
    made = {"made_by": job.pk, "owner": job.owner, "queue": job.queue}
    workspace = Workspace.objects.create(name=name, specification={}, engine=attempt.engine, **made)
    Job.objects.filter(pk=job.pk).update(workspace=workspace)
    Job.objects.filter(pk=job.pk).update(
        pipeline=Pipeline.objects.create(pk=10**9 + job.pk, name=name, owner=job.owner)
    )
    add_upload_rows(workspace, MARKUP)
    workspace.working_copies.create(replica=0, is_whole=True)
    attempt.outputs.create(job=job, owner=job.owner, path=MARKUP, problem=MARKUP)
    Secret.objects.create(owner=job.owner, name=name, server=MARKUP)
    AuditEntry.objects.create(actor=MARKUP, target_id=job.pk, target_name=name, changes={MARKUP: None})
    PrivateImage.objects.create(repository=name, owner=job.owner)
    Tally.objects.create(name=name, amount=1)
    Identity.objects.create(user=job.owner, issuer=MARKUP, subject=name)
    tokens.issue(job.owner, name)
    add_flow_rows(job, MARKUP)
    job.ssh_keys.create(granted_by=job.owner, fingerprint=name, public_key=MARKUP)
    job.owner.signing_keys.create(name=MARKUP, public_key=name)
    kept = {"host_names": [MARKUP], "requirements": {"name": MARKUP}, "expires_at": timezone.now()}
    job.owner.reservations.create(queue=job.queue, **kept).holds.create(host=attempt.host, machine=name)
    add_metric_rows(job.queue, attempt.host, job.owner, MARKUP)
    add_market_rows(job.queue, attempt.host, name)
    add_schedule_rows(job, name)
    Store.objects.default()
    add_pool_rows(add_store_rows(f"store-{number}", job.owner, MARKUP)[0], job)
    installation.key()
    Grant.objects.create(queue=job.queue, user=job.owner, role="submitter")
    ControllerScope.objects.create(job=job, queue_ids=[job.queue_id])


@pytest.mark.parametrize("client_name", ["admin_client", "submitter_client"])
def test_every_model_has_pages_that_escape_what_users_wrote(request, client_name, submitter):
    client = request.getfixturevalue(client_name)
    add_one_of_everything(0, submitter)
    for model in MODELS if client_name == "admin_client" else set(MODELS) - FOR_ADMINISTRATORS:
        record = model.objects.last()
        for page in (url(model, "changelist"), url(model, "changelist") + "?q=1", url(model, "change", record.pk)):
            response = client.get(page)
            assert response.status_code == 200, page
            assert MARKUP not in response.text, page


def test_a_list_takes_the_same_queries_however_long(admin_client):
    def count_queries(model):
        with CaptureQueriesContext(connection) as queries:
            assert admin_client.get(url(model, "changelist")).status_code == 200
        return len(queries)

    add_one_of_everything(0)
    few = {model: count_queries(model) for model in MODELS}
    for number in range(1, 4):
        add_one_of_everything(number)
    assert {model: count_queries(model) for model in MODELS} == few


def test_even_an_administrator_cannot_write_what_the_engine_owns(admin_client):
    add_one_of_everything(0)
    for model in (
        set(MODELS)
        - {Host, Metric, MetricValue, Benchmark, QueueMetadata, RequiredResource, NotificationChannel, Schedule}
        - {User, Plugin, Queue, Application, RuntimeConfig, Secret, PrivateImage, SigningKey, Store, RunnerPool}
    ):
        pk = model.objects.first().pk
        if model is not Grant:  # its caps and budget are an administrator's to set
            assert admin_client.post(url(model, "change", pk)).status_code == 403, model
        assert admin_client.post(url(model, "delete", pk), {"post": "yes"}).status_code == 403, model
        assert admin_client.get(url(model, "add")).status_code == (200 if model in (Job, Token) else 403), model


def test_of_a_host_an_administrator_writes_only_the_cost(admin_client):
    host = add_attempt(make_job()).host
    before = Host.objects.values().get()
    posted = {"hourly_cost": "2", "name": "other", "state": "draining", "cpu_millis": "1", "machine": "other"}
    assert admin_client.post(url(Host, "change", host.pk), posted).status_code == 302
    assert Host.objects.values().get() == before | {"hourly_cost": 2}
    assert admin_client.post(url(Host, "delete", host.pk), {"post": "yes"}).status_code == 403
    assert admin_client.get(url(Host, "add")).status_code == 403


@pytest.mark.parametrize(("model", "column"), [(Plugin, "encrypted_credentials"), (Token, "digest")])
def test_a_list_cannot_be_filtered_by_a_hidden_column(admin_client, model, column):
    assert admin_client.get(url(model, "changelist"), {f"{column}__startswith": "a"}).status_code == 400


def test_text_that_the_database_refuses_does_not_reach_it(admin_client):
    for model, column in ((Job, "name"), (User, "username")):
        assert admin_client.get(url(model, "changelist"), {column: "\0"}).status_code == 400
        assert admin_client.get(url(model, "changelist"), {f"{column}__regex": "("}).status_code == 400
    assert admin_client.get(url(Worker, "change", "\0")).status_code == 404
    search = {"app_label": "jobs", "model_name": "application", "field_name": "parent", "term": "\0"}
    assert admin_client.get("/admin/autocomplete/", search).json()["results"] == []


def test_the_lists_own_filters_work(admin_client):
    job, _ = make_job(), make_job()
    chosen = {"queue__id__exact": job.queue_id, "status__exact": "pending", "reason_code__isnull": "True"}
    assert list(admin_client.get(url(Job, "changelist"), chosen).context["cl"].result_list) == [job]


def test_the_site_is_named_and_needs_a_login(client, db):
    response = client.get("/admin/", follow=True)
    assert response.redirect_chain == [("/admin/login/?next=/admin/", 302)]
    assert "Log in | resman" in response.text
