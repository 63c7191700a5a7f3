"""Rollout stores, and who has which role in them. Write these through `jobs.rollouts.stores`."""

import re
from typing import Self

from django.conf import settings
from django.db import models
from django.db.models import Q

from jobs.models.grant import ONE_GRANTEE

DEFAULT_STORE = "default"
STORE_NAME_LENGTH = 63
STORE_NAME_PATTERN = rf"[a-z0-9][a-z0-9_.-]{{0,{STORE_NAME_LENGTH - 1}}}"  # it is part of a URL's path


class StoreQuerySet(models.QuerySet["Store"]):
    def current(self) -> Self:
        return self.filter(deleted_at=None)

    def named(self, name: str) -> Self:
        """It takes any text, also what PostgreSQL would refuse."""
        return self.filter(name=name) if re.fullmatch(STORE_NAME_PATTERN, name) else self.none()

    def default(self) -> "Store":
        """It is made when it is first asked for."""
        return self.get_or_create(name=DEFAULT_STORE, deleted_at=None)[0]


class Store(models.Model):
    name = models.CharField(
        max_length=STORE_NAME_LENGTH, help_text="Lowercase letters, digits, dots, hyphens and underscores."
    )
    # The default store has none.
    owner = models.ForeignKey(settings.AUTH_USER_MODEL, models.PROTECT, null=True, blank=True, related_name="stores")
    created_at = models.DateTimeField(auto_now_add=True)
    deleted_at = models.DateTimeField(null=True, editable=False)  # retention then empties and removes it

    objects = StoreQuerySet.as_manager()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["name"], condition=Q(deleted_at=None), name="store_name_unique")]

    def __str__(self) -> str:
        return self.name

    @property
    def is_default(self) -> bool:
        return self.name == DEFAULT_STORE

    @property
    def path(self) -> str:
        """What a client adds to the service's URL."""
        return "" if self.is_default else f"/stores/{self.name}"


class StoreRole(models.TextChoices):
    """Each includes those before it."""

    VIEWER = "viewer"
    WRITER = "writer"


class StoreGrant(models.Model):
    store = models.ForeignKey(Store, models.CASCADE, related_name="grants", db_index=False)
    user = models.ForeignKey(
        settings.AUTH_USER_MODEL, models.CASCADE, null=True, blank=True, related_name="store_grants"
    )
    group = models.ForeignKey("auth.Group", models.CASCADE, null=True, blank=True, related_name="store_grants")
    role = models.CharField(max_length=16, choices=StoreRole)

    class Meta:
        constraints = [
            models.CheckConstraint(
                name="store_grant_has_one_grantee",
                condition=Q(user=None) ^ Q(group=None),
                violation_error_message=ONE_GRANTEE,
            ),
            models.UniqueConstraint(fields=["store", "user"], name="store_grant_user_unique"),
            models.UniqueConstraint(fields=["store", "group"], name="store_grant_group_unique"),
        ]

    def __str__(self) -> str:
        return f"{self.user or f'group {self.group}'} as {self.role} of store {self.store}"
