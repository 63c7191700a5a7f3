"""What containers use: the series of one attempt, and the accounts that outlive every job."""

from django.conf import settings
from django.db import models

from jobs.models.attempt import Attempt
from jobs.models.catalogue import Application, Queue


class Sample(models.Model):
    attempt = models.ForeignKey(Attempt, models.CASCADE, related_name="samples", db_index=False)
    measured_at = models.DateTimeField(db_index=True)
    cpu_millis = models.BigIntegerField()  # the mean since the sample before
    memory_bytes = models.BigIntegerField()
    disk_used_bytes = models.BigIntegerField(null=True)
    # Since the container started.
    disk_read_bytes = models.BigIntegerField(null=True)
    disk_written_bytes = models.BigIntegerField(null=True)
    network_received_bytes = models.BigIntegerField(null=True)
    network_sent_bytes = models.BigIntegerField(null=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["attempt", "measured_at"], name="sample_unique")]

    def __str__(self) -> str:
        return f"sample {self.pk}"


class Figures(models.Model):
    attempts = models.BigIntegerField(default=0)  # each counts on the day of its end
    measured_attempts = models.BigIntegerField(default=0)
    replica_hours = models.FloatField(default=0)
    measured_hours = models.FloatField(default=0)
    gpu_hours_asked = models.FloatField(default=0)
    cpu_hours_asked = models.FloatField(default=0)
    cpu_hours_used = models.FloatField(default=0)
    memory_gb_hours_asked = models.FloatField(default=0)
    memory_gb_hours_used = models.FloatField(default=0)
    # Only of the time that was measured, of attempts that had a limit: like against like.
    comparable_cpu_asked = models.FloatField(default=0)
    comparable_cpu_used = models.FloatField(default=0)
    comparable_memory_asked = models.FloatField(default=0)
    comparable_memory_used = models.FloatField(default=0)

    class Meta:
        abstract = True


class DailyUsage(Figures):
    """What ended attempts held and used on one day, in UTC. It points at no job, so it survives retention."""

    day = models.DateField()
    owner = models.ForeignKey(settings.AUTH_USER_MODEL, models.PROTECT, related_name="+", db_index=False)
    queue = models.ForeignKey(Queue, models.PROTECT, related_name="+", db_index=False)
    # Null for what reservations held idle.
    application = models.ForeignKey(Application, models.PROTECT, null=True, related_name="+", db_index=False)
    private = models.BooleanField(default=True, db_default=True)  # as its jobs or reservations
    labels = models.JSONField(default=dict)
    labels_digest = models.BinaryField()  # the labels themselves may be too long for an index

    class Meta:
        verbose_name_plural = "daily usage"
        constraints = [
            models.UniqueConstraint(
                fields=["day", "owner", "queue", "application", "private", "labels_digest"], name="daily_usage_unique"
            ),
            models.UniqueConstraint(
                fields=["day", "owner", "queue", "private"],
                condition=models.Q(application=None),
                name="daily_idling_unique",
            ),
        ]

    def __str__(self) -> str:
        return f"usage on {self.day}"


class UsageEntry(Figures):
    """A database view: the rows of `DailyUsage`, and rows for what live attempts have held and used until now.

    One statement reads both, so an attempt that ends meanwhile is counted exactly once.
    """

    id = models.BigIntegerField(primary_key=True)  # negative for live attempts
    day = models.DateField()
    owner = models.ForeignKey(settings.AUTH_USER_MODEL, models.DO_NOTHING, related_name="+")
    queue = models.ForeignKey(Queue, models.DO_NOTHING, related_name="+")
    application = models.ForeignKey(Application, models.DO_NOTHING, null=True, related_name="+")
    private = models.BooleanField()
    labels = models.JSONField()
    live_attempts = models.BigIntegerField()  # they count today, and among `attempts` too

    class Meta:
        managed = False
        verbose_name = verbose_name_plural = "daily usage"

    def __str__(self) -> str:
        return f"usage on {self.day}"
