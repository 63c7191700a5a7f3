from django.db import models

from jobs.models.host import Engine


class Workspace(models.Model):
    """A folder that a job shares with its descendants."""

    # Set under the admission lock, by whatever first needs the folder. The family then runs there.
    engine = models.ForeignKey(Engine, models.PROTECT, null=True, related_name="workspaces")

    def __str__(self) -> str:
        return f"workspace {self.pk}"
