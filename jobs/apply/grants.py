"""The `grants` of a document. They stand apart from the catalogue's records, since they name users and groups."""

from collections.abc import Mapping
from typing import Annotated, Any, NotRequired

from pydantic import ConfigDict, TypeAdapter, with_config

from jobs import catalogue
from jobs.apply.sections import read_section
from jobs.catalogue import grants, schemas
from jobs.models import Grant, Queue, Role
from jobs.models.grant import ALLOWANCE_FIELDS, ONE_GRANTEE
from jobs.util.choices import one_of
from jobs.util.errors import InvalidError, Problem
from jobs.util.unknown_names import Path, outline_of

SECTION = "grants"


@with_config(ConfigDict(strict=True, extra="forbid"))
class DeclaredGrant(grants.Allowance):
    queue: schemas.Name
    user: NotRequired[str]
    group: NotRequired[str]
    role: Annotated[str, one_of(Role)]


_SHAPE = TypeAdapter(DeclaredGrant)


def read_grants(document: Mapping[str, Any], problems: list[Problem]) -> dict[Path, DeclaredGrant]:
    return read_section(document, SECTION, outline_of(DeclaredGrant), _read_grant, name_of_grant, problems)


def _read_grant(fields: dict[str, Any]) -> DeclaredGrant:
    declared = schemas.parse(_SHAPE, fields)
    if ("user" in declared) == ("group" in declared):
        raise InvalidError.at("user", message=ONE_GRANTEE)
    return declared


def name_of_grant(declared: DeclaredGrant) -> str:
    grantee = f"user {declared['user']}" if "user" in declared else f"group {declared['group']}"
    return f"for {grantee} on {declared['queue']}"


def store_grant(declared: DeclaredGrant) -> tuple[dict[str, Any] | None, dict[str, Any], bool]:
    """Return its terms before, if any, and after, and whether it restricted its queue. A figure left out is cleared."""
    queue = catalogue.locked(lambda: Queue.objects.current().filter(name=declared["queue"]).first())
    if queue is None:
        raise InvalidError.at("queue", message=f"There is no queue named {declared['queue']}")
    user, group = grants.grantee_named(declared.get("user"), declared.get("group"))
    stored = queue.grants.filter(user=user, group=group).first()
    figures = {name: declared.get(name) for name in ALLOWANCE_FIELDS}
    access = queue.access
    given = grants.give(queue, declared["role"], user=user, group=group, **figures)
    return _terms(stored) if stored else None, _terms(given), given.queue.access != access


def export_grants() -> list[dict[str, Any]]:
    given = Grant.objects.filter(queue__deleted_at=None).select_related("queue", "user", "group")
    return [
        {"queue": grant.queue.name, "user" if grant.user else "group": str(grant.user or grant.group), **_terms(grant)}
        for grant in given.order_by("queue__name", "group__name", "user__username")
    ]


def _terms(grant: Grant) -> dict[str, Any]:
    return {name: value for name in ("role", *ALLOWANCE_FIELDS) if (value := getattr(grant, name)) is not None}
