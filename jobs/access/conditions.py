"""Grants and scopes as conditions on rows, from which the other rules are built."""

from django.contrib.auth.models import User
from django.db.models import Q, QuerySet

from jobs.access.callers import Caller, account_of, is_superuser, scope_of
from jobs.models import Grant, Queue, QueueAccess, Role

_NOTHING = Q(pk__in=[])


def seen_by(user: Caller) -> Q:
    """For jobs, and for whatever else has a `queue`, an `owner` and `private`.

    Owners always see their own, which the SQL that writes a webhook's deliveries relies on.
    """
    return _with_owner(user, Role.VIEWER)


def controlled_by(caller: Caller) -> Q:
    """The rows of `seen_by` that the caller may also stop or remove."""
    return _NOTHING if scope_of(caller).read_only else _with_owner(caller, Role.OPERATOR)


def owned_by(caller: Caller) -> Q:
    account = account_of(caller)
    return Q(owner=account.pk) & in_scope(caller, "queue") if account.is_active else _NOTHING


def may_submit(caller: Caller, queue: str) -> Q:
    return with_role(caller, queue, Role.SUBMITTER, if_open=Q())


def _with_owner(caller: Caller, least: Role) -> Q:
    granted = with_role(caller, "queue", least)
    return granted if is_superuser(caller) else owned_by(caller) | (granted & Q(private=False))


def with_role(caller: Caller, queue: str, least: Role, if_open: Q | None = None, *, to_read: bool = False) -> Q:
    """Rows whose column `queue` names one on which the caller has this role, or an open one if they meet `if_open`."""
    account = account_of(caller)
    if not account.is_active or (scope_of(caller).read_only and least != Role.VIEWER and not to_read):
        return _NOTHING
    if is_superuser(caller):
        # Never an empty Q, which `|` would drop.
        return in_scope(caller, queue) or Q(pk__isnull=False)
    enough = Role.values[Role.values.index(least) :]
    held = Grant.objects.filter(Q(user=account.pk) | Q(group__in=groups_of(caller)), role__in=enough)
    allowed = Q((f"{queue}__in", held.values("queue")))
    if if_open is not None:
        allowed |= Q((f"{queue}__in", Queue.objects.filter(access=QueueAccess.OPEN).values("pk"))) & if_open
    return in_scope(caller, queue) & allowed


def in_scope(caller: Caller, queue: str) -> Q:
    queue_ids = scope_of(caller).queue_list
    return Q() if queue_ids is None else Q((f"{queue}__in", queue_ids))


def groups_of(caller: Caller) -> QuerySet:
    return User.groups.through.objects.filter(user=account_of(caller).pk).values("group")
