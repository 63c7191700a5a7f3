"""Workspaces as folders. Paths are opened a part at a time, so that a job cannot swap a link in meanwhile."""

import errno
import os
import stat
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from functools import partial
from posixpath import join, normpath

from plugins import archives
from plugins.archives import Entry, Kind
from plugins.errors import PluginError, RefusedError, UnreachableError
from plugins.process import packing, unpacking
from plugins.process.packing import FILE, FOLDER
from plugins.process.store import Store, delete_tree
from plugins.values import Workload
from plugins.workspaces import (
    BLOCK_BYTES,
    FileInfo,
    LinkError,
    NoSuchFileError,
    NotAFileError,
    Workspaces,
    exactly,
    open_file,
    own_errors_kept,
    printable,
    span,
)

REFUSALS = (errno.EACCES, errno.ELOOP, errno.ENOTDIR, errno.EISDIR, errno.ENOSPC, errno.EDQUOT)


class Folders(Workspaces):
    def __init__(self, store: Store) -> None:
        self._store = store

    def create(self, workload: Workload) -> None:
        with _explaining(""):
            self._store.prepare()
            (self._store.workspaces / workload.workspace).mkdir(parents=True, exist_ok=True)

    def write(self, workload: Workload, path: str, size: int, blocks: Iterable[bytes]) -> None:
        with suppress(NoSuchFileError), self._parent(workload, path) as (folder, name):
            if not stat.S_ISREG(_status(folder, name, path).st_mode):
                raise NotAFileError(path)
        self.unpack(workload, archives.write([(open_file(path, size), blocks)]))

    def read(self, workload: Workload, path: str) -> AbstractContextManager[tuple[int, Iterator[bytes]]]:
        return self.read_range(workload, path)

    @contextmanager
    def read_range(
        self, workload: Workload, path: str, start: int = 0, end: int | None = None
    ) -> Iterator[tuple[int, Iterator[bytes]]]:
        with self._parent(workload, path) as (folder, name), ExitStack() as stack:
            if not stat.S_ISREG(_status(folder, name, path).st_mode):
                raise NotAFileError(path)
            stack.callback(os.close, file := os.open(name, FILE, dir_fd=folder))
            first, count = span(size := os.fstat(file).st_size, start, end)
            os.lseek(file, first, os.SEEK_SET)
            yield size, exactly(iter(partial(os.read, file, BLOCK_BYTES), b""), count, path)

    @contextmanager
    def pack(self, workload: Workload, path: str) -> Iterator[Iterator[bytes]]:
        with self._parent(workload, path or ".") as (folder, name):
            os.lstat(name, dir_fd=folder)
            with closing(packing.members(folder, name, path)) as members:
                yield archives.write(members)

    def unpack(self, workload: Workload, archive: Iterable[bytes]) -> None:
        with own_errors_kept(archive) as blocks, self._parent(workload, "") as (top, _):
            try:
                unpacking.unpack(top, self._store.uploads / workload.workspace, blocks)
            except OSError as error:
                if error.errno not in (*REFUSALS, errno.EPERM, errno.EXDEV, errno.ENAMETOOLONG, errno.EMLINK):
                    raise
                raise RefusedError(f"the upload cannot be written: {error.strerror}") from None

    def entries(self, workload: Workload, path: str) -> Generator[Entry, None, None]:
        with self._parent(workload, path or ".") as (parent, name), ExitStack() as stack:
            _status(parent, name, path)
            if (entry := packing.describe(parent, name, path)).kind is not Kind.FOLDER:
                yield entry
                return
            stack.callback(os.close, folder := os.open(name, FOLDER, dir_fd=parent))
            for each in packing.names_in(folder):
                with suppress(FileNotFoundError):
                    yield packing.describe(folder, each, join(path, each))

    def files(self, workload: Workload, path: str) -> Generator[FileInfo, None, None]:
        with self._parent(workload, path or ".") as (folder, name):
            if stat.S_ISREG((status := _status(folder, name, path)).st_mode):
                yield FileInfo(path, status.st_size, status.st_mtime)
            if not stat.S_ISDIR(status.st_mode):
                return
            for place, folders, names, descriptor in os.fwalk(name, dir_fd=folder):
                folders.sort()
                for each in sorted(names):
                    with suppress(FileNotFoundError):
                        if stat.S_ISREG((status := os.lstat(each, dir_fd=descriptor)).st_mode):
                            found = normpath(join(path.rpartition("/")[0], place, each))
                            yield FileInfo(printable(found), status.st_size, status.st_mtime)

    def delete(self, workload: Workload, paths: Iterable[str]) -> None:
        for path in paths:
            with suppress(PluginError), self._parent(workload, path) as (folder, name):
                is_folder = stat.S_ISDIR(os.lstat(name, dir_fd=folder).st_mode)
                (os.rmdir if is_folder else os.unlink)(name, dir_fd=folder)

    def is_empty(self, workload: Workload) -> bool:
        with self._parent(workload, "") as (folder, _), os.scandir(folder) as entries:
            return next(entries, None) is None

    def names(self, scope: str) -> Sequence[str]:
        return [folder.name for folder in self._store.workspaces.glob("*")]

    def remove(self, scope: str, name: str) -> None:
        with _explaining(""):
            delete_tree(self._store.workspaces / name)
            delete_tree(self._store.uploads / name)

    @contextmanager
    def _parent(self, workload: Workload, path: str) -> Iterator[tuple[int, str]]:
        *parts, name = path.split("/")
        with _explaining(path), ExitStack() as stack:
            stack.callback(os.close, folder := os.open(self._store.workspaces / workload.workspace, FOLDER))
            for part in parts:
                if not stat.S_ISDIR(_status(folder, part, path).st_mode):
                    raise NotAFileError(path)
                stack.callback(os.close, folder := os.open(part, FOLDER, dir_fd=folder))
            yield folder, name


def _status(folder: int, name: str, path: str) -> os.stat_result:
    status = os.lstat(name, dir_fd=folder)
    if stat.S_ISLNK(status.st_mode):
        raise LinkError(path)
    return status


@contextmanager
def _explaining(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if path and error.errno == errno.ENOENT:
            raise NoSuchFileError(path) from None
        if path and error.errno in REFUSALS:
            raise RefusedError(f"{path!r}: {error.strerror}") from None
        raise UnreachableError(f"cannot use the workspace's folder: {error}") from None
