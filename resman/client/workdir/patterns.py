"""One ignore file, read as git reads it."""

import codecs
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

_LINE = re.compile(rb"((?:\\.|[^\\])*?) *", re.DOTALL)  # without its trailing spaces, unless they are escaped
_TOKEN = re.compile(rb"\\.|\[[!^]?+\]?+(?:\\.|\[:\w+:\]|[^\\\]])*+\]|.", re.DOTALL)  # an escape, a set, or one byte


class _Pattern(NamedTuple):
    ignores: bool
    only_folders: bool
    is_anchored: bool  # it is matched with the whole path, and not with the name alone
    expression: bytes


@dataclass(frozen=True, slots=True)
class _Group:
    """Consecutive patterns that all ignore, or all include again. One expression for each kind is quick to match."""

    ignores: bool
    kinds: list[tuple[bool, bool, re.Pattern[bytes]]]


class IgnoreFile:
    def __init__(self, content: bytes, folder: str, *, ignore_case: bool = False, sparing: Sequence[str] = ()) -> None:
        """Paths are absolute. A pattern that would ignore one of the folders in `sparing` is dropped."""
        self._start, self._flags = len(os.fsencode(folder.rstrip("/"))) + 1, re.IGNORECASE if ignore_case else 0
        patterns = [each for each in _parse(content) if not (each.ignores and self._matches_any(each, sparing))]
        self._groups = [self._group(ignores, list(run)) for ignores, run in groupby(patterns, lambda it: it.ignores)]

    def ignores(self, path: bytes, *, is_folder: bool) -> bool | None:
        """By the last pattern that matches. None if there is none."""
        path, name = path[self._start :], path.rpartition(b"/")[2]
        for group in reversed(self._groups):
            for only_folders, is_anchored, expression in group.kinds:
                if (is_folder or not only_folders) and expression.match(path if is_anchored else name):
                    return group.ignores
        return None

    def _group(self, ignores: bool, patterns: list[_Pattern]) -> _Group:
        kinds = groupby(sorted(patterns), lambda each: (each.only_folders, each.is_anchored))
        return _Group(
            ignores, [(*kind, re.compile(b"|".join(it.expression for it in run), self._flags)) for kind, run in kinds]
        )

    def _matches_any(self, pattern: _Pattern, folders: Sequence[str]) -> bool:
        paths = filter(None, (os.fsencode(folder)[self._start :] for folder in folders))
        return any(
            re.match(pattern.expression, path if pattern.is_anchored else path.rpartition(b"/")[2], self._flags)
            for path in paths
        )


def _parse(content: bytes) -> Iterator[_Pattern]:
    from wcmatch import glob  # it would slow the start of every command

    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):  # as Windows PowerShell's `>` writes it
        content = content.decode("utf-16", "replace").encode()
    for line in content.removeprefix(codecs.BOM_UTF8).split(b"\n"):
        if line.startswith(b"#") or not (trimmed := _LINE.fullmatch(line.removesuffix(b"\r"))):
            continue
        text = trimmed[1].removeprefix(b"!")
        body = text.removesuffix(b"/")
        tokens = _TOKEN.findall(body.removeprefix(b"/"))
        # No name has a slash, and in a set such as [^/] it parts nothing.
        parts = b"".join(each.replace(b"/", b"\0") if each[:1] == b"[" else each for each in tokens).split(b"/")
        parts = [b"**" if re.fullmatch(rb"\*\*+", part) else part for part in parts]
        if not all(parts) or {b"[", b"\\"} & set(tokens):  # to git, such a pattern matches nothing
            continue
        if parts[-1] == b"**":  # all that is in the folder, and not the folder itself
            parts.append(b"*")
        [expression], _ = glob.translate(b"/".join(parts), flags=glob.GLOBSTAR | glob.DOTGLOB | glob.FORCEUNIX)
        yield _Pattern(not line.startswith(b"!"), text != body, b"/" in body, expression)
