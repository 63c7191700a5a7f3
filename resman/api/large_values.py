"""Reads a page of rows without its large values, which can then be fetched a few at a time.

The rows and their small values come from one query, so an ordinary page costs no second one.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import reduce
from operator import add
from typing import Any

from django.db.models import BigIntegerField, BooleanField, Field, Func, JSONField, Model, QuerySet, TextField

from jobs.models.exact_text import ExactTextField
from jobs.workspaces.files import UnavailableError

SMALL_BYTES = 2000
BATCH_BYTES = 512 * 1024
JOIN_DEPTH = 5  # Django's

# Neither function unpacks the value. A compressed one may be a hundred times larger than it is stored.
IS_LARGE = f"(pg_column_size(%(expressions)s) > {SMALL_BYTES} OR pg_column_compression(%(expressions)s) IS NOT NULL)"
IF_SMALL = f"CASE WHEN {IS_LARGE} THEN NULL ELSE %(expressions)s END"
SIZE = "coalesce(octet_length(%(expressions)s::text), 0)"
FLAG = "has_large_value"


class SmallValues:
    """Evaluate `rows`, and give them to `settle`. Their large values are then deferred, also those of joined rows."""

    def __init__(self, rows: QuerySet[Any]) -> None:
        deferred, is_deferring = rows.query.deferred_loading
        found = _unbounded(rows.model, rows.query.select_related) if is_deferring else ()
        self._fields = {path: field for path, field in found if path not in deferred}
        self._aliases = {f"small_{index}": path for index, path in enumerate(self._fields)}
        self._model = rows.model
        self.rows = rows.defer(*self._fields).annotate(**self._annotations()) if self._fields else rows

    def settle(self, page: Iterable[Model]) -> None:
        places = [(alias, *_split(path)) for alias, path in self._aliases.items()]
        for row in page:
            has_large = vars(row).pop(FLAG, False)
            for alias, relations, name in places:
                value = vars(row).pop(alias)
                owner = reduce(lambda each, relation: getattr(each, relation, None), relations, row)  # type: ignore[arg-type,return-value]
                if owner is not None and (value is not None or not has_large):
                    vars(owner)[name] = value

    def batches(self, page: Sequence[Model]) -> list[list[Any]]:
        """The settled page in its order, in at least one batch, each with large values that can be read at once."""
        sizes, batches, total = self._sizes(page), [list[Any]()], 0
        for row in page:
            size = sizes.get(row.pk, 0)
            if size and total and total + size > BATCH_BYTES:
                batches.append([])
                total = 0
            batches[-1].append(row)
            total += size
        return batches

    def complete(self, batch: Sequence[Model]) -> None:
        """Read the large values of the rows themselves."""
        if not (lacking := self._lacking(batch)):
            return
        stored = {each["pk"]: each for each in self._stored(lacking).values("pk", *self._own)}
        for row in lacking:
            if row.pk not in stored:  # to leave it out would make the page look like the last one
                raise UnavailableError("A record was deleted while its page was being read. Try again.")
            vars(row).update({name: stored[row.pk][name] for name in self._own if name not in vars(row)})

    @property
    def _own(self) -> list[str]:
        return [path for path in self._fields if "__" not in path]

    def _lacking(self, page: Sequence[Model]) -> list[Model]:
        own = set(self._own)
        return [row for row in page if not own <= vars(row).keys()]

    def _stored(self, rows: Sequence[Model]) -> QuerySet[Any]:
        return self._model._base_manager.filter(pk__in=[row.pk for row in rows])

    def _sizes(self, page: Sequence[Model]) -> dict[Any, int]:
        if not (lacking := self._lacking(page)):
            return {}
        size = reduce(add, (Func(name, template=SIZE, output_field=BigIntegerField()) for name in self._own))
        return dict(self._stored(lacking).values_list("pk", size))

    def _annotations(self) -> dict[str, Func]:
        tests = [Func(path, template=IS_LARGE, output_field=BooleanField()) for path in self._fields]
        return {
            FLAG: Func(*tests, template="(%(expressions)s)", arg_joiner=" OR ", output_field=BooleanField()),
            **{
                alias: Func(path, template=IF_SMALL, output_field=self._fields[path])
                for alias, path in self._aliases.items()
            },
        }


def _unbounded(model: Any, joined: Mapping[str, Any] | bool, prefix: str = "") -> Iterator[tuple[str, Field]]:
    for field in model._meta.concrete_fields:
        if isinstance(field, JSONField | TextField | ExactTextField) and not field.primary_key:
            yield prefix + field.name, field
    if joined is True and prefix.count("__") < JOIN_DEPTH:  # `select_related()` follows every key that cannot be null
        joined = {field.name: True for field in model._meta.concrete_fields if field.is_relation and not field.null}
    for name, further in joined.items() if isinstance(joined, Mapping) else ():
        yield from _unbounded(model._meta.get_field(name).related_model, further, f"{prefix}{name}__")


def _split(path: str) -> tuple[list[str], str]:
    *relations, name = path.split("__")
    return relations, name
