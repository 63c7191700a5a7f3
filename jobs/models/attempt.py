"""Containers and what they hold."""

from django.conf import settings
from django.db import models
from django.db.models import Q
from django.utils import timezone

from jobs.models.catalogue import Queue
from jobs.models.flow import Flow
from jobs.models.host import Engine, Host
from jobs.models.job import Job, Reason, Step


class AttemptState(models.TextChoices):
    ASSIGNED = "assigned"  # admitted; no container is recorded
    STARTING = "starting"  # its container is recorded, and one worker has the right to start it
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"


LIVE_STATES = (AttemptState.ASSIGNED, AttemptState.STARTING, AttemptState.RUNNING)
LIVE = Q(state__in=LIVE_STATES)
CONTAINER_RUNS = Q(state=AttemptState.RUNNING, ending__isnull=True)
STORING = Q(ending__isnull=False)
STORING_MESSAGE = "storing its outputs"
TO_REMOVE = Q(remove_requested=True, removed=False)
HAS_LOG_TO_EXPIRE = Q(finished_at__isnull=False, log_expired=False)


class Attempt(models.Model):
    """One container: one try at one replica of a step."""

    job = models.ForeignKey(Job, models.CASCADE, related_name="attempts")
    step = models.ForeignKey(Step, models.CASCADE, related_name="attempts", db_index=False)
    replica = models.PositiveIntegerField()
    number = models.PositiveIntegerField(default=1)
    engine = models.ForeignKey(Engine, models.PROTECT, related_name="attempts", db_index=False)
    host = models.ForeignKey(Host, models.PROTECT, null=True, related_name="attempts", db_index=False)
    host_confirmed = models.BooleanField(default=False)  # a runtime that chooses the host itself has named it
    gpu_ids = models.JSONField(default=list)
    memory_bytes = models.BigIntegerField(null=True)  # its own limit, since a retry may raise the job's

    state = models.CharField(max_length=16, choices=AttemptState, default=AttemptState.ASSIGNED)
    container_name = models.CharField(max_length=63, unique=True)
    container_id = models.TextField(blank=True)
    image_digest = models.TextField(blank=True)
    endpoints = models.JSONField(default=list)  # [{port, host, host_port}]
    enforcement = models.CharField(max_length=64, blank=True)
    exit_code = models.IntegerField(null=True)
    reason_code = models.CharField(max_length=32, choices=Reason, null=True)  # noqa: DJ001 - null on the wire
    message = models.TextField(blank=True)  # why it waits, or why it failed
    created_at = models.DateTimeField(default=timezone.now)
    launched_at = models.DateTimeField(null=True)  # when its container was recorded
    started_at = models.DateTimeField(null=True)  # by the runtime's clock, as is `finished_at`
    running_since = models.DateTimeField(null=True)  # by a worker's clock; its timeout counts from here
    finished_at = models.DateTimeField(null=True)
    # Set while it stores outputs: its verdict as {reason, message, finished_at}, or {} if it has ended before.
    ending = models.JSONField(null=True)

    # Only `jobs.execution.claims` writes these.
    claimed_by = models.TextField(blank=True, db_default="", default="")  # the worker that starts it, or last did
    claimed_until = models.DateTimeField(null=True)  # by the database's clock; null until it is first claimed
    handover = models.JSONField(null=True)  # set if that worker's start was confirmed, and another watches it

    attended_at = models.DateTimeField(null=True)  # when an interactive job's client was last heard; null before any

    awaits_retry = models.BooleanField(default=False)  # it has ended, and its replica waits to be admitted again
    retry_at = models.DateTimeField(null=True)
    failures = models.PositiveIntegerField(default=0)  # of this replica so far, which count towards `max_attempts`
    interruptions = models.PositiveIntegerField(default=0)  # of this replica so far, through no fault of the job's

    # Requests stand beside the state, so that they cannot race with an exit.
    stop_requested_at = models.DateTimeField(null=True)
    stop_reason = models.CharField(max_length=32, choices=Reason, blank=True)
    stop_sent = models.BooleanField(
        default=False, db_default=False
    )  # it, or a member that it works with, was signalled
    remove_requested = models.BooleanField(default=False)
    removed = models.BooleanField(default=False)  # no container of it is left

    log_cursor = models.TextField(blank=True)
    log_bytes = models.BigIntegerField(default=0)  # all that it printed, kept or not
    log_version = models.BigIntegerField(default=0, db_default=0)  # rises with each change, to unfinished lines too
    log_missing = models.JSONField(default=list, db_default=[])  # each `LogLoss` that it has met
    log_expired = models.BooleanField(default=False)  # retention has removed it

    # Peaks and totals, up to its last sample. Only `jobs.usage.samples` writes these.
    sampled_at = models.DateTimeField(null=True)
    sampling_problem = models.TextField(blank=True)
    cpu_seconds = models.FloatField(null=True)
    memory_byte_seconds = models.FloatField(null=True)
    peak_cpu_millis = models.BigIntegerField(null=True)
    peak_memory_bytes = models.BigIntegerField(null=True)
    peak_disk_used_bytes = models.BigIntegerField(null=True)
    disk_read_bytes = models.BigIntegerField(null=True)
    disk_written_bytes = models.BigIntegerField(null=True)
    network_received_bytes = models.BigIntegerField(null=True)
    network_sent_bytes = models.BigIntegerField(null=True)

    class Meta:
        indexes = [
            models.Index(fields=["engine"], condition=LIVE, name="attempt_live"),
            models.Index(fields=["engine"], condition=TO_REMOVE, name="attempt_to_remove"),
            models.Index(fields=["engine"], condition=STORING, name="attempt_storing"),
            models.Index(fields=["job"], condition=Q(awaits_retry=True), name="attempt_awaiting_retry"),
            models.Index(fields=["job"], condition=Q(removed=False), name="attempt_not_removed"),
            models.Index(fields=["finished_at"], condition=HAS_LOG_TO_EXPIRE, name="attempt_log_to_expire"),
        ]
        constraints = [
            models.UniqueConstraint(fields=["step", "replica", "number"], name="attempt_unique"),
            models.UniqueConstraint(fields=["step", "replica"], condition=LIVE, name="attempt_one_live_per_replica"),
            models.CheckConstraint(
                name="attempt_final_when_finished",
                condition=(LIVE & Q(finished_at=None)) | (~LIVE & Q(finished_at__isnull=False)),
            ),
        ]

    def __str__(self) -> str:
        return self.container_name

    @property
    def is_live(self) -> bool:
        return self.state in LIVE_STATES

    @property
    def is_storing(self) -> bool:
        """Its container has ended, and its job goes on until its outputs are stored."""
        return self.ending is not None

    @property
    def is_to_remove(self) -> bool:
        return self.remove_requested and not self.removed

    @property
    def measured_seconds(self) -> float:
        return (self.sampled_at - self.started_at).total_seconds() if self.sampled_at and self.started_at else 0.0


