"""What depends on a record, in words such as "2 live jobs"."""

from typing import Any

from django.db.models import QuerySet

from jobs.catalogue.fields import Record
from jobs.models import (
    Application,
    Attempt,
    Job,
    Plugin,
    Queue,
    Reservation,
    RunnerPool,
    RuntimeConfig,
    Schedule,
    Workspace,
)


def users_of(record: Record) -> list[str]:
    match record:
        case Plugin():
            return _count(Queue.objects.current().filter(plugin=record), "queue") + running_on(record)
        case Queue():
            reservations = Reservation.objects.active().filter(queue=record)
            schedules = _count(Schedule.objects.filter(queue_ids__contains=[record.pk]), "schedule")
            return _jobs_and_pools(queue=record) + _count(reservations, "active reservation") + schedules
        case Application():
            children = Application.objects.current().filter(parent=record)
            return _jobs_and_pools(application=record) + _count(children, "child application")
        case RuntimeConfig():
            return _jobs_and_pools(queue=record.queue_id, application=record.application_id)


def running_on(plugin: Plugin) -> list[str]:
    """What only this plugin can end or remove."""
    containers = Attempt.objects.filter(engine__plugin=plugin, removed=False)
    workspaces = Workspace.objects.filter(engine__plugin=plugin, removed=False).exclude(made_by=None)
    return [
        *_count(Job.objects.live().filter(plugin=plugin), "live job"),
        *_count(containers, "uncleaned container"),
        *_count(workspaces, "uncleaned workspace"),
    ]


def _jobs_and_pools(**using: object) -> list[str]:
    pools = RunnerPool.objects.filter(**using)
    return _count(Job.objects.live().filter(**using), "live job") + _count(pools, "runner pool")


def _count(rows: QuerySet[Any], noun: str) -> list[str]:
    count = rows.count()
    return [f"{count} {noun}{'' if count == 1 else 's'}"] if count else []
