"""Saving users and groups."""

from collections.abc import Sequence

from django.contrib.auth.models import Group, User
from django.core.exceptions import ValidationError
from django.db import IntegrityError, transaction

from jobs.util.errors import ConflictError, InvalidError, Problem
from resman.accounts import deactivation

MAX_MEMBERS = 10_000
FLAGS = {"active": "is_active", "staff": "is_staff", "administrator": "is_superuser"}  # the API's names, and Django's


def lock_administrators() -> list[int]:
    """Before any other user's row, so that two who demote each other at once take turns."""
    administrators = User.objects.filter(is_active=True, is_superuser=True).order_by("pk")
    return list(administrators.select_for_update(no_key=True).values_list("pk", flat=True))


def check_an_administrator_stays(changed: User) -> None:
    if not (changed.is_active and changed.is_superuser) and lock_administrators() == [changed.pk]:
        raise ConflictError(f"{changed} is the last administrator. Make another first.")


@transaction.atomic
def save_user(user: User) -> deactivation.Ended | None:
    """Return what ended, if this made the user inactive."""
    ended = prepare_change(user)
    if user.pk is None:
        user.set_unusable_password()
    _save(user, f"A user named {user.username!r} exists.")
    return ended


@transaction.atomic
def deactivate(user: User) -> deactivation.Ended | None:
    """None if they were inactive already."""
    user.is_active = False
    ended = prepare_change(user)
    user.save(update_fields=["is_active"])
    return ended


def prepare_change(user: User) -> deactivation.Ended | None:
    """Every entrance calls this just before it saves a user, in the same transaction."""
    check_an_administrator_stays(user)
    stored = User.objects.select_for_update(no_key=True).filter(pk=user.pk).first()
    if stored is None or stored.is_active == user.is_active:
        return None
    if stored.is_active:
        return deactivation.end_all(stored)
    deactivation.end_leftovers(stored)
    return None


@transaction.atomic
def save_group(group: Group, members: Sequence[str] | None) -> None:
    """None keeps its members."""
    _save(group, f"A group named {group.name!r} exists.")
    if members is not None:
        group.user_set.set(users_named(members, "members"))


@transaction.atomic
def change_group(group: Group, name: str | None, *, add: Sequence[str], remove: Sequence[str]) -> None:
    if name is not None:
        group.name = name
        save_group(group, None)
    group.user_set.add(*users_named(add, "add"))
    group.user_set.remove(*users_named(remove, "remove"))


def users_named(names: Sequence[str], field: str) -> list[User]:
    users = User.objects.in_bulk(names, field_name="username")
    if unknown := [(index, name) for index, name in enumerate(names) if name not in users]:
        raise InvalidError([Problem((field, index), f"There is no user {name!r}.") for index, name in unknown])
    return list(users.values())


def _save(record: User | Group, if_taken: str) -> None:
    try:
        record.full_clean(exclude=["password"], validate_unique=False)
        with transaction.atomic():
            record.save()
    except ValidationError as error:
        problems = [Problem((field,), " ".join(words)) for field, words in error.message_dict.items()]
        raise InvalidError(problems) from None
    except IntegrityError:
        raise ConflictError(if_taken) from None
