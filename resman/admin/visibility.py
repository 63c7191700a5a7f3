"""Which of a model's rows a user may see, for the lists, filters and menus of every page."""

from collections.abc import Callable
from typing import Any

from django.contrib.auth.models import User
from django.db.models import Exists, Model, OuterRef, Q, QuerySet

from jobs import access, models


def _within(**visible: Callable[[Any], QuerySet]) -> Callable[[Any], Q]:
    return lambda user: Q(**{f"{path}__in": rows(user) for path, rows in visible.items()})


def _allocations(user: access.Caller) -> QuerySet:
    jobs = access.visible_jobs(user)
    return models.Allocation.objects.filter(Q(attempt__job__in=jobs) | Q(flow__job__in=jobs))


def _owners(user: access.Caller) -> Q:
    return Q(pk=getattr(user, "pk", None)) | Q(Exists(access.listed_jobs(user).filter(owner=OuterRef("pk"))))


RULES: dict[type[Model], Callable[[Any], Q]] = {
    User: _owners,
    models.Plugin: _within(pk=access.visible_plugins),
    models.Host: _within(pk=access.visible_hosts),
    models.Queue: _within(pk=access.visible_queues),
    models.RuntimeConfig: _within(pk=access.visible_runtime_configs),
    models.Store: _within(pk=access.visible_stores),
    models.Share: access.totals_seen_by,
    models.Allocation: _within(pk=_allocations),
    models.GpuLease: _within(allocation=_allocations),
    models.Dependency: _within(job=access.visible_jobs, prerequisite=access.visible_jobs),
    models.Workspace: _within(pk=access.visible_workspaces),
    models.Output: _within(job__workspace=access.visible_workspaces),
    models.WorkingCopy: _within(workspace=access.visible_workspaces),
    models.Transfer: _within(workspace=access.visible_workspaces),
    models.TransferPart: _within(transfer__workspace=access.visible_workspaces),
    models.UploadEntry: _within(transfer__workspace=access.visible_workspaces),
}


def visible(model: type[Model], user: access.Caller) -> Q:
    """A model that is not among the rules is everyone's to see, unless its own page says otherwise."""
    return Q() if access.is_administrator(user) or model not in RULES else RULES[model](user)
