"""What jobs have named as their outputs."""

from django.conf import settings
from django.db import models
from django.db.models import Q
from django.db.models.functions import Now

from jobs.models.attempt import Attempt
from jobs.models.job import Job


class OutputState(models.TextChoices):
    STORING = "storing"
    STORED = "stored"
    MISSING = "missing"  # from the workspace of an attempt that could not be expected to have written it
    FAILED = "failed"  # a part of it may be stored
    DELETED = "deleted"


class Output(models.Model):
    """One named path, as one attempt left it. Of a job's rows with the same path, the last is the current one."""

    job = models.ForeignKey(Job, models.CASCADE, related_name="+", db_index=False)
    attempt = models.ForeignKey(Attempt, models.CASCADE, related_name="outputs")
    owner = models.ForeignKey(settings.AUTH_USER_MODEL, models.PROTECT, related_name="+", db_index=False)
    path = models.TextField(db_collation="C")
    source = models.TextField(blank=True, db_default="")  # its path in the workspace, if that is another
    is_shared = models.BooleanField(default=False)  # by several replicas
    state = models.CharField(max_length=16, choices=OutputState, default=OutputState.STORING)
    problem = models.TextField(blank=True)  # the attempt's message quotes it, so it names no file below the path
    fileset = models.ForeignKey("jobs.FileSet", models.PROTECT, null=True, related_name="+")
    files = models.BigIntegerField(default=0)
    size = models.BigIntegerField(default=0)  # of its files, which counts against its owner's limit
    created_at = models.DateTimeField(db_default=Now())

    class Meta:
        indexes = [
            models.Index(fields=["job", "path", "-id"], name="output_by_path"),
            models.Index(fields=["owner"], include=["size"], condition=Q(size__gt=0), name="output_sizes"),
        ]

    def __str__(self) -> str:
        return self.path
