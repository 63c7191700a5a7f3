"""The entries of a local tree. Each is reached through its open folder, so that no link is ever followed."""

import os
import stat
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from resman.client.progress import Progress

# The server refuses a whole archive for one path beyond these.
MAX_DEPTH = 128
MAX_PATH_BYTES = 3072

_SPECIAL = {stat.S_IFIFO: "a named pipe", stat.S_IFSOCK: "a socket"}


@dataclass(frozen=True, slots=True)
class LocalEntry:
    """A file, a folder or a link. It can be opened until the next entry is taken."""

    path: str  # in the archive
    local: str  # as the user would name it
    status: os.stat_result
    _name: str
    _folder: int | None

    def open(self) -> int:
        # Without O_NONBLOCK, a file that has just been replaced by a named pipe would block for ever.
        return os.open(self._name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=self._folder)

    def read_link(self) -> str:
        return os.readlink(self._name, dir_fd=self._folder)


class Selection:
    """Chooses among the entries of one folder. This one takes them all."""

    def takes(self, entry: LocalEntry) -> bool:
        return True

    def enter(self, folder: LocalEntry, descriptor: int) -> tuple["Selection", Collection[str]]:
        """For a folder that it has taken: what chooses there, and from which names."""
        return self, os.listdir(descriptor)


EVERYTHING = Selection()


def walk(
    source: str | os.PathLike[str], path: str, progress: Progress, selection: Selection = EVERYTHING
) -> Iterator[LocalEntry]:
    """`source` under the name `path`, and all below it, parents first. With no `path`, only what is below it.

    `source` itself may be a link, since the user named it. What cannot be copied goes to `progress.skipped`.
    """
    return _walk(None, os.path.realpath(source), os.fspath(source), path, progress, selection)


def _walk(
    folder: int | None, name: str, local: str, path: str, progress: Progress, selection: Selection
) -> Iterator[LocalEntry]:
    if path.count("/") >= MAX_DEPTH or len(os.fsencode(path)) > MAX_PATH_BYTES:
        progress.skip(local, f"Its path would have more than {MAX_DEPTH} parts or {MAX_PATH_BYTES:,} bytes")
        return
    try:
        status = os.stat(name, dir_fd=folder, follow_symlinks=False)
    except OSError as error:
        progress.skip(local, error)
        return
    entry, kind = LocalEntry(path, local, status, name, folder), stat.S_IFMT(status.st_mode)
    if path and not selection.takes(entry):
        return
    if kind == stat.S_IFDIR:
        yield from _walk_folder(entry, progress, selection)
    elif kind in {stat.S_IFREG, stat.S_IFLNK}:
        yield entry
    else:
        progress.skip(local, f"It is {_SPECIAL.get(kind, 'a device')}")


def _walk_folder(entry: LocalEntry, progress: Progress, selection: Selection) -> Iterator[LocalEntry]:
    folder = None
    try:
        try:
            folder = entry.open()
            selection, names = selection.enter(entry, folder)
        except OSError as error:
            progress.skip(entry.local, error)
            return
        if entry.path:
            yield entry
        local, prefix = entry.local.rstrip("/"), entry.path and f"{entry.path}/"
        for name in sorted(names, key=os.fsencode):
            yield from _walk(folder, name, f"{local}/{name}", prefix + name, progress, selection)
    finally:
        if folder is not None:
            os.close(folder)
