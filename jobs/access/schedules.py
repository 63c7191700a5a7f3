"""Rights on schedules. Each holds a request with its `env`, so no grant shows one."""

from django.db.models import QuerySet

from jobs.access.callers import Caller, Controller, account_of, is_administrator, scope_of
from jobs.models import Schedule
from jobs.util.errors import ForbiddenError


def visible_schedules(user: Caller) -> QuerySet[Schedule]:
    """Whoever sees a schedule may pause, resume, run and delete it."""
    if is_administrator(user):
        return Schedule.objects.all()
    if isinstance(user, Controller) or not user.is_active:
        return Schedule.objects.none()
    own, queue_ids = Schedule.objects.filter(owner=user.pk), scope_of(user).queue_list
    return own if queue_ids is None else own.filter(queue_ids__contained_by=queue_ids)


def check_change_schedule(caller: Caller, schedule: Schedule) -> None:
    """Its jobs get its owner's secrets."""
    if account_of(caller).pk != schedule.owner_id:
        raise ForbiddenError(f"Only its owner may change schedule {schedule}, since it submits as them.")
