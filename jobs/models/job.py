"""What was asked, and how far it has come. After submission only `jobs.state` writes these."""

from collections.abc import Sequence
from functools import cached_property
from typing import Self, TypedDict

from django.conf import settings
from django.contrib.postgres.indexes import GinIndex
from django.db import models
from django.db.models import Q
from django.utils import timezone
from pydantic import TypeAdapter

from jobs.job_addresses import new_address
from jobs.models.catalogue import NAME_LENGTH, Application, Queue
from jobs.models.job_shape import shape_index
from jobs.models.token_field import making_token
from plugins.values import Interaction, Workload

WORKLOAD = TypeAdapter(Workload)


class JobStatus(models.TextChoices):
    PENDING = "pending"
    SCHEDULED = "scheduled"
    RUNNING = "running"
    FAILED = "failed"
    SUCCEEDED = "succeeded"


class Reason(models.TextChoices):
    """Why a job or an attempt failed."""

    EXIT_CODE = "exit_code"
    OUT_OF_MEMORY = "out_of_memory"
    IMAGE_PULL = "image_pull"
    START_FAILED = "start_failed"
    START_UNCONFIRMED = "start_unconfirmed"
    SIBLING_FAILED = "sibling_failed"
    TIMEOUT = "timeout"
    PREEMPTED = "preempted"
    DEPENDENCY = "dependency"
    RESERVATION_ENDED = "reservation_ended"
    BUDGET = "budget"
    FORBIDDEN = "forbidden"
    CANCELLED = "cancelled"
    LOST = "lost"
    INCOMPLETE_RESULTS = "incomplete_results"
    OUTPUTS_NOT_STORED = "outputs_not_stored"
    # An op of a flow is stopped for these two without failing its job.
    RESTARTED = "restarted"
    NOT_NEEDED = "not_needed"


class OnFailure(models.TextChoices):
    """What becomes of the other replicas when one fails."""

    CONTINUE = "continue"
    STOP = "stop"
    RESTART = "restart"


class Condition(models.TextChoices):
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    ENDED = "ended"


FINAL_STATUSES = (JobStatus.FAILED, JobStatus.SUCCEEDED)
LIVE_STATUSES = (JobStatus.PENDING, JobStatus.SCHEDULED, JobStatus.RUNNING)
LIVE = Q(finished_at=None)
LIVE_INTERACTIVE = LIVE & Q(interactive__isnull=False)
WAITING = Q(waiting_replicas__gt=0)
READY = Q(ready_replicas__gt=0)
WITH_WORKING_COPIES = Q(workdir=True, parallelism__isnull=False)
CLEANING = Q(clean_requested=True, cleaned=False)
TO_CLEAN = Q(finished_at__isnull=False, clean_requested=False)
NOTIFYING = LIVE & ~Q(notify=[])


class ParamAxis(TypedDict):
    """Params that change together, through `count` of the job's `ParamRow`s."""

    names: list[str]
    count: int


class JobQuerySet(models.QuerySet["Job"]):
    def live(self) -> Self:
        return self.filter(LIVE)


