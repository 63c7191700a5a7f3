"""Reads a section whose items have a fixed shape, as grants, users and groups do."""

from collections.abc import Callable, Mapping
from itertools import islice
from typing import Any, TypeVar

from jobs.util import limits
from jobs.util.errors import InvalidError, Problem, under
from jobs.util.unknown_names import Outline, Path, unknown_names

Declared = TypeVar("Declared")


def read_section(
    document: Mapping[str, Any],
    section: str,
    outline: Outline,
    read: Callable[[dict[str, Any]], Declared],
    name_of: Callable[[Declared], str],
    problems: list[Problem],
) -> dict[Path, Declared]:
    """The items that are well formed. The faults of the others are added to `problems`."""
    if not isinstance(items := document.get(section), list | None):
        problems.append(Problem((section,), "Expected a list", "list_type"))
        return {}
    declared, names, noun = dict[Path, Declared](), set(), section.removesuffix("s")
    for index, item in enumerate(items or ()):
        path = (section, index)
        if not isinstance(item, dict):
            problems.append(Problem(path, f"Expected the fields of a {noun}", "dict_type"))
        elif unknown := unknown_keys(outline, item, path):
            problems += unknown
        else:
            try:
                declared[path] = read({name: value for name, value in item.items() if value is not None})
            except InvalidError as error:
                problems += under(path, error.problems)
                continue
            if (name := name_of(declared[path])) in names:
                problems.append(Problem(path, f"This {noun} is declared twice"))
            names.add(name)
    return declared


def unknown_keys(outline: Outline, data: dict[str, Any], path: Path) -> list[Problem]:
    return list(islice(unknown_names(outline, data, path, "key"), limits.MAX_PROBLEMS))
