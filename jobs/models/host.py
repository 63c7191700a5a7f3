"""Engines and their machines, as workers have found them."""

from django.db import models

from jobs.models.catalogue import NAME_LENGTH, Plugin


class Engine(models.Model):
    """A Docker engine, cluster or machine behind a plugin. Only workers that reach its identity act on it."""

    plugin = models.ForeignKey(Plugin, models.PROTECT, related_name="engines")
    identity = models.CharField(max_length=NAME_LENGTH)
    name = models.CharField(max_length=NAME_LENGTH)
    version = models.CharField(max_length=NAME_LENGTH, blank=True)
    places_containers = models.BooleanField(default=False)
    scopes = models.JSONField(default=list)  # every scope that was ever used here, so that its orphans are found
    configured_at = models.DateTimeField(null=True)  # the plugin's `updated_at` when a worker last reached it
    seen_at = models.DateTimeField()
    # The `Installation`'s boot and generation when it was last checked against what this engine holds.
    checked_boot = models.CharField(max_length=12, blank=True, default="", db_default="")
    checked_generation = models.BigIntegerField(default=0, db_default=0)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["plugin", "identity"], name="engine_unique")]

    def __str__(self) -> str:
        return self.name


class HostState(models.TextChoices):
    OPEN = "open"
    CORDONED = "cordoned"  # takes no new work
    DRAINING = "draining"  # takes no new work, and is rid of what it has


class Host(models.Model):
    """A machine with capacity. Null is no limit."""

    engine = models.ForeignKey(Engine, models.PROTECT, related_name="hosts")
    name = models.CharField(max_length=NAME_LENGTH)
    # Two plugins may lead to one machine. Capacity and GPUs are counted by this, so that they share it.
    machine = models.CharField(max_length=2 * NAME_LENGTH + 1)
    cpu_millis = models.BigIntegerField(null=True)
    memory_bytes = models.BigIntegerField(null=True)
    gpus = models.JSONField(default=list)  # [{id, name, vram_gb}]
    labels = models.JSONField(default=dict)
    images = models.JSONField(default=list)  # the names of those that it holds
    # Why it gets no work, in its runtime's words. Empty while it is healthy.
    problem = models.TextField(blank=True, default="", db_default="")
    warning = models.TextField(blank=True, default="", db_default="")  # what is amiss, though it gets work
    silent_since = models.DateTimeField(null=True)  # when its engine, which still answers, lost touch with it
    state = models.CharField(max_length=16, choices=HostState, default=HostState.OPEN)
    hourly_cost = models.FloatField(null=True, blank=True, help_text="In US dollars.")
    present = models.BooleanField(default=True, help_text="Whether its engine still reports it.")

    class Meta:
        constraints = [models.UniqueConstraint(fields=["engine", "machine"], name="host_unique")]

    def __str__(self) -> str:
        return self.name
