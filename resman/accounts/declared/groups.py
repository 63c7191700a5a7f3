"""The `groups` of a document.

The memberships that come from an OIDC issuer's claims are neither exported nor changed. Stored from a file, they would
outlast the claim.
"""

from collections import defaultdict
from collections.abc import Mapping
from functools import partial
from operator import itemgetter
from typing import Annotated, Any, NotRequired

from django.contrib.auth.models import Group, User
from pydantic import ConfigDict, Field, TypeAdapter, with_config
from typing_extensions import TypedDict

from jobs.apply.outcomes import Change, Outcome, result_of
from jobs.apply.sections import read_section
from jobs.catalogue import schemas
from jobs.models import Grant, StoreGrant
from jobs.util.errors import ConflictError, InvalidError, Problem, under
from jobs.util.unknown_names import outline_of
from resman.accounts import directory
from resman.accounts.models import Identity


@with_config(ConfigDict(strict=True, extra="forbid"))
class DeclaredGroup(TypedDict):
    name: str
    members: NotRequired[Annotated[list[str], Field(max_length=directory.MAX_MEMBERS)]]


_read = partial(schemas.parse, TypeAdapter(DeclaredGroup))


def export_groups() -> list[dict[str, Any]]:
    """Without those that are only the issuer's, of which there may be thousands, and which its tokens make again."""
    claimants = _claimants()
    granted = set(Grant.objects.filter(queue__deleted_at=None).values_list("group", flat=True))
    exported = []
    for group in Group.objects.prefetch_related("user_set").order_by("name"):
        members = sorted({user.username for user in group.user_set.all()} - claimants[group.name])
        if members or group.pk in granted or not claimants[group.name]:
            exported.append({"name": group.name, "members": members})
    return exported


def apply_groups(document: Mapping[str, Any], problems: list[Problem]) -> list[Outcome]:
    declared = read_section(document, "groups", outline_of(DeclaredGroup), _read, itemgetter("name"), problems)
    outcomes, claimants = [], _claimants() if declared else defaultdict(set)
    for path, entry in declared.items():
        try:
            outcomes.append(_apply_group(entry, claimants[entry["name"]]))
        except InvalidError as error:
            problems += under(path, error.problems)
        except ConflictError as error:
            problems.append(Problem(path, str(error), "conflict"))
    return outcomes


def _apply_group(entry: DeclaredGroup, claimants: set[str]) -> Outcome:
    stored = Group.objects.select_for_update(no_key=True).filter(name=entry["name"]).first()
    group = stored or Group(name=entry["name"])
    if not stored:
        directory.save_group(group, None)
    before = set(group.user_set.all())
    after = set(directory.users_named(entry["members"], "members")) if "members" in entry else before
    joining, leaving = after - before, {user for user in before - after if user.username not in claimants}
    group.user_set.add(*joining)
    group.user_set.remove(*leaving)

    if stored:
        changes = [Change(f"members.{name}", False, True) for name in _names(joining)]
        changes += [Change(f"members.{name}", True, False) for name in _names(leaving)]
    else:
        changes = [Change("members", None, _names(joining))] if joining else []
    roles = _roles(group) if stored and joining else ""
    warnings = [f"Its roles ({roles}) now also go to {', '.join(_names(joining))}"] if roles else []
    return Outcome("group", group.name, result_of(changes, is_new=not stored), changes, warnings)


def _roles(group: Group) -> str:
    on_queues = Grant.objects.filter(group=group, queue__deleted_at=None).values_list("role", "queue__name")
    in_stores = StoreGrant.objects.filter(group=group).values_list("role", "store__name")
    held = [f"{role} of queue {name}" for role, name in on_queues]
    return ", ".join(sorted(held + [f"{role} of store {name}" for role, name in in_stores]))


def _claimants() -> defaultdict[str, set[str]]:
    """By the name of a group, the users whose newest OIDC token named it."""
    claimants = defaultdict(set)
    for username, names in Identity.objects.values_list("user__username", "claimed_groups"):
        for name in names:
            claimants[name].add(username)
    return claimants


def _names(users: set[User]) -> list[str]:
    return sorted(user.username for user in users)
