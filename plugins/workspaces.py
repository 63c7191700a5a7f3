"""Folders that containers share, and that outlive them."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from dataclasses import dataclass
from itertools import accumulate
from posixpath import join

from plugins import archives
from plugins.archives import Entry, Kind, Member
from plugins.archives.members import failure
from plugins.errors import PluginError, RefusedError, UnreachableError
from plugins.values import ContainerSpec, Workload

VARIABLE = "RESMAN_WORKSPACE"
MOUNT_PATH = "/resman/workspace"  # not /workspace, where many images keep their own code
LABEL = "resman.workspace"
# Not the containers' label, or a helper would be taken for a stray attempt.
OWNER_LABEL = "resman.workspace-installation"
BLOCK_BYTES = 1024**2


class NoSuchFileError(PluginError):
    def __init__(self, path: str) -> None:
        super().__init__(f"the workspace has no {path!r}")


class LinkError(RefusedError):
    def __init__(self, path: str) -> None:
        super().__init__(f"{path!r} is or passes through a link, and links are not followed")


class NotAFileError(RefusedError):
    def __init__(self, path: str) -> None:
        super().__init__(f"{path!r} is not a regular file, or lies below something that is not a folder")


class InTheWayError(RefusedError):
    def __init__(self, path: str) -> None:
        super().__init__(f"{path!r} is a folder on one side and not on the other, and neither replaces the other")


@dataclass(frozen=True, slots=True)
class FileInfo:
    path: str
    size: int
    modified: float  # seconds since 1970


class Workspaces(ABC):
    """An engine's workspaces. `workload` is that of the job that made one, and `workload.workspace` is its name.

    Paths are relative, with no empty part, "." or "..". No link is followed: a path with one raises `LinkError`.
    The defaults of `pack`, `unpack` and `entries` are built on the abstract methods, so they know only regular files.
    """

    @abstractmethod
    def create(self, workload: Workload) -> None:
        """Make the folder, writable by every user. Repeatable. May raise `MustWaitError` or `CannotRunError`."""

    @abstractmethod
    def write(self, workload: Workload, path: str, size: int, blocks: Iterable[bytes]) -> None:
        """Make or replace a file, and make its folders, all writable by every user. May raise `NotAFileError`."""

    @abstractmethod
    def read(self, workload: Workload, path: str) -> AbstractContextManager[tuple[int, Iterator[bytes]]]:
        """Open a file, for its size and its bytes. May raise `NoSuchFileError` or `NotAFileError`."""

    @abstractmethod
    def files(self, workload: Workload, path: str) -> Generator[FileInfo, None, None]:
        """Yield the regular files at or below the path ("" is the top). May raise `NoSuchFileError`."""

    def read_range(
        self, workload: Workload, path: str, start: int = 0, end: int | None = None
    ) -> AbstractContextManager[tuple[int, Iterator[bytes]]]:
        """Open a file, for its whole size and exactly `content[start:end]`. A negative start counts from its end."""
        return _skipping(self.read(workload, path), path, start, end)

    def entries(self, workload: Workload, path: str) -> Generator[Entry, None, None]:
        """Yield what lies directly in the folder, in any order, or else the file itself. Paths begin at the top.

        May raise `NoSuchFileError`.
        """
        folders, start = set(), len(path) + bool(path)
        with closing(self.files(workload, path)) as files:
            for file in files:
                if (slash := file.path.find("/", start)) < 0:
                    yield Entry(file.path, size=file.size, modified=int(file.modified))
                elif (folder := file.path[:slash]) not in folders:
                    folders.add(folder)
                    yield Entry(folder, Kind.FOLDER, mode=0o755, modified=int(file.modified))

    def tree(self, workload: Workload, path: str) -> Generator[Entry, None, None]:
        """As `entries` of a folder below the top, with all that is further down. No link is followed."""
        folders = [path]
        while folders:
            for entry in list(self.entries(workload, folders.pop())):
                yield entry
                if entry.kind is Kind.FOLDER:
                    folders.append(entry.path)

    @contextmanager
    def pack(self, workload: Workload, path: str) -> Iterator[Iterator[bytes]]:
        """Open a tar of the path and all below it. Members are named from the top, and follow their folder's.

        Neither the top nor a folder above the path is a member. A path that is itself a link is packed as one, and what
        cannot be copied is a member of `Kind.OTHER`. Entering may raise `NoSuchFileError`.
        """
        with closing(self.files(workload, path)) as found:
            files = list(found)
        with closing(_one_by_one(self, workload, path, files)) as members:
            yield archives.write(members)

    def pack_content(self, workload: Workload, path: str) -> AbstractContextManager[Iterator[bytes]]:
        """As `pack`, but the sockets inside a folder need not be named, where that would take time."""
        return self.pack(workload, path)

    def unpack(self, workload: Workload, archive: Iterable[bytes]) -> None:
        """Add a tar's members, named from the top, for the job's user to read and write. Repeatable.

        Files and links replace files and links. Missing parents are made, writable by every user, and a folder that
        every user may write stays so. May raise `BadArchiveError` or `InTheWayError`, and passes on what `archive`
        raises. Where the runtime allows it, nothing has changed by then.
        """
        link = ""
        for entry, content in archives.checked(archives.read(archive)):
            if entry.kind is Kind.FILE:
                self.write(workload, entry.path, entry.size, content)
            elif entry.kind is Kind.HARD_LINK:
                with self.read(workload, entry.target) as (size, blocks):
                    self.write(workload, entry.path, size, blocks)
            elif entry.kind is Kind.LINK:
                link = link or entry.path
        if link:  # what has been written cannot be taken back, so let the rest arrive
            raise RefusedError(f"{link!r} is a link, and this runtime's workspaces take none. The files have arrived")

    def create_with(self, workload: Workload, archive: Callable[[], Iterable[bytes]]) -> None:
        """`create`, and then `unpack`. Nothing uses the folder until this has returned, so it may write in place."""
        self.create(workload)
        with own_errors_kept(archive()) as blocks:
            self.unpack(workload, blocks)

    def delete(self, workload: Workload, paths: Iterable[str]) -> None:  # noqa: B027
        """Delete these files, and these folders if they are empty, in order. Pass over what cannot be deleted.

        It only frees space, so by default they all stay.
        """

    def is_empty(self, workload: Workload) -> bool:
        """Whether it holds nothing, not even a folder or a link. Retention keeps all that do not say so."""
        return False

    @abstractmethod
    def names(self, scope: str) -> Sequence[str]:
        """Every workspace of this installation in the scope."""

    @abstractmethod
    def remove(self, scope: str, name: str) -> None:
        """Return only once the workspace is gone. Repeatable."""


@contextmanager
def _skipping(
    opening: AbstractContextManager[tuple[int, Iterator[bytes]]], path: str, start: int, end: int | None
) -> Iterator[tuple[int, Iterator[bytes]]]:
    with opening as (size, blocks):
        first, count = span(size, start, end)
        yield size, exactly(blocks, count, path, skip=first)


def _one_by_one(
    workspaces: Workspaces, workload: Workload, path: str, files: Iterable[FileInfo]
) -> Generator[Member, None, None]:
    folders = set()
    for file in files:
        modified = int(file.modified)
        for folder in steps(file.path)[path.count("/") : -1]:
            if folder not in folders:
                folders.add(folder)
                yield Entry(folder, Kind.FOLDER, mode=0o755, modified=modified), ()
        with ExitStack() as stack:
            try:
                size, blocks = stack.enter_context(workspaces.read_range(workload, file.path))
            except (NoSuchFileError, RefusedError) as error:
                yield failure(file.path, str(error))
            else:
                yield Entry(file.path, size=size, modified=modified), blocks


class _SourceError(Exception):
    pass


@contextmanager
def own_errors_kept(blocks: Iterable[bytes]) -> Iterator[Iterator[bytes]]:
    """What the caller's blocks raise comes out unchanged, and is not taken for an error of the runtime on its way."""
    errors: list[Exception] = []

    def guarded() -> Iterator[bytes]:
        try:
            yield from blocks
        except Exception as error:
            errors.append(error)
            raise _SourceError from error

    try:
        yield guarded()
    except Exception:  # whatever it has been turned into on its way
        if not errors:
            raise
    if errors:
        raise errors[0]


