"""Jobs that were submitted together. All that they do is in their own rows."""

from django.conf import settings
from django.db import models
from django.utils import timezone

from jobs.models.catalogue import NAME_LENGTH


class Pipeline(models.Model):
    """Each step is a job with the step's name. Of several with one name, the last is the current one."""

    id = models.BigIntegerField(primary_key=True)  # from the sequence of jobs' ids, so that a command can take either
    name = models.CharField(max_length=NAME_LENGTH)
    owner = models.ForeignKey(settings.AUTH_USER_MODEL, models.PROTECT, related_name="+")
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        indexes = [models.Index(fields=["name", "id"], name="pipeline_by_name")]

    def __str__(self) -> str:
        return f"#{self.pk} {self.name}"