class Allocation(models.Model):
    """Capacity in use. The row exists exactly as long as it is held, so use is always a sum, never a counter."""

    attempt = models.OneToOneField(Attempt, models.CASCADE, null=True, related_name="allocation")
    flow = models.ForeignKey(Flow, models.CASCADE, null=True, related_name="+", db_index=False)  # for all its ops
    # Null once the attempt is written off: the queue has its share back, and the host's waits for the engine's word.
    queue = models.ForeignKey(Queue, models.PROTECT, null=True, related_name="allocations", db_index=False)
    host = models.ForeignKey(Host, models.PROTECT, null=True, related_name="allocations", db_index=False)
    owner = models.ForeignKey(settings.AUTH_USER_MODEL, models.PROTECT, related_name="+", db_index=False)
    created_at = models.DateTimeField(default=timezone.now)
    cpu_millis = models.BigIntegerField()
    memory_bytes = models.BigIntegerField()
    gpus = models.PositiveIntegerField()
    spare = models.BooleanField(default=False)  # its job's, so that a pass need not read jobs to learn that none is

    def __str__(self) -> str:
        return f"allocation {self.pk}"


class GpuLease(models.Model):
    allocation = models.ForeignKey(Allocation, models.CASCADE, related_name="gpu_leases")
    machine = models.TextField()
    gpu_id = models.TextField()

    class Meta:
        verbose_name = "GPU lease"
        constraints = [models.UniqueConstraint(fields=["machine", "gpu_id"], name="gpu_held_once")]

    def __str__(self) -> str:
        return f"GPU {self.gpu_id}"
