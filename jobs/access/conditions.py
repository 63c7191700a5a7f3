"""Grants and scopes as conditions on rows, from which the other rules are built."""

from django.contrib.auth.base_user import AbstractBaseUser
from django.contrib.auth.models import AnonymousUser, User
from django.db.models import Q, QuerySet

from jobs.access.callers import Caller, account_of, is_superuser, scope_of
from jobs.models import Grant, Role

# `seen_by`, for a row of `jobs` and its owner `listener`, where a webhook's delivery is written in SQL.
OWNER_SEES_JOB = """coalesce((
    SELECT bool_or(coalesce(user_id = listener.id, false) OR EXISTS (
        SELECT FROM auth_user_groups AS member WHERE member.user_id = listener.id AND member.group_id = given.group_id
    )) FROM jobs_grant AS given WHERE given.queue_id = jobs.queue_id
), true)"""
_NOTHING = Q(pk__in=[])


def seen_by(user: AbstractBaseUser | AnonymousUser) -> Q:
    """For jobs, and for whatever else has a `queue` and an `owner`."""
    return with_role(user, "queue", Role.VIEWER, if_open=Q(owner=user.pk))


def owned_as_submitter(caller: Caller) -> Q:
    """Own jobs or reservations, on queues to which the caller may submit."""
    return Q(owner=account_of(caller).pk) & with_role(caller, "queue", Role.SUBMITTER, if_open=Q())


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
        allowed |= ~Q((f"{queue}__in", Grant.objects.values("queue"))) & if_open
    return in_scope(caller, queue) & allowed


def in_scope(caller: Caller, queue: str) -> Q:
    queue_ids = scope_of(caller).queue_list
    return Q() if queue_ids is None else Q((f"{queue}__in", queue_ids))


def groups_of(caller: Caller) -> QuerySet:
    return User.groups.through.objects.filter(user=account_of(caller).pk).values("group")
