"""A queue with grants, a user for each role, and a row of every model. All that is private has `MARK` in its name."""

from types import SimpleNamespace
from uuid import uuid4

from django.contrib.auth.models import Group
from django.utils import timezone

from jobs import access, installation, models
from jobs.access import controller_tokens
from jobs.catalogue import grants
from jobs.util import crypto
from resman.accounts import tokens
from resman.accounts.identity import Identity
from tests.resman.admin.support import add_attempt, add_download, add_flow_rows
from tests.support.markets import add_market_rows
from tests.support.metrics import add_metric_rows
from tests.support.pools import add_pool_rows
from tests.support.records import make_job, make_plugin, make_queue, make_runtime_config, make_user
from tests.support.schedules import add_schedule_rows
from tests.support.store_rows import add_store_rows
from tests.support.workspaces import add_upload_rows

MARK = "concealed"


def make_closed_queue():
    """`owner` is the submitter whose job it is. `stranger` has no grant, and a controller on the open queue."""
    users = {name: make_user(name, is_staff=True) for name in ("stranger", "viewer", "submitter", "operator")}
    users["owner"] = make_user(f"{MARK}-owner", is_staff=True)
    users["admin"] = make_user("admin", is_staff=True, is_superuser=True)
    queue = make_queue(make_plugin(name=f"{MARK}-plugin"), name=f"{MARK}-queue")
    group = Group.objects.create(name=f"{MARK}-group")
    group.user_set.add(users["viewer"])
    grant = grants.give(queue, "viewer", group=group)
    for name, role in (("submitter", "submitter"), ("owner", "submitter"), ("operator", "operator")):
        grants.give(queue, role, user=users[name])
    job = make_job(users["owner"], queue, name=f"{MARK}-job", labels={"team": MARK})

    open_queue = make_queue(make_plugin(attributes={"api_url": "http://127.0.0.1:1"}), name="open")
    make_runtime_config(open_queue, job.application, attributes={"command": ["true"], "api_access": True})
    controller = make_job(users["stranger"], open_queue, job.application)
    # As if the stranger had submitted it while they had a grant.
    child = make_job(users["stranger"], open_queue, job.application)
    models.Job.objects.filter(pk=child.pk).update(parent_job=job, unmet_dependencies=1, ready_replicas=0)
    models.Dependency.objects.create(job=child, prerequisite=job, condition="ended")
    return SimpleNamespace(
        users=users, queue=queue, group=group, grant=grant, job=job, open=open_queue, controller=controller, child=child
    )


def secrets_of_callers(world):
    """`reader` and `elsewhere` are the administrator's tokens, scoped to reading and to the open queue."""
    admin, controller = world.users["admin"], world.controller
    return {
        **{name: tokens.issue(user, "test")[1] for name, user in world.users.items()},
        "reader": tokens.issue(admin, "test", scope=access.Scope(read_only=True))[1],
        "elsewhere": tokens.issue(admin, "test", scope=access.Scope.of([world.open.pk]))[1],
        "job": controller_tokens.issue(controller.pk, controller.internal_id),
    }


