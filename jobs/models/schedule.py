"""What is submitted by the clock. Write these through `jobs.schedules`, which holds their rules."""

from django.conf import settings
from django.contrib.postgres.fields import ArrayField
from django.db import models
from django.db.models import Q
from django.utils.timezone import now

from jobs.models.catalogue import NAME_LENGTH
from jobs.models.fileset import FileSet
from jobs.models.ordered_json import OrderedJSONField
from jobs.models.token_field import making_token


class Schedule(models.Model):
    name = models.CharField(max_length=NAME_LENGTH)
    owner = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE, related_name="schedules", db_index=False)
    token = making_token()
    cron = models.TextField()
    timezone = models.TextField(verbose_name="time zone")
    allow_overlap = models.BooleanField(default=False)
    catch_up = models.BooleanField(default=True)
    # One of the two, which is resolved anew for each run. The order of a sweep's params numbers its replicas.
    job = OrderedJSONField(null=True)
    pipeline = OrderedJSONField(null=True)
    queue_ids = ArrayField(models.BigIntegerField(), default=list)  # all that it submits to
    prerequisite_ids = ArrayField(models.BigIntegerField(), default=list)  # jobs that retention must not delete
    next_run_at = models.DateTimeField(null=True, db_index=True)  # null while it is paused
    created_at = models.DateTimeField(default=now)

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["owner", "name"], name="schedule_unique"),
            models.CheckConstraint(
                name="schedule_has_one_body", condition=Q(job__isnull=True) ^ Q(pipeline__isnull=True)
            ),
        ]

    def __str__(self) -> str:
        return self.name

    @property
    def paused(self) -> bool:
        return self.next_run_at is None


class ScheduleInput(models.Model):
    """Keeps an input from expiring."""

    schedule = models.ForeignKey(Schedule, models.CASCADE, related_name="inputs")
    fileset = models.ForeignKey(FileSet, models.PROTECT, related_name="+")

    def __str__(self) -> str:
        return f"input of schedule {self.schedule_id}"


class RunOutcome(models.TextChoices):
    SUBMITTED = "submitted"
    SKIPPED = "skipped"
    REFUSED = "refused"


class ScheduleRun(models.Model):
    """What became of one of a schedule's times, or of a request to run it now."""

    schedule = models.ForeignKey(Schedule, models.CASCADE, related_name="runs")
    due_at = models.DateTimeField(null=True)  # null if someone asked for it
    outcome = models.CharField(max_length=16, choices=RunOutcome)
    message = models.TextField(blank=True)
    # Not relations, so that retention need not know of them.
    job_id = models.BigIntegerField(null=True)
    pipeline_id = models.BigIntegerField(null=True)
    created_at = models.DateTimeField(default=now)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["schedule", "due_at"], name="schedule_time_fires_once")]

    def __str__(self) -> str:
        return f"run {self.pk}"
