"""Turns a job file's keys into the keywords of `Client.submit`, and lays one set of keywords over another."""

import math
import os
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

from resman.client.filters import id_or_name
from resman.client.params import Rows, read_params
from resman.client.paths import split_source

Keywords = dict[str, Any]
Key = tuple[str, ...]

# Each key's keyword, where the two differ.
_KEYWORDS: dict[Key, str] = {
    ("app",): "application",
    ("grace",): "stop_grace_seconds",
    ("replicas",): "replica_count",
    ("require",): "requirements",
    ("reservation",): "reservation_id",
    ("resources", "cpu"): "cpu",
    ("resources", "gpu"): "gpus",
    ("resources", "memory"): "memory_gb",
    ("retries",): "retry",
    ("rm",): "auto_clean",
    ("secrets",): "secret_env",
    ("timeout",): "timeout_seconds",
}
# Each keyword's field in the API, where the two differ.
_FIELDS: dict[str, Key] = {
    "application": ("application_id",),
    "command": ("attributes", "command"),
    "cpu": ("resources_requested", "cpu"),
    "gpus": ("resources_requested", "nvidia_gpu"),
    "image": ("attributes", "image"),
    "memory_gb": ("resources_requested", "memory_gb"),
    "params_from": ("params",),
    "queue": ("queue_id",),
}
_CONVERSIONS: dict[str, Callable[[Any, Path], object]] = {
    "after": lambda jobs, _: [id_or_name(each) for each in jobs],
    "app": lambda text, _: id_or_name(text),
    "grace": lambda seconds, _: math.ceil(seconds),
    "inputs": lambda texts, folder: [split_source(each, folder) for each in texts],
    "params_from": lambda text, folder: read_params(_local(text, folder)),
    "queue": lambda text, _: id_or_name(text),
    "retries": lambda count, _: {"max_attempts": count + 1},
    "timeout": lambda seconds, _: math.ceil(seconds),
    "workdir": lambda text, folder: _existing_folder(_local(text, folder)),
}
# To give the first is to take back the second.
_DISPLACES = {"image": "application", "application": "image", "command": "arguments"}
# A name in the first is taken out of the others. A variable takes no param's place, since `{NAME}` would stay as it is.
_DISPLACES_NAMES = {
    "env": ("secret_env",),
    "secret_env": ("env",),
    "params": ("env", "secret_env"),
    "params_from": ("env", "secret_env", "params"),
}


def keyword_of(key: Key) -> str:
    return _KEYWORDS.get(key, key[0])


def below(keyword: str, field: tuple[str | int, ...]) -> tuple[str | int, ...] | None:
    """The rest of the path of a field of the API, if the keyword gives that field."""
    start = _FIELDS.get(keyword, (keyword,))
    return field[len(start) :] if field[: len(start)] == start else None


def value_of(key: Key, value: object, folder: Path) -> object:
    """Local paths are relative to `folder`. Raises `ValueError` or `ParamsError`."""
    return _CONVERSIONS[key[0]](value, folder) if value is not None and key[0] in _CONVERSIONS else value


def overlay(under: Mapping[str, Any], over: Mapping[str, Any]) -> Keywords:
    """Mappings are joined name by name, anything else is replaced, and None takes a value back."""
    given = {keyword for keyword, value in over.items() if value is not None}
    displaced = {_DISPLACES.get(keyword) for keyword in given}
    joined = {keyword: value for keyword, value in under.items() if keyword not in displaced}
    for keyword in given & _DISPLACES_NAMES.keys():
        names = names_in(over[keyword])
        for other in joined.keys() & _DISPLACES_NAMES[keyword]:
            if kept := {name: value for name, value in joined.pop(other).items() if name not in names}:
                joined[other] = kept
    for keyword, value in over.items():
        both_map = isinstance(value, Mapping) and isinstance(joined.get(keyword), Mapping)
        joined[keyword] = {**joined[keyword], **value} if both_map else value
    return {keyword: value for keyword, value in joined.items() if value is not None}


def names_in(values: Mapping[str, Any] | Rows) -> Collection[str]:
    """Of a mapping, or of the columns of rows."""
    return values if isinstance(values, Mapping) else next(iter(values), ())


def _local(text: str, folder: Path) -> Path:
    return folder / os.path.expanduser(text)  # noqa: PTH111 (Path's raises for a name such as ~draft)


def _existing_folder(path: Path) -> Path:
    if not path.is_dir():
        raise ValueError(f"There is no folder {path}")
    return path
