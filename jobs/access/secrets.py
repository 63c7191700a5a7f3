"""Rights on secrets."""

from django.db.models import Q, QuerySet

from jobs.access.callers import WHOLE, Caller, Controller, is_administrator, scope_of
from jobs.access.conditions import in_scope, with_role
from jobs.access.queues import can_operate
from jobs.models import Role, Secret


def visible_secrets(caller: Caller) -> QuerySet[Secret]:
    """Their names. Nobody sees a value."""
    if is_administrator(caller):
        return Secret.objects.all()
    if isinstance(caller, Controller) or not caller.is_active:
        return Secret.objects.none()
    own = Q(owner=caller.pk) & in_scope(caller, "queue")
    shared = Q(shared=True) & with_role(caller, "queue", Role.VIEWER, if_open=Q())
    return Secret.objects.filter(own | shared | with_role(caller, "queue", Role.OPERATOR))


def can_manage_secret(caller: Caller, secret: Secret) -> bool:
    if secret.queue is not None:
        return can_operate(caller, secret.queue)
    if isinstance(caller, Controller) or scope_of(caller) != WHOLE:
        return False
    return is_administrator(caller) or (caller.is_active and secret.owner_id == caller.pk)
