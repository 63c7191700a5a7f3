"""The outline of a document. The rules of the values in it are the catalogue's."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import ConfigDict, TypeAdapter, with_config
from typing_extensions import TypedDict

from jobs.apply import grants
from jobs.apply.sections import unknown_keys
from jobs.catalogue import schemas
from jobs.catalogue.fields import Record, field_names, fields_shape
from jobs.models import Application, Plugin, Queue, RuntimeConfig
from jobs.util import limits
from jobs.util.errors import InvalidError, Problem, under
from jobs.util.unknown_names import Outline, Path, outline_of

Key = tuple[str, ...]  # a name; a name and a version; or those of an application, and a queue's name


@dataclass(frozen=True, slots=True)
class Kind:
    section: str
    model: type[Record]
    key_fields: tuple[str, ...]
    required: tuple[str, ...]
    key_columns: tuple[str, ...]
    references: Mapping[str, "type[Record]"]

    @property
    def fields(self) -> list[str]:
        return list(dict.fromkeys([*self.key_fields, *self.references, *field_names(self.model)]))

    @property
    def outline(self) -> Outline:
        known = {**outline_of(_Names).fields, **outline_of(fields_shape(self.model)).fields}
        return Outline(dict, {name: known[name] for name in self.fields}, closed=True)


PLUGINS = Kind("plugins", Plugin, ("name",), ("module_name", "class_name"), ("name",), {})
QUEUES = Kind("queues", Queue, ("name",), ("plugin",), ("name",), {"plugin": Plugin})
APPLICATIONS = Kind("applications", Application, ("name", "version"), (), ("name", "version"), {"parent": Application})
RUNTIME_CONFIGS = Kind(
    "runtime_configs",
    RuntimeConfig,
    ("application", "queue"),
    (),
    ("application__name", "application__version", "queue__name"),
    {"application": Application, "queue": Queue},
)
KINDS = {kind.model: kind for kind in (PLUGINS, QUEUES, APPLICATIONS, RUNTIME_CONFIGS)}  # each after what it refers to


@with_config(ConfigDict(strict=True, extra="forbid"))
class ApplicationName(TypedDict):
    name: schemas.Name
    version: schemas.Name


@with_config(schemas.STRICT)
class _Names(TypedDict, total=False):
    name: schemas.Name
    version: schemas.Name
    plugin: schemas.Name
    queue: schemas.Name
    application: ApplicationName
    parent: ApplicationName


_NAMES = TypeAdapter(_Names)
_SECTIONS = (*(kind.section for kind in KINDS.values()), grants.SECTION)


@dataclass(frozen=True, slots=True)
class Entry:
    kind: Kind
    path: Path
    fields: dict[str, Any]  # without those that are null or unknown

    @property
    def key(self) -> Key:
        return tuple(part for field in self.kind.key_fields for part in key_of(self.fields[field]))


def key_of(name: str | ApplicationName) -> Key:
    return (name,) if isinstance(name, str) else (name["name"], name["version"])


def name_of(record: Record | None) -> str | ApplicationName | None:
    """How a document refers to the record."""
    if isinstance(record, Application):
        return {"name": record.name, "version": record.version}
    return None if record is None else str(record)


def read_entries(document: Mapping[str, Any], grantees: Collection[str]) -> tuple[list[Entry], list[Problem]]:
    """The entries that can be told apart, each after those that it refers to; and the faults of the outline."""
    sections = Outline(dict, dict.fromkeys([*_SECTIONS, *grantees], Outline()), closed=True)
    problems = unknown_keys(sections, dict(document), ())
    if _count(document, _SECTIONS) > limits.MAX_DECLARED:
        raise InvalidError.at(message=f"One apply takes at most {limits.MAX_DECLARED:,} records")
    if _count(document, grantees) > limits.MAX_DECLARED_GRANTEES:
        raise InvalidError.at(message=f"One apply takes at most {limits.MAX_DECLARED_GRANTEES:,} users and groups")
    entries: list[Entry] = []
    for kind in KINDS.values():
        items = document.get(kind.section)
        if not isinstance(items, list | None):
            problems.append(Problem((kind.section,), "Expected a list", "list_type"))
            continue
        by_key: dict[Key, Entry] = {}
        for index, item in enumerate(items or ()):
            entry = _read_entry(kind, (kind.section, index), item, problems)
            if entry and by_key.setdefault(entry.key, entry) is not entry:
                problems.append(Problem(entry.path, f"This {kind.model._meta.verbose_name} is declared twice"))
        entries += _parents_first(by_key, problems)
    return entries, problems


def _count(document: Mapping[str, Any], sections: Iterable[str]) -> int:
    return sum(len(items) for name in sections if isinstance(items := document.get(name), list))


def _read_entry(kind: Kind, path: Path, item: object, problems: list[Problem]) -> Entry | None:
    if not isinstance(item, dict):
        problems.append(Problem(path, f"Expected the fields of a {kind.model._meta.verbose_name}", "dict_type"))
        return None
    outline = kind.outline
    problems += unknown_keys(outline, item, path)
    fields = {name: value for name, value in item.items() if name in outline.fields and value is not None}
    missing = [name for name in (*kind.key_fields, *kind.required) if name not in fields]
    faults = [Problem((name,), "Field required", "missing") for name in missing]
    try:
        schemas.parse(_NAMES, fields)
    except InvalidError as error:
        faults += error.problems
    problems += under(path, faults)
    return None if faults else Entry(kind, path, fields)


def _parents_first(by_key: dict[Key, Entry], problems: list[Problem]) -> list[Entry]:
    ordered: dict[Key, Entry] = {}
    for start in by_key:
        line: dict[Key, Entry] = {}
        key: Key = start
        while key in by_key and key not in ordered and key not in line:
            line[key] = by_key[key]
            key = key_of(parent) if (parent := line[key].fields.get("parent")) else ()
        if key in line:
            problems.append(Problem((*line[key].path, "parent"), f"{':'.join(key)} would be its own ancestor"))
        ordered.update(reversed(line.items()))
    return list(ordered.values())