def add_private_rows(world):
    """Return a row of each model: one that belongs to the closed queue or to its job's owner, where any can."""
    job, queue, owner, now = world.job, world.queue, world.job.owner, timezone.now()
    attempt = add_attempt(job, log=MARK.encode(), message=MARK)
    models.Attempt.objects.filter(pk=attempt.pk).update(container_name=MARK)
    models.Host.objects.filter(pk=attempt.host_id).update(name=MARK)
    held = {"queue": queue, "owner": owner, "cpu_millis": 500, "memory_bytes": 0, "gpus": 1}
    allocation = models.Allocation.objects.create(attempt=attempt, host=attempt.host, **held)
    webhook = models.Webhook.objects.create(
        owner=owner, encrypted_url=crypto.encrypt(f"https://{MARK}.test/"), queue=queue
    )
    shared = {"owner": owner, "queue": queue, "private": False}
    workspace = models.Workspace.objects.create(name=MARK, made_by=job.pk, specification={}, **shared)
    with_files = make_job(owner, queue, job.application, name=f"{MARK}-files")
    models.Job.objects.filter(pk=with_files.pk).update(workspace=workspace, unmet_dependencies=1, ready_replicas=0)
    account = {**shared, "application": job.application, "labels": job.labels}
    reservation = owner.reservations.create(queue=queue, private=False, expires_at=now, host_names=[MARK])
    store_rows = add_store_rows(queue.plugin.name, owner, MARK)  # a route's `{name}` stands for both
    store_rows[0].grants.create(group=world.group, role="viewer")
    for name in ("submitter", "operator"):
        store_rows[0].grants.create(user=world.users[name], role="writer")
    installation.key()
    pipeline = models.Pipeline.objects.create(pk=10**9, name=MARK, owner=owner)
    models.Job.objects.filter(pk=job.pk).update(pipeline=pipeline)
    rows = [
        *(owner, world.group, world.grant, queue, queue.plugin, job.application, queue.runtime_configs.get()),
        *(job, job.steps.get(), job.events.first(), attempt, attempt.host, attempt.engine, allocation),
        *(webhook, workspace, *add_upload_rows(workspace, MARK)),
        workspace.working_copies.create(replica=0, is_whole=True),
        models.LogChunk.objects.get(attempt=attempt),
        *add_flow_rows(with_files, MARK),
        add_download(attempt.engine, MARK),
        *(reservation, reservation.holds.create(host=attempt.host, machine=MARK)),
        *add_metric_rows(queue, attempt.host, owner, MARK),
        *add_market_rows(queue, attempt.host, MARK),
        *add_schedule_rows(job, MARK),
        *store_rows,
        *add_pool_rows(store_rows[0], with_files),
        models.Output.objects.create(job=with_files, attempt=attempt, owner=owner, path=MARK),
        pipeline,
        models.Installation.objects.get(),
        models.Leftover.objects.create(engine=attempt.engine, kind="container", name=MARK),
        models.Dependency.objects.create(job=with_files, prerequisite=job, condition="ended"),
        models.ControllerScope.objects.create(job=job, queue_ids=[queue.pk]),
        models.GpuLease.objects.create(allocation=allocation, machine=MARK, gpu_id="0"),
        models.Share.objects.create(updated_at=now, replicas=1, cpu_hours=1, gpu_hours=1, **held),
        models.Worker.objects.create(name="worker@1", seen_at=now, problems={queue.plugin.name: MARK}),
        models.Lease.objects.create(duty="watch:1", holder="worker@1", term=1, expires_at=now),
        models.Sample.objects.create(attempt=attempt, measured_at=now, cpu_millis=1, memory_bytes=1),
        models.UsageEntry.objects.get(
            pk=models.DailyUsage.objects.create(day=now.date(), labels_digest=b"0", **account).pk
        ),
        models.IdempotencyKey.objects.create(owner=owner, key=MARK, reply=job.pk),
        models.PrivateImage.objects.create(repository=MARK, owner=owner),
        job.ssh_keys.create(granted_by=owner, fingerprint=MARK, public_key=MARK),
        models.Secret.objects.create(name=MARK, queue=queue),
        models.AuditEntry.objects.create(actor=owner.username, target_id=queue.pk, target_name=queue.name),
        models.Tally.objects.create(name="test", queue_id=queue.pk, label=MARK, amount=1),
        Identity.objects.create(user=owner, issuer="https://issuer.test", subject=MARK),
        webhook.deliveries.create(message_id=uuid4(), job_id=job.pk, payload={"name": job.name}),
        owner.notification_channels.create(kind="mail", encrypted_target=crypto.encrypt(f"{MARK}@example.org")),
        tokens.issue(owner, MARK)[0],
        owner.signing_keys.create(name=MARK, public_key=MARK),
    ]
    return {type(row): row for row in rows}
