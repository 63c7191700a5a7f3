"""A queue's first grant restricts it, whichever entrance saves it."""

from typing import Any

from django.db import transaction

from jobs.models.catalogue import Queue, QueueAccess
from jobs.models.grant import Grant


def restrict_queue(instance: Grant, **_: Any) -> None:
    if not instance._state.adding:  # whoever changes a grant has locked it, and a queue is locked before its grants
        return
    with transaction.atomic():
        queue = Queue.objects.select_for_update(no_key=True).get(pk=instance.queue_id)
        if queue.access == QueueAccess.OPEN and not queue.grants.exists():
            queue.access = instance.queue.access = QueueAccess.RESTRICTED
            queue.save(update_fields=["access", "updated_at"])
