"""The jobs that work off a store's rollouts. Write these through `jobs.rollouts.pools`, which holds their rules."""

from django.conf import settings
from django.db import models

from jobs.models.catalogue import Application, Queue
from jobs.models.job import Job
from jobs.models.store import Store
from jobs.models.token_field import making_token


class RunnerPool(models.Model):
    store = models.OneToOneField(Store, models.CASCADE, related_name="pool")
    queue = models.ForeignKey(Queue, models.PROTECT, related_name="+")
    application = models.ForeignKey(Application, models.PROTECT, related_name="+")
    owner = models.ForeignKey(settings.AUTH_USER_MODEL, models.PROTECT, related_name="+", editable=False)
    token = making_token()
    arguments = models.JSONField(default=list, blank=True)
    env = models.JSONField(default=dict, blank=True)
    minimum_runners = models.IntegerField(default=0)
    maximum_runners = models.IntegerField()
    rollouts_per_runner = models.IntegerField(default=1, help_text="One runner is wanted for this many that are open.")
    idle_seconds = models.IntegerField(default=60, help_text="For how long it keeps more runners than it wants.")

    stopped = models.BooleanField(default=False, editable=False)  # until it is saved again; `error` says why

    # What the scaler remembers.
    surplus_since = models.DateTimeField(null=True, editable=False)
    failures = models.IntegerField(default=0, editable=False)  # in a row
    failed_at = models.DateTimeField(null=True, editable=False)
    error = models.TextField(blank=True, editable=False)

    def __str__(self) -> str:
        return f"pool of {self.store}"


class Runner(models.Model):
    """A pool's job, until its end has been settled. It outlives its pool, so that it can finish its rollouts.

    Whoever claims a rollout for it locks this row first, and claims none if the row is gone or `retiring`.
    """

    job = models.OneToOneField(Job, models.CASCADE, primary_key=True, related_name="runner")
    store = models.ForeignKey(Store, models.CASCADE, related_name="runners")
    retiring = models.BooleanField(default=False, help_text="It gets no more rollouts, and is stopped once idle.")

    def __str__(self) -> str:
        return f"runner {self.job_id}"
