"""Writing a stream's members into a local folder.

Each entry is reached through its open folder, so no link is followed, whether the stream brought it or it was there,
unless the `Placement` keeps it as a folder. A file gets its name only once it is whole.
"""

import errno
import os
import stat
import uuid
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import BinaryIO

from resman.client.archives.packing import BLOCK_BYTES
from resman.client.archives.reading import Kind, Member
from resman.client.progress import Progress

_NEW_FILE = os.O_WRONLY | os.O_CREAT | os.O_EXCL
_HOPELESS = {errno.ENOSPC, errno.EDQUOT, errno.EROFS}  # every later file would fail too


class Placement:
    """Decides about what is already there. This one replaces any file. A `path` is as the stream has it."""

    def place(self, folder: int, new: str, name: str, path: str) -> None:
        """Gives a whole file, which is called `new` in the open folder, its name."""
        os.replace(new, name, src_dir_fd=folder, dst_dir_fd=folder)

    def keeps_folder(self, path: str) -> bool:
        """Asked before a folder is made. True if the local one keeps its mode, and may be a link to a folder."""
        return False


OVERWRITING = Placement()


def extract(
    members: Iterable[Member],
    folder: Path,
    progress: Progress,
    *,
    top: str = "",
    name: str = "",
    adopts_top: bool = False,
    placement: Placement = OVERWRITING,
) -> None:
    """What the stream calls `top` becomes `name` in `folder`, or with no `name` the folder itself, which is made.

    The folder then takes the mode and time of `top` only if it `adopts_top`. What cannot be copied goes to
    `progress.skipped`.
    """
    folder.mkdir(parents=True, exist_ok=True)
    with _Folders(folder) as folders:
        _Extraction(folders, progress, top, name, adopts_top=adopts_top, placement=placement).run(members)


@dataclass(slots=True)
class _Folder:
    name: str
    descriptor: int
    metadata: tuple[int, float] | None = None  # the mode and time that it gets once it has been filled

    def will_have(self, metadata: tuple[int, float] | None = None) -> None:
        """By default what it has now. Until then its owner may fill it, and others may do no more than afterwards."""
        status = os.fstat(self.descriptor)
        present = stat.S_IMODE(status.st_mode)
        mode, modified = metadata or (present, status.st_mtime)
        mode |= present & (stat.S_ISGID | stat.S_ISVTX)  # a team's folder passes its group on by the first
        self.metadata = mode, modified
        if mode | stat.S_IRWXU != present:
            with suppress(OSError):
                os.fchmod(self.descriptor, mode | stat.S_IRWXU)


class _Folders(ExitStack):
    """The open folders from the target down to the one that is being filled."""

    def __init__(self, root: Path) -> None:
        super().__init__()
        self._open = [_Folder("", os.open(root, os.O_RDONLY | os.O_DIRECTORY))]
        self.followed: set[str] = set()  # the names in the target that may be links
        self.callback(self._leave, 0)

    def enter(self, parts: list[str]) -> _Folder:
        """Makes those that are missing."""
        shared = 0
        while shared < min(len(parts), len(self._open) - 1) and parts[shared] == self._open[shared + 1].name:
            shared += 1
        self._leave(shared + 1)
        for name in parts[shared:]:
            self._descend(name)
        return self._open[-1]

    def _descend(self, name: str) -> None:
        parent = self._open[-1].descriptor
        with suppress(FileExistsError):
            os.mkdir(name, dir_fd=parent)
        may_be_link = len(self._open) == 1 and name in self.followed
        flags = os.O_RDONLY | os.O_DIRECTORY | (0 if may_be_link else os.O_NOFOLLOW)
        try:
            folder = _Folder(name, os.open(name, flags, dir_fd=parent))
        except OSError as error:
            if error.errno in {errno.ELOOP, errno.ENOTDIR}:
                raise OSError(f"Here, {name!r} is a file or a link, and links are not followed") from error
            raise
        self._open.append(folder)
        folder.will_have()

    def _leave(self, depth: int) -> None:
        while len(self._open) > depth:
            folder = self._open.pop()
            if folder.metadata:
                _set_metadata(folder.descriptor, *folder.metadata)
            os.close(folder.descriptor)


