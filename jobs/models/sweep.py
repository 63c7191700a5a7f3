"""A sweep's values, and replicas' results. Neither is in the row of a job or an attempt, which are read often."""

from django.db import models

from jobs.models.attempt import Attempt
from jobs.models.job import Job


class ParamRow(models.Model):
    """One choice on one of `Job.param_axes`. A grid is never stored expanded."""

    job = models.ForeignKey(Job, models.CASCADE, related_name="+", db_index=False)
    number = models.PositiveIntegerField()  # from 0, through each axis in turn
    texts = models.JSONField()  # one for each of its axis's names

    class Meta:
        constraints = [models.UniqueConstraint(fields=["job", "number"], name="param_row_unique")]

    def __str__(self) -> str:
        return f"row {self.number} of job {self.job_id}"


class Result(models.Model):
    """What an attempt left in its result file."""

    attempt = models.OneToOneField(Attempt, models.CASCADE, primary_key=True, related_name="+")
    content = models.TextField(blank=True)  # a JSON object, as text since jsonb would reorder its keys
    problem = models.TextField(blank=True)  # why there is no content

    def __str__(self) -> str:
        return f"result of attempt {self.pk}"
