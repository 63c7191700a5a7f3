"""Keys with which the SSH gateway lets someone into a job."""

from django.conf import settings
from django.db import models
from django.utils import timezone

from jobs.models.job import Job
from jobs.models.token_field import making_token


class SshKey(models.Model):
    """Its holder acts as the user who granted it, and only while that user may get inside the job."""

    job = models.ForeignKey(Job, models.CASCADE, related_name="ssh_keys", db_index=False)
    granted_by = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE, related_name="+")
    token = making_token()
    fingerprint = models.CharField(max_length=64)
    public_key = models.TextField()
    created_at = models.DateTimeField(default=timezone.now)
    expires_at = models.DateTimeField(null=True)

    class Meta:
        verbose_name = "SSH key"
        constraints = [models.UniqueConstraint(fields=["job", "fingerprint"], name="ssh_key_unique")]

    def __str__(self) -> str:
        return self.fingerprint
