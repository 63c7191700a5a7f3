"""Giving roles on queues and taking them away. `jobs.access` says who may."""

from django.contrib.auth.models import Group, User
from django.db import transaction

from jobs.errors import ConflictError, InvalidError
from jobs.models import Grant, Queue, QueueAccess
from jobs.models.grant import ONE_GRANTEE


def give(queue: Queue, role: str, *, user: User | None = None, group: Group | None = None) -> Grant:
    """It replaces the role that the grantee had there."""
    if (user is None) == (group is None):
        raise InvalidError.at("user", message=ONE_GRANTEE)
    return Grant.objects.update_or_create(queue=queue, user=user, group=group, defaults={"role": role})[0]


def grantee_named(username: str | None, group_name: str | None) -> tuple[User | None, Group | None]:
    user, group = User.objects.filter(username=username).first(), Group.objects.filter(name=group_name).first()
    for field, name, found in (("user", username, user), ("group", group_name, group)):
        if name is not None and found is None:
            raise InvalidError.at(field, message=f"There is no {field} {name!r}.")
    return user, group


def removal_warnings(queue: Queue) -> list[str]:
    """For whoever has just removed a grant."""
    if queue.access == QueueAccess.OPEN:
        return [f"Queue {queue} is open, so every user may still submit to it."]
    if queue.grants.exists():
        return []
    return [f"Queue {queue} has no grants left and stays restricted, so only administrators may submit to it."]


def check_group_deletable(group: Group) -> None:
    if names := list(Queue.objects.current().filter(grants__group=group).values_list("name", flat=True)):
        raise ConflictError(f"Group {group} has a role on queue {', '.join(sorted(names))}. Remove that grant first.")


@transaction.atomic
def delete_group(group: Group) -> None:
    Group.objects.select_for_update().filter(pk=group.pk).exists()  # waits for a grant that is being given
    check_group_deletable(group)
    group.grants.all().delete()  # those of deleted queues
    group.delete()
