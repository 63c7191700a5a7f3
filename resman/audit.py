"""Puts every save and deletion of the watched models in the audit trail, whichever route or page made it."""

from collections.abc import Collection
from typing import Any

from django.apps import apps
from django.contrib.auth.models import Group, User
from django.db import models
from django.db.models import Field, Model, signals

from jobs.access import audit

WATCHED = {
    *("Metric", "Benchmark", "QueueMetadata", "RequiredResource"),
    *("Plugin", "Queue", "Application", "RuntimeConfig", "Webhook", "NotificationChannel", "Secret"),
    *("User", "Group", "Token", "Grant", "StoreGrant", "RunnerPool", "Schedule", "SigningKey"),
}
BOOKKEEPING = {"id", "created_at", "updated_at", "date_joined", "last_login", "last_used_at"}
# Text and JSON may hold a secret, so a value is left out unless its column's type or name says that it cannot.
HARMLESS_TYPES = (models.BooleanField, models.IntegerField, models.DateTimeField, models.ForeignKey)
HARMLESS_NAMES = {
    *("name", "username", "version", "module_name", "class_name", "application_type", "working_dir", "prefix"),
    *("default_resources", "maximum_resources", "maximum_allowed_resources", "maximum_resources_per_owner"),
    *("cohort", "borrowing_limit", "lending_limit", "cron", "timezone"),
    *("monthly_budget", "monthly_budget_per_owner", "statuses", "queue_ids", "public_key"),
}
SHOWN_AS = {"encrypted_url": "url", "encrypted_target": "target"}  # as the API names them
EMPTY: tuple[object, ...] = (None, "", [], {})


def watch_models() -> None:
    for model in apps.get_models():
        if model.__name__ in WATCHED:
            signals.pre_save.connect(_remember, model)
            signals.post_save.connect(_record_save, model)
            signals.pre_delete.connect(_record_deletion, model)  # in the deletion's transaction, and names still work
    signals.m2m_changed.connect(_record_membership, User.groups.through)


def _fields(model: type[Model], only: Collection[str] | None = None) -> list[Field]:
    fields = [field for field in model._meta.concrete_fields if field.name not in BOOKKEEPING]
    return [field for field in fields if only is None or field.name in only or field.attname in only]


def _remember(sender: Any, instance: Any, update_fields: Collection[str] | None, **_: Any) -> None:
    if audit.is_watching():
        columns = [field.attname for field in _fields(sender, update_fields)]
        stored = sender._base_manager.filter(pk=instance.pk).values(*columns)
        instance._before_save = (stored.first() if instance.pk and columns else None) or {}


def _record_save(sender: Any, instance: Any, created: bool, update_fields: Collection[str] | None, **_: Any) -> None:
    if audit.is_watching():
        after = {field: getattr(instance, field.attname) for field in _fields(sender, update_fields)}
        if changes := _differences(vars(instance).pop("_before_save"), after):
            audit.record("create" if created else "update", [instance], changes)


def _record_deletion(instance: Model, **_: Any) -> None:
    audit.record("delete", [instance])


def _record_membership(instance: Any, action: str, reverse: bool, pk_set: set[int] | None, **_: Any) -> None:
    if action not in {"post_add", "pre_remove", "pre_clear"} or not audit.is_watching():
        return
    related = instance.user_set if reverse else instance.groups
    for other in related.all() if pk_set is None else related.filter(pk__in=pk_set):
        user, group = (instance, other) if isinstance(other, Group) else (other, instance)
        if action == "post_add":
            audit.record("join", [user], {"group": {"old": None, "new": group.name}})
        else:
            audit.record("leave", [user], {"group": {"old": group.name, "new": None}})


def _differences(before: dict[str, Any], after: dict[Field, Any]) -> audit.Changes:
    changes: dict[str, dict[str, object] | None] = {}
    for field, new in after.items():
        if new != (old := before.get(field.attname)) and (before or new not in EMPTY):
            harmless = isinstance(field, HARMLESS_TYPES) or field.choices or field.name in HARMLESS_NAMES
            changes[SHOWN_AS.get(field.attname, field.attname)] = {"old": old, "new": new} if harmless else None
    return changes
