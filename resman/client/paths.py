"""Paths of files, here and on the server."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import quote

from resman.client.errors import InvalidError

REPLICA = "{replica}"

LocalPath = str | os.PathLike[str]


def check_path(path: str) -> str:
    """In a URL, `..` would lead to another route."""
    if {"", ".", ".."} & set(path.split("/")):
        raise InvalidError(f"{path!r} is no path in a workspace: it must be relative, with no empty part, . or ..")
    return path


def split_source(text: str, folder: LocalPath = "") -> tuple[str, str | None]:
    """`LOCAL[:PATH]` as its two parts, with `LOCAL` in `folder`. A local name may itself have a colon."""

    def within(local: str) -> str:
        return local and os.path.join(folder, os.path.expanduser(local))  # noqa: PTH111, PTH118 (Path drops a last /.)

    local, colon, path = text.rpartition(":")
    is_split = colon and not os.path.lexists(within(text))
    if not os.path.exists(within(local := local if is_split else text)):  # noqa: PTH110 (to Path, "" is a folder)
        raise ValueError(f"There is no file or folder {local!r}")
    return within(local), (path or ".") if is_split else None


def output_path(named: str) -> str:
    """As the server keeps it."""
    return named.removeprefix("./").removesuffix("/")


def output_pattern(outputs: Sequence[str]) -> str:
    """A regular expression for a job's `outputs`, whichever replica's they are."""
    each = ("[0-9]+".join(map(re.escape, output_path(named).split(REPLICA))) for named in outputs)
    return f"(?:{'|'.join(each) or '(?!)'})"


def file_route(files_route: str, path: str) -> str:
    return f"{files_route}/{quote(check_path(path), errors='surrogateescape')}"


def config_folder() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "resman"
