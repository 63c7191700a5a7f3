from django.conf import settings
from django.db import models
from django.utils import timezone


class PrivateImage(models.Model):
    """A repository that a user has pulled from with a definition's login, so that engines may hold its images."""

    repository = models.TextField()
    owner = models.ForeignKey(settings.AUTH_USER_MODEL, models.PROTECT, related_name="+", db_index=False)
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["repository", "owner"], name="private_image_unique")]

    def __str__(self) -> str:
        return self.repository
