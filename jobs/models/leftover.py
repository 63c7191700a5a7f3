"""What engines hold that this database does not know."""

from django.db import models

from jobs.models.host import Engine


class Leftover(models.Model):
    """A container or a workspace that another copy of the database made. The row goes when it does."""

    class Kind(models.TextChoices):
        CONTAINER = "container"
        WORKSPACE = "workspace"

    engine = models.ForeignKey(Engine, models.CASCADE, related_name="leftovers")
    scope = models.TextField(blank=True)
    kind = models.CharField(max_length=16, choices=Kind)
    name = models.TextField()
    remove_requested = models.BooleanField(default=False)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["name", "engine", "scope"], name="leftover_unique")]

    def __str__(self) -> str:
        return self.name