def working_dir(spec: ContainerSpec) -> str:
    """For a runtime that puts the workspace at `MOUNT_PATH`."""
    return spec.workload.working_dir if spec.starts_in is None else join(MOUNT_PATH, spec.starts_in).rstrip("/")


def open_file(path: str, size: int) -> Entry:
    """The file that `Workspaces.write` makes."""
    return Entry(path, size=size, mode=0o666, modified=int(time.time()))


def steps(path: str) -> list[str]:
    """The folders that lead to the path, and then the path."""
    return list(accumulate(path.split("/"), join)) if path else []


def span(size: int, start: int, end: int | None) -> tuple[int, int]:
    """Where a range of a file begins, and how many bytes it has."""
    wanted = range(size)[start:end]
    return wanted.start, len(wanted)


def exactly(blocks: Iterable[bytes], count: int, path: str, *, skip: int = 0) -> Iterator[bytes]:
    """A running job may make the file grow or shrink."""
    blocks = iter(blocks)
    while count:
        if (block := next(blocks, None)) is None:
            raise UnreachableError(f"{path!r} ended early: it may have shrunk while it was read")
        piece, skip = block[skip : skip + count], max(skip - len(block), 0)
        count -= len(piece)
        if piece:
            yield piece


def printable(path: str) -> str:
    """A job may give a file a name that is not UTF-8."""
    return path.encode(errors="surrogateescape").decode(errors="replace")
