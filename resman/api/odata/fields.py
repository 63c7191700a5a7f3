"""What a resource's allow-list is made of, and how a name is looked up in one."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from difflib import get_close_matches

from django.db import models
from django.db.models.expressions import Combinable

from resman.api.odata.errors import FilterError, quote
from resman.api.odata.syntax import Name
from resman.api.odata.terms import Kind, Sql, Term, constant

Reference = Callable[[str], Combinable]  # F, or OuterRef inside a subquery


@dataclass(frozen=True, slots=True)
class Field:
    kind: Kind
    column: str
    nullable: bool = False
    form: str | None = None  # SQL that turns the column, {0}, into the value that the API shows

    def term(self, refer: Reference) -> Term:
        column = refer(self.column)
        if self.form is None and self.kind is not Kind.BOOLEAN:
            return Term(self.kind, column, self.nullable)
        return Term(self.kind, Sql(self.kind, self.form or "{0}", column), self.nullable)


@dataclass(frozen=True, slots=True)
class Collection:
    model: type[models.Model]
    link: str  # the members' foreign key to the row
    resource: "Resource"


@dataclass(frozen=True, slots=True)
class Resource:
    """All that a filter may name. What is not here cannot be reached."""

    name: str
    fields: Mapping[str, Field]
    maps: Mapping[str, str] = field(default_factory=dict)  # name: a JSON column, never null, of text by key
    collections: Mapping[str, Collection] = field(default_factory=dict)

    def term(self, name: Name, refer: Reference = models.F) -> Term:
        head, *rest = name.segments
        if found := self.fields.get(name.full_name()):
            return found.term(refer)
        if head in self.maps and rest:
            column, key = refer(self.maps[head]), "/".join(rest)
            text = Sql(Kind.TEXT, "{0} ->> {1}", column, constant(Kind.TEXT, key).sql)
            return Term(Kind.TEXT, text, nullable=True, entry=(column, key))
        raise FilterError(self._why_not(name), name.position)

    def collection(self, name: Name) -> Collection:
        if found := self.collections.get(name.full_name()):
            return found
        known = f"; they have {', '.join(self.collections)}" if self.collections else ""
        raise FilterError(f"{self.name} have no collection {quote(name.full_name())}{known}", name.position)

    def _why_not(self, name: Name) -> str:
        head = name.segments[0]
        if head in self.maps:
            return f"{head} needs a key, like {head}/team or {head}['team']"
        if head in self.collections:
            return f"{head} is a collection: test it with {head}/any(x: ...) or {head}/all(x: ...)"
        unknown = f"{self.name} have no field {quote(name.full_name())} to filter or order by"
        if close := get_close_matches(name.full_name().lower(), self.fields, n=1, cutoff=0.8):
            return f"{unknown}; did you mean {close[0]}?"
        known = [*self.fields, *(f"{name}/KEY" for name in self.maps)]
        return f"{unknown}. Text goes in single quotes, and the fields are {', '.join(known)}"