class Job(models.Model):
    # As submitted.
    name = models.CharField(max_length=NAME_LENGTH)
    owner = models.ForeignKey(settings.AUTH_USER_MODEL, models.PROTECT, related_name="jobs")
    token = making_token()
    queue = models.ForeignKey(Queue, models.PROTECT, related_name="jobs")
    application = models.ForeignKey(Application, models.PROTECT, related_name="jobs")
    parent_job = models.ForeignKey(
        "self", models.PROTECT, null=True, blank=True, related_name="children", db_index=False
    )
    arguments = models.JSONField(default=list, blank=True)
    replica_count = models.PositiveIntegerField(default=1)
    auto_clean = models.BooleanField(default=False)
    resources_requested = models.JSONField(null=True, blank=True)
    env = models.JSONField(default=dict, blank=True)
    secret_env = models.JSONField(default=dict, blank=True)
    labels = models.JSONField(default=dict, blank=True)
    attributes = models.JSONField(default=dict, blank=True)
    priority = models.IntegerField(default=0)
    parallelism = models.PositiveIntegerField(null=True)  # null is a gang
    on_failure = models.CharField(max_length=16, choices=OnFailure, default=OnFailure.CONTINUE)
    retry = models.JSONField(null=True)  # {max_attempts, on_exit_codes, backoff_seconds, memory_factor}
    timeout_seconds = models.PositiveIntegerField(null=True)  # of each attempt
    stop_grace_seconds = models.PositiveIntegerField(default=10)
    preemptible = models.BooleanField(default=False)
    spare = models.BooleanField(default=False)
    interactive = models.CharField(  # noqa: DJ001 - null on the wire
        max_length=16, choices=[(each.value, each.value) for each in Interaction], null=True, blank=True
    )
    requirements = models.JSONField(default=dict, blank=True)  # {metric key: value}
    reservation = models.ForeignKey(
        "jobs.Reservation", models.PROTECT, null=True, blank=True, related_name="jobs", db_index=False
    )
    inputs = models.JSONField(default=list, db_default=[], blank=True)  # [{id, path}], which its workspace holds
    outputs = models.JSONField(default=list, db_default=[], blank=True)  # paths in its workspace
    workdir = models.BooleanField(default=False, db_default=False)  # its command starts among its inputs
    private_workspace = models.BooleanField(default=False, db_default=False)
    git_commit = models.CharField(max_length=64, null=True)  # noqa: DJ001
    git_clean = models.BooleanField(null=True)
    notify = models.JSONField(default=list, db_default=[], blank=True)  # see `jobs.notifications.occasions`
    param_axes = models.JSONField(default=list, db_default=[], blank=True)  # each `ParamAxis` of a sweep
    placeholders = models.BooleanField(default=True, db_default=True)
    depends_on = models.JSONField(default=list)  # [{job_id, condition}]
    after = models.JSONField(default=list, db_default=[], blank=True)  # ids in `depends_on`, whose outputs it gets
    pipeline = models.ForeignKey("jobs.Pipeline", models.PROTECT, null=True, related_name="jobs", db_index=False)
    only_replicas = models.JSONField(null=True)  # the indexes to run, for a rerun of those that failed
    rerun_of = models.BigIntegerField(null=True)
    created_at = models.DateTimeField(default=timezone.now)
    address = models.TextField(default=new_address)
    is_flow = models.BooleanField(default=False)

    # Resolved at submission: where it runs, and each replica's limit and charge.
    plugin = models.ForeignKey("jobs.Plugin", models.PROTECT, related_name="jobs", db_index=False)
    cpu_millis = models.BigIntegerField(null=True)
    memory_bytes = models.BigIntegerField(null=True)
    gpus = models.PositiveIntegerField(default=0)
    memory_ceiling_bytes = models.BigIntegerField(null=True)  # as far as `retry.memory_factor` may raise the memory
    workspace = models.ForeignKey("jobs.Workspace", models.PROTECT, null=True, related_name="jobs", db_index=False)
    resolved_requirements = models.JSONField(default=list)  # the fields of each `jobs.hosts.matching.Requirement`
    only_host = models.ForeignKey("jobs.Host", models.PROTECT, null=True, related_name="+", db_index=False)
    is_controller = models.BooleanField(default=False)  # its containers may submit children
    private = models.BooleanField(default=True, db_default=True)  # no grant shows it: see `jobs.access.makes_private`
    # It was running at the upgrade that made budgets stop jobs, so none stops it.
    budget_exempt = models.BooleanField(default=False, db_default=False)

    # Progress. Every replica is waiting, live or done with.
    status = models.CharField(max_length=16, choices=JobStatus, default=JobStatus.PENDING)
    status_updated_at = models.DateTimeField(default=timezone.now)
    waiting_replicas = models.PositiveIntegerField()
    ready_replicas = models.PositiveIntegerField(default=0)  # those of the waiting that only lack capacity
    delayed_replicas = models.PositiveIntegerField(default=0)  # those of the waiting that are in their backoff
    wake_at = models.DateTimeField(null=True)  # when the first backoff ends, or a flow's time
    unmet_dependencies = models.PositiveIntegerField(default=0)
    held = models.BooleanField(default=False)
    awaits_definition = models.BooleanField(default=False)
    regrouping = models.BooleanField(default=False)  # its gang is being stopped, to be admitted again together
    blocked_since = models.DateTimeField(null=True)  # since when it has led its subqueue, and found no capacity
    live_replicas = models.PositiveIntegerField(default=0)
    failed_replicas = models.PositiveIntegerField(default=0)
    next_replica = models.PositiveIntegerField(default=0)  # the first that has never been admitted
    internal_id = models.CharField(max_length=63, null=True)  # noqa: DJ001 - null on the wire
    started_at = models.DateTimeField(null=True)
    finished_at = models.DateTimeField(null=True)
    reason_code = models.CharField(max_length=32, choices=Reason, null=True)  # noqa: DJ001
    failed_reason = models.TextField(null=True)  # noqa: DJ001
    event_count = models.PositiveIntegerField(default=0)
    warned = models.JSONField(default=list, db_default=[])  # a key for each warning of its timeout that was sent

    # The job's first failure, or the request to stop it. It becomes the reason when the last replica has ended.
    verdict_code = models.CharField(max_length=32, choices=Reason, blank=True)
    verdict = models.TextField(blank=True)
    stop_requested = models.BooleanField(default=False)
    expired = models.BooleanField(default=False)  # it was stopped because its time was up, or declared to be
    clean_requested = models.BooleanField(default=False)
    cleaned = models.BooleanField(default=False)
    # Retention has removed its containers, and left it uncleaned for the sake of its own or a descendant's files.
    keeps_files = models.BooleanField(default=False, db_default=False)
    # Its workspace may have the only copy of an output, so `auto_clean` leaves it.
    has_unstored_outputs = models.BooleanField(default=False, db_default=False)

    unsaved_params: Sequence[list[str]] = ()  # the texts of its `ParamRow`s, until it is stored

    objects = JobQuerySet.as_manager()

    class Meta:
        indexes = [
            models.Index(fields=["queue", "id"], condition=READY, name="job_ready"),
            models.Index(
                fields=["queue", "owner", "spare", "priority", "id"], condition=READY, name="job_ready_in_line"
            ),
            shape_index(condition=READY, name="job_ready_by_shape"),
            models.Index(fields=["wake_at"], condition=Q(wake_at__isnull=False), name="job_in_backoff"),
            # Not one index on status and id: for a page in order of id, the planner would pass it over for the primary
            # key, as it takes each status to be spread evenly. But the live jobs are all at one end.
            models.Index(fields=["id"], condition=Q(status__in=LIVE_STATUSES), name="job_page_live"),
            models.Index(fields=["id"], condition=Q(status__in=LIVE_STATUSES[1:]), name="job_page_admitted"),
            models.Index(fields=["id"], condition=Q(status__in=FINAL_STATUSES), name="job_page_ended"),
            models.Index(fields=["id"], condition=Q(status=JobStatus.FAILED), name="job_page_failed"),
            models.Index(fields=["owner", "id"], condition=Q(status=JobStatus.PENDING), name="job_pending_by_owner"),
            models.Index(fields=["parent_job"], condition=Q(parent_job__isnull=False), name="job_by_parent"),
            models.Index(fields=["workspace"], condition=Q(workspace__isnull=False), name="job_by_workspace"),
            models.Index(fields=["pipeline"], condition=Q(pipeline__isnull=False), name="job_by_pipeline"),
            models.Index(fields=["reservation"], condition=Q(reservation__isnull=False), name="job_by_reservation"),
            models.Index(fields=["queue"], condition=LIVE, name="job_live"),
            models.Index(fields=["id"], condition=NOTIFYING, name="job_notifying"),
            models.Index(fields=["id"], condition=LIVE_INTERACTIVE, name="job_interactive"),
            models.Index(fields=["id"], condition=CLEANING, name="job_cleaning"),
            models.Index(fields=["queue", "finished_at"], condition=TO_CLEAN, name="job_to_clean"),
            models.Index(
                fields=["queue", "finished_at"], condition=TO_CLEAN & Q(keeps_files=False), name="job_to_expire"
            ),
            models.Index(fields=["id"], condition=TO_CLEAN & Q(auto_clean=True), name="job_to_auto_clean"),
            models.Index(fields=["finished_at"], condition=Q(cleaned=True), name="job_to_delete"),
            GinIndex(fields=["labels"], opclasses=["jsonb_path_ops"], name="job_by_labels"),
        ]
        constraints = [
            models.UniqueConstraint(fields=["address"], name="job_address_unique"),
            models.CheckConstraint(
                name="job_final_when_finished",
                condition=(LIVE & ~Q(status__in=FINAL_STATUSES))
                | (~LIVE & Q(status__in=FINAL_STATUSES, waiting_replicas=0, live_replicas=0)),
            ),
        ]

    def __str__(self) -> str:
        return f"#{self.pk} {self.name}"

    @property
    def has_working_copies(self) -> bool:
        """Whether each replica has a copy of the inputs to itself."""
        return self.workdir and self.parallelism is not None

    @property
    def is_live(self) -> bool:
        return self.finished_at is None

    @property
    def param_names(self) -> list[str]:
        return [name for axis in self.param_axes for name in axis["names"]]


