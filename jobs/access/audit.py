"""Writes the audit trail, in the caller's transaction. Outside a request with a known caller it writes nothing."""

from collections.abc import Iterable, Mapping
from datetime import timedelta

from django.db.models import Model
from django.utils import timezone

from jobs.db.transactions import storable
from jobs.models import AuditEntry
from jobs.util import origin

Changes = Mapping[str, Mapping[str, object] | None]


def is_watching() -> bool:
    return bool((request := origin.current()) and request.actor)


def record(action: str, targets: Iterable[Model], changes: Changes | None = None) -> None:
    """For what `save` and `delete` do not show: `resman.audit` records those by itself. Pass no secret values."""
    if not ((request := origin.current()) and request.actor):
        return
    AuditEntry.objects.bulk_create(
        AuditEntry(
            actor=request.actor,
            token=request.token,
            action=action,
            target_type=_type_of(target),
            target_id=target.pk,
            target_name=storable(str(target)),
            changes=changes or {},
            request_id=request.request_id,
            address=request.address,
        )
        for target in targets
    )


def record_unless_recent(action: str, target: Model, changes: Changes, period: timedelta) -> None:
    """For what one act of a user repeats many times. The same credential from the same address counts as the same."""
    if request := origin.current():
        same = {"actor": request.actor, "token": request.token, "address": request.address, "changes": changes}
        about = AuditEntry.objects.filter(target_type=_type_of(target), target_id=target.pk)
        if not about.filter(action=action, created_at__gt=timezone.now() - period, **same).exists():
            record(action, [target], changes)


def _type_of(target: Model) -> str:
    return str(target._meta.verbose_name).replace(" ", "_")
