"""Hides credentials that lie under a mistaken key. They were not known as such when stored, so they are in clear."""

from collections.abc import Iterable, Iterator
from copy import deepcopy
from functools import reduce
from operator import getitem
from typing import Any

from jobs.attributes.mistakes import Mistake
from jobs.attributes.vocabulary import Vocabulary
from jobs.unknown_names import Path

HIDDEN = "(hidden)"
ADDRESSES = frozenset({"url", "server"})  # which may hold a login
# All else under such a key is hidden, as no one can tell what its writer called the password.
PUBLIC = frozenset({"name", "server", "username", "url", "id", "cpu", "memory_gb", "vram_gb", "ca", "cert"})


def shown_value(mistake: Mistake, vocabulary: Vocabulary) -> Any:
    may_hold_one = mistake.meant in ADDRESSES or any(mistake.meant in path for path in vocabulary.secret_paths)
    return _hide(mistake.value, mistake.meant) if may_hold_one else mistake.value


def without_credentials(attributes: Any, mistakes: Iterable[Mistake], vocabulary: Vocabulary) -> Any:
    shown = attributes
    for mistake in mistakes:
        if (value := shown_value(mistake, vocabulary)) != mistake.value:
            shown = deepcopy(attributes) if shown is attributes else shown
            reduce(getitem, mistake.path[1:-1], shown)[mistake.path[-1]] = value
    return shown


def hidden_paths(value: object, path: Path) -> Iterator[Path]:
    if value == HIDDEN:
        yield path
    elif isinstance(value, dict | list):
        for key, member in value.items() if isinstance(value, dict) else enumerate(value):
            yield from hidden_paths(member, (*path, key))


def _hide(value: Any, key: str = "") -> Any:
    if isinstance(value, dict):
        return {name: _hide(member, name) for name, member in value.items()}
    if isinstance(value, list):
        return [_hide(item) for item in value]
    has_login = key in ADDRESSES and "@" in str(value)
    return value if value is None or (key in PUBLIC and not has_login) else HIDDEN
