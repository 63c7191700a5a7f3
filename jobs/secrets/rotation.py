"""Encrypts all that is stored encrypted again, with the first key, so that the others can be dropped."""

from collections.abc import Callable
from dataclasses import dataclass, field

from django.db import transaction
from django.db.models import Model

from jobs.catalogue import credentials
from jobs.models import (
    Benchmark,
    Errand,
    Exposure,
    Flow,
    NotificationChannel,
    Plugin,
    RequiredResource,
    Resources,
    Secret,
    Webhook,
)
from jobs.models.log import LogMask
from jobs.util import crypto

ENCRYPTED_COLUMNS: list[tuple[type[Model], str, Callable[[str], str]]] = [
    (Secret, "encrypted_value", crypto.rotate),
    (Plugin, "encrypted_credentials", credentials.rotate),
    (Webhook, "encrypted_url", crypto.rotate),
    (Webhook, "encrypted_secret", crypto.rotate),
    (NotificationChannel, "encrypted_target", crypto.rotate),
    (Flow, "encrypted_definition", crypto.rotate),
    (Benchmark, "encrypted_definition", crypto.rotate),
    (RequiredResource, "encrypted_definition", crypto.rotate),
    (Errand, "encrypted_url", crypto.rotate),
    (Exposure, "encrypted_checks", crypto.rotate),
    (Resources, "encrypted_value", crypto.rotate),
    (LogMask, "encrypted_values", crypto.rotate),
    (LogMask, "encrypted_progress", crypto.rotate),
]


@dataclass(slots=True)
class Rotation:
    kind: str
    done: int = 0
    undecryptable: list[int] = field(default_factory=list)  # ids


def rotate_keys() -> list[Rotation]:
    """Safe while resman runs, and repeatable. `updated_at` stays, so no plugin is restarted."""
    return [_rotate(*each) for each in ENCRYPTED_COLUMNS]


def _rotate(model: type[Model], column: str, rotate: Callable[[str], str]) -> Rotation:
    kind = str(model._meta.verbose_name_plural)
    has_several = sum(each is model for each, _, _ in ENCRYPTED_COLUMNS) > 1
    rotation = Rotation(f"{kind} ({column.removeprefix('encrypted_')})" if has_several else kind)
    rows = model._default_manager.exclude(**{column: ""})
    for pk in rows.order_by("pk").values_list("pk", flat=True):
        with transaction.atomic():
            row = rows.filter(pk=pk)
            if stored := row.select_for_update(no_key=True).values_list(column, flat=True).first():
                try:
                    rotation.done += row.update(**{column: rotate(stored)})
                except crypto.UndecryptableError:
                    rotation.undecryptable.append(pk)
    return rotation
