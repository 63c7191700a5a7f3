"""The cache of what flows download."""

from django.db import models


class Download(models.Model):
    """One copy of a resource, in a volume of one engine."""

    workspace = models.OneToOneField("jobs.Workspace", models.CASCADE, related_name="download")
    key = models.CharField(max_length=64, db_index=True)  # equal for those who may share it
    source = models.TextField()  # in words, without credentials
    edition = models.CharField(max_length=64)  # a digest of the listing that it is to match
    files = models.JSONField(default=dict)  # each path's version; empty until the file is whole
    size = models.BigIntegerField(default=0, db_default=0)  # in bytes, once all its files are whole
    attempt_ids = models.JSONField(default=list)  # those whose containers may have it mounted
    keep = models.BooleanField(default=False)  # however long it is idle
    used_at = models.DateTimeField()

    def __str__(self) -> str:
        return self.source
