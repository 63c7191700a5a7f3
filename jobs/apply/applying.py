"""Makes the catalogue agree with a document, in one transaction."""

from collections.abc import Callable, Iterator, Mapping
from copy import copy
from typing import Any

from django.db import transaction

from jobs import catalogue
from jobs.apply.document import KINDS, Entry, Key, Kind, key_of, read_entries
from jobs.apply.exporting import declared, values
from jobs.apply.grants import DeclaredGrant, name_of_grant, read_grants, store_grant
from jobs.apply.outcomes import Change, Outcome, changes_between, result_of
from jobs.catalogue import credentials, rules
from jobs.catalogue.fields import Record
from jobs.catalogue.registry import plugin_class
from jobs.db.locks import lock_name
from jobs.models import Plugin, Queue, QueueAccess
from jobs.util import limits
from jobs.util.errors import ConflictError, InvalidError, Problem, under
from plugins.errors import RefusedError

# Stores one section of a document, and adds its faults to the list.
SectionApplier = Callable[[Mapping[str, Any], list[Problem]], list[Outcome]]

HIDDEN = "(hidden)"
OPENS = "It was restricted, and now every user may submit to it"
RESTRICTS = "Queue {} becomes restricted by its first grant. To keep it open, declare it with `access: open`"


class _FollowsFromFaultError(Exception):
    """The entry refers to one whose own fault is reported."""


def apply(
    document: Mapping[str, Any], *, dry_run: bool = False, grantees: Mapping[str, SectionApplier] | None = None
) -> list[Outcome]:
    """Store all of it, or raise `InvalidError` with the faults of all entries. What it does not name is left alone.

    `grantees` are further sections, by their keys. They are stored first and in their order, since grants name them.
    """
    grantees = grantees or {}
    limits.check_json(document)
    entries, problems = read_entries(document, grantees)
    grants = read_grants(document, problems)
    declared_open = {entry.key[0] for entry in entries if entry.fields.get("access") == QueueAccess.OPEN}
    outcomes: list[Outcome] = []
    unstored = {(entry.kind.model, entry.key) for entry in entries}
    with transaction.atomic():
        # One at a time: two documents could lock the same records in opposite orders.
        lock_name("resman.apply")
        earlier_faults = len(problems)
        for apply_section in grantees.values():
            outcomes += apply_section(document, problems)
            if len(problems) > earlier_faults:
                grants = {}  # what names a faulty user or group would only repeat the fault
                break
        for entry in entries:
            if len(problems) >= limits.MAX_PROBLEMS:
                break
            try:
                outcomes.append(_apply_entry(entry, unstored))
                unstored.remove((entry.kind.model, entry.key))
            except _FollowsFromFaultError:
                continue
            except InvalidError as error:
                reported = {each.path for each in problems}  # unknown keys, with what was probably meant
                problems += [each for each in under(entry.path, error.problems) if each.path not in reported]
            except ConflictError as error:
                problems.append(Problem(entry.path, str(error), "conflict"))
        for path, grant in grants.items():
            if len(problems) < limits.MAX_PROBLEMS and (Queue, (grant["queue"],)) not in unstored:
                try:
                    outcomes.append(_apply_grant(grant, declared_open))
                except InvalidError as error:
                    problems += under(path, error.problems)
        if problems:
            raise InvalidError(problems)
        _keep_open(declared_open)
        transaction.set_rollback(dry_run)
    return outcomes


def _apply_entry(entry: Entry, unstored: set[tuple[type[Record], Key]]) -> Outcome:
    kind = entry.kind
    referred = {name: _referred(entry, name, unstored) for name in kind.references}
    stored = catalogue.locked(lambda: _current(kind, entry.key).first())
    record, defaults = copy(stored) if stored else kind.model(), kind.model()
    for name in kind.fields:
        if name in referred:
            setattr(record, name, referred[name])
        elif name in entry.fields:
            setattr(record, name, entry.fields[name])
        elif name not in ("state", "access"):  # a pause and a restriction outlast a routine apply
            setattr(record, name, getattr(defaults, name))

    warnings = catalogue.validate(record)
    shown, changes = _without_credentials(record, stored) if isinstance(record, Plugin) else (record, [])
    changes = [*(changes_between(values(stored), values(shown)) if stored else _additions(kind, shown)), *changes]
    if Change("access", QueueAccess.RESTRICTED, QueueAccess.OPEN) in changes:
        warnings = [*warnings, OPENS]
    result = result_of(changes, is_new=stored is None)
    if result != "unchanged":  # saving a plugin would restart its engines
        catalogue.save(record)
    return Outcome(str(kind.model._meta.verbose_name), str(record), result, changes, warnings)


def _apply_grant(grant: DeclaredGrant, declared_open: set[str]) -> Outcome:
    before, after, restricts = store_grant(grant)
    changes = list(changes_between(before or {}, after))
    result = result_of(changes, is_new=before is None)
    warnings = [RESTRICTS.format(grant["queue"])] if restricts and grant["queue"] not in declared_open else []
    return Outcome("grant", name_of_grant(grant), result, changes, warnings)


def _keep_open(names: set[str]) -> None:
    """A first grant restricts its queue, unless the same document says that the queue is open."""
    for queue in Queue.objects.current().filter(name__in=names, access=QueueAccess.RESTRICTED):
        queue.access = QueueAccess.OPEN
        catalogue.save(queue)


def _current(kind: Kind, key: Key) -> Any:
    return kind.model.objects.current().filter(**dict(zip(kind.key_columns, key, strict=True)))


def _referred(entry: Entry, field: str, unstored: set[tuple[type[Record], Key]]) -> Record | None:
    if field not in entry.fields:
        return None
    model, key = entry.kind.references[field], key_of(entry.fields[field])
    if (model, key) in unstored:
        raise _FollowsFromFaultError
    if (record := _current(KINDS[model], key).first()) is None:
        raise InvalidError.at(field, message=f"There is no {model._meta.verbose_name} named {':'.join(key)}")
    return record


def _without_credentials(plugin: Plugin, stored: Plugin | None) -> tuple[Plugin, list[Change]]:
    """The plugin as it would be stored, and a change that says only whether its credentials would differ."""
    paths, shown = plugin_class(plugin).secret_paths, copy(plugin)
    shown.attributes, encrypted = credentials.split(rules.whole_attributes(plugin), paths)
    before = stored.encrypted_credentials if stored else ""
    try:
        same = credentials.opened(before) == credentials.opened(encrypted)
    except RefusedError:  # the key of the stored ones is lost
        same = False
    return shown, [] if same else [Change("credentials", HIDDEN if before else None, HIDDEN if encrypted else None)]


def _additions(kind: Kind, record: Record) -> Iterator[Change]:
    return changes_between({}, {name: value for name, value in declared(record).items() if name not in kind.key_fields})