class Dependency(models.Model):
    """A condition on a live job. The row goes when that job ends."""

    job = models.ForeignKey(Job, models.CASCADE, related_name="dependencies")
    prerequisite = models.ForeignKey(Job, models.CASCADE, related_name="dependents")
    condition = models.CharField(max_length=16, choices=Condition)

    class Meta:
        verbose_name_plural = "dependencies"

    def __str__(self) -> str:
        return f"job {self.prerequisite_id} has {self.condition}"


class Step(models.Model):
    """One workload of a job, frozen at submission."""

    job = models.ForeignKey(Job, models.CASCADE, related_name="steps", db_index=False)
    index = models.PositiveSmallIntegerField(default=0)
    name = models.CharField(max_length=NAME_LENGTH)
    specification = models.JSONField()
    secret_references = models.JSONField(default=list)  # names, never values
    pinned_image = models.TextField(blank=True, db_default="", default="")  # with the digest that all its attempts run

    class Meta:
        constraints = [models.UniqueConstraint(fields=["job", "index"], name="step_unique")]

    def __str__(self) -> str:
        return self.name

    @cached_property
    def workload(self) -> Workload:
        return WORKLOAD.validate_python(self.specification)

    @staticmethod
    def freeze(workload: Workload) -> dict[str, object]:
        return WORKLOAD.dump_python(workload, mode="json")


class Event(models.Model):
    """A change of state. Numbers count from 1 within a job, in the order of commits."""

    job = models.ForeignKey(Job, models.CASCADE, related_name="events", db_index=False)
    number = models.PositiveIntegerField()
    kind = models.CharField(max_length=32)
    message = models.TextField(blank=True)
    replica = models.PositiveIntegerField(null=True)
    attempt = models.PositiveIntegerField(null=True)
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["job", "number"], name="event_unique")]

    def __str__(self) -> str:
        return f"{self.number} {self.kind}"