class _Extraction:
    def __init__(
        self, folders: _Folders, progress: Progress, top: str, name: str, *, adopts_top: bool, placement: Placement
    ) -> None:
        self._folders, self._progress = folders, progress
        self._top, self._base = top.split("/") if top else [], [name] if name else []
        self._adopts_top, self._placement = adopts_top, placement
        self._temporary = f".resman-{uuid.uuid4().hex}"
        self._waiting: tuple[Member, int, str] | None = None  # is under the temporary name in that folder
        self._failed: set[str] = set()

    def run(self, members: Iterable[Member]) -> None:
        try:
            for member in members:
                # The server learns that a file shrank only while sending it, and says so in the next member.
                if self._waiting and not (member.problem and member.path == self._waiting[0].path):
                    self._rename()
                self._discard()
                with self._skipping_on_error(member):
                    self._add(member)
            self._rename()
        finally:
            self._discard()

    def _add(self, member: Member) -> None:
        if self._failed and self._is_below_a_failure(member.path):
            return
        if member.kind is Kind.OTHER:
            raise OSError(member.problem)
        parts, mode = self._place(member.path), member.mode & ~stat.S_IWOTH  # in a workspace, all may write
        if member.kind is Kind.FOLDER:
            if (is_kept := self._placement.keeps_folder(member.path)) and len(parts) == 1:
                self._folders.followed.add(parts[0])
            folder = self._folders.enter(parts)
            if parts or self._adopts_top:
                mode = folder.metadata[0] if is_kept and folder.metadata else mode
                folder.will_have((mode, member.modified))
            return
        if not parts:
            raise OSError("It is not a folder")
        with ExitStack() as stack:
            original = self._open_original(member.target, stack) if member.kind is Kind.HARD_LINK else None
            place = self._folders.enter(parts[:-1]).descriptor
            self._waiting = member, place, parts[-1]
            try:
                if original:
                    self._link_or_copy(*original, place, mode, member.modified)
                elif member.kind is Kind.LINK:
                    os.symlink(member.target, self._temporary, dir_fd=place)
                    with suppress(OSError, OverflowError):
                        os.utime(self._temporary, (member.modified,) * 2, dir_fd=place, follow_symlinks=False)
                else:
                    self._write(member.content, place, mode, member.modified)
            except (OSError, ValueError):
                self._discard()
                raise

    def _place(self, path: str) -> list[str]:
        parts = path.split("/")
        if parts[: len(self._top)] != self._top or {"", ".", ".."} & set(parts):
            raise OSError("Its name leads out of the folder")
        return self._base + parts[len(self._top) :]

    def _is_below_a_failure(self, path: str) -> bool:
        while path := path.rpartition("/")[0]:
            if path in self._failed:
                return True
        return False

    def _write(self, content: Iterable[bytes], folder: int, mode: int, modified: float) -> None:
        descriptor = os.open(self._temporary, _NEW_FILE, 0o600, dir_fd=folder)
        try:
            for piece in content:
                self._progress.size += len(piece)
                while piece:
                    piece = piece[os.write(descriptor, piece) :]
            _set_metadata(descriptor, mode, modified)
        finally:
            os.close(descriptor)

    def _open_original(self, path: str, stack: ExitStack) -> tuple[int, str]:
        """The folder and the name of the file that a hard link refers to."""
        if path in self._failed or self._is_below_a_failure(path) or not (parts := self._place(path)):
            raise OSError(f"It is another name of {path!r}, which was not copied")
        folder = os.dup(self._folders.enter(parts[:-1]).descriptor)
        stack.callback(os.close, folder)
        return folder, parts[-1]

    def _link_or_copy(self, folder: int, name: str, place: int, mode: int, modified: float) -> None:
        try:
            os.link(name, self._temporary, src_dir_fd=folder, dst_dir_fd=place, follow_symlinks=False)
        except OSError:  # some file systems have no hard links
            with _open(folder, name) as file:
                self._write(iter(partial(file.read, BLOCK_BYTES), b""), place, mode, modified)

    def _rename(self) -> None:
        if self._waiting:
            member, folder, name = self._waiting
            with self._skipping_on_error(member):
                self._placement.place(folder, self._temporary, name, member.path)
                self._progress.files += 1
                if member.kind is not Kind.HARD_LINK:  # renaming a file to another of its names leaves both
                    self._waiting = None

    def _discard(self) -> None:
        if self._waiting:
            with suppress(OSError):
                os.unlink(self._temporary, dir_fd=self._waiting[1])
            self._waiting = None

    @contextmanager
    def _skipping_on_error(self, member: Member) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError) as error:  # the latter for a NUL in a name
            if isinstance(error, OSError) and error.errno in _HOPELESS:
                raise OSError(error.errno, error.strerror, member.path) from error
            self._failed.add(member.path)
            self._progress.skip(member.path, error if isinstance(error, OSError) else "It has no valid name")


def _open(folder: int, name: str) -> BinaryIO:
    return os.fdopen(os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder), "rb")


def differs(folder: int, old: str, new: str) -> bool:
    try:
        was, now = (os.stat(name, dir_fd=folder, follow_symlinks=False) for name in (old, new))
    except FileNotFoundError:
        return False
    if (stat.S_IFMT(was.st_mode), was.st_size) != (stat.S_IFMT(now.st_mode), now.st_size):
        return True
    if stat.S_ISLNK(now.st_mode):
        return os.readlink(old, dir_fd=folder) != os.readlink(new, dir_fd=folder)
    with _open(folder, old) as one, _open(folder, new) as other:
        return any(block != other.read(BLOCK_BYTES) for block in iter(partial(one.read, BLOCK_BYTES), b""))


def _set_metadata(descriptor: int, mode: int, modified: float) -> None:
    """Some file systems keep neither, and only a folder's owner may set them."""
    with suppress(OSError):
        os.fchmod(descriptor, mode)
    with suppress(OSError, OverflowError, ValueError):
        os.utime(descriptor, (modified, modified))
