"""Folders that containers share, and that outlive them."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass

from plugins.errors import PluginError, RefusedError
from plugins.values import Workload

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


@dataclass(frozen=True, slots=True)
class FileInfo:
    path: str
    size: int
    modified: float  # seconds since 1970


class Workspaces(ABC):
    """An engine's workspaces. `workload` is that of the job that made one, and `workload.workspace` is its name.

    Paths are relative, with no empty part, "." or "..". No link is followed: a path with one raises `LinkError`.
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

    def is_empty(self, workload: Workload) -> bool:
        """Whether it holds nothing, not even a folder or a link. Retention keeps all that do not say so."""
        return False

    @abstractmethod
    def names(self, scope: str) -> Sequence[str]:
        """Every workspace of this installation in the scope."""

    @abstractmethod
    def remove(self, scope: str, name: str) -> None:
        """Return only once the workspace is gone. Repeatable."""


def printable(path: str) -> str:
    """A job may give a file a name that is not UTF-8."""
    return path.encode(errors="surrogateescape").decode(errors="replace")
