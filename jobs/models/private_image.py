from django.conf import settings
from django.db import models
from django.db.models import Q
from django.utils import timezone


class PrivateImage(models.Model):
    """A repository that was pulled from with a login, so that engines may hold its images."""

    repository = models.TextField()
    # Whose job pulled. Null is a queue that requires the image.
    owner = models.ForeignKey(settings.AUTH_USER_MODEL, models.PROTECT, null=True, related_name="+", db_index=False)
    pulled = models.BooleanField(default=False, help_text="Whether a pull is known to have succeeded.")
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["repository", "owner"], name="private_image_unique"),
            models.UniqueConstraint(fields=["repository"], condition=Q(owner=None), name="required_image_unique"),
        ]

    def __str__(self) -> str:
        return self.repository
