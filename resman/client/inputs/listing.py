"""Reads a local file or folder into the pages that list it, with the digest of each chunk of its files."""

import hashlib
import json
import os
import stat
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from resman.client.archives import LocalEntry, Selection, walk
from resman.client.archives.walking import EVERYTHING
from resman.client.errors import IncompleteCopyError, InvalidError, Skipped
from resman.client.paths import check_path
from resman.client.progress import Progress

CHUNK_BYTES = 4 * 1024**2
# A page ends after a path whose checksum divides by PAGE_ODDS, so a new file changes its own page and seldom another.
PAGE_ODDS, LEAST_ENTRIES, MOST_ENTRIES, MOST_PAGE_BYTES = 48, 16, 512, 256 * 1024
MOST_INPUT_ENTRIES = 1_000_000
READINGS = 3
HELD_BYTES = 32 * 1024**2
KEEPS_CHANGING = "It keeps changing while it is being sent"


@dataclass(frozen=True, slots=True)
class Chunk:
    path: str
    offset: int
    size: int
    digest: str


class Page:
    """Kept compressed, since a tree may have a million files."""

    def __init__(self, lines: list[str], sizes: list[int]) -> None:
        text = f"[{','.join(lines)}]".encode()
        self.digest, self.length = hashlib.sha256(text).hexdigest(), len(text)
        self._compressed, self._sizes = zlib.compress(text, 1), json.dumps(sizes)

    def text(self) -> bytes:
        return zlib.decompress(self._compressed)

    def chunks(self) -> list[Chunk]:
        return [
            Chunk(entry["path"], offset, min(CHUNK_BYTES, size - offset), digest)
            for entry, size in zip(json.loads(self.text()), json.loads(self._sizes), strict=True)
            for offset, digest in zip(range(0, size, CHUNK_BYTES), entry.get("chunks", ()), strict=True)
        ]


class LocalInput:
    """A file or a folder that has been read, and its place in the workspace.

    A folder's contents go into the folder `path`. A file becomes `path`, or keeps its name if that ends with a slash.
    "." is the workspace's top, and without a `path` either keeps its own name there.

    Sockets, named pipes and devices are left out, and named in `progress.skipped`. Whatever else cannot be read raises
    `IncompleteCopyError`, since a job must not run on part of its input.
    """

    def __init__(
        self,
        source: str | os.PathLike[str],
        path: str | None = None,
        progress: Progress | None = None,
        selection: Selection = EVERYTHING,
    ) -> None:
        self.source, self._selection = os.fspath(source), selection
        self._real = Path(source).resolve(strict=True)
        self.name = os.fsencode(Path(source).absolute()).decode(errors="replace")
        if not (self._real.is_dir() or self._real.is_file()):
            raise InvalidError(f"{self.source} is neither a file nor a folder.")
        self.path, self._file_name = _place(Path(source), path, is_folder=self._real.is_dir())
        self.pages: list[Page] = []
        self.size = 0
        self._restless: set[str] = set()
        self._held: dict[str, bytes] = {}  # chunks of the restless files, by digest
        self._held_bytes = 0
        self._read(progress or Progress())

    def read_again(self, changed: Iterable[str]) -> None:
        """The files that have changed are now kept in memory as they are read, so that they cannot change again."""
        self._restless.update(changed)
        self._read(Progress())

    def content(self, chunk: Chunk) -> bytes:
        """What is there now, which may be something else or nothing. The server goes by its digest."""
        if held := self._held.get(chunk.digest):
            return held
        try:
            local = self._real if self._file_name else f"{self._real}/{chunk.path}"
            descriptor = os.open(local, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
            try:
                return os.pread(descriptor, chunk.size, chunk.offset)
            finally:
                os.close(descriptor)
        except OSError:
            return b""

    def local_path(self, path: str) -> str:
        return self.source if self._file_name else f"{self.source.rstrip('/')}/{path}"

    def _read(self, progress: Progress) -> None:
        self.pages, self.size, self._held, self._held_bytes = [], 0, {}, 0
        lines: list[str] = []
        sizes: list[int] = []
        length = 0
        for entry, size in self._entries(progress):
            lines.append(line := json.dumps(entry, separators=(",", ":")))
            sizes.append(size)
            length, self.size = length + len(line), self.size + size
            is_boundary = len(lines) >= LEAST_ENTRIES and zlib.crc32(os.fsencode(entry["path"])) % PAGE_ODDS == 0
            if is_boundary or len(lines) == MOST_ENTRIES or length >= MOST_PAGE_BYTES:
                self.pages.append(Page(lines, sizes))
                lines, sizes, length = [], [], 0
        if lines:
            self.pages.append(Page(lines, sizes))

    def _entries(self, progress: Progress) -> Iterator[tuple[dict[str, Any], int]]:
        faults = _Faults(progress)
        for count, local in enumerate(walk(self.source, self._file_name, faults, self._selection)):
            if count == MOST_INPUT_ENTRIES:
                raise InvalidError(f"{self.source} has more than {MOST_INPUT_ENTRIES:,} files and folders.")
            try:
                if self._is_folder(local):
                    yield _entry(local.path, "folder", local.status), 0
                    continue
                if stat.S_ISLNK(local.status.st_mode):
                    yield _entry(local.path, "link", local.status) | {"target": local.read_link()}, 0
                else:
                    yield self._file(local, progress)
                progress.files += 1
            except OSError as error:
                faults.skip(local.local, error)
        faults.raise_if_incomplete()

    def _is_folder(self, local: LocalEntry) -> bool:
        return stat.S_ISDIR(local.status.st_mode)

    def _file(self, local: LocalEntry, progress: Progress) -> tuple[dict[str, Any], int]:
        """One that grows meanwhile, as a log does, is taken as long as it was. After any other change it is reread."""
        descriptor, counted = local.open(), progress.size
        try:
            for _ in range(READINGS):
                if not stat.S_ISREG((before := os.fstat(descriptor)).st_mode):
                    break
                digests, size = [], 0
                for data in _contents(descriptor, before.st_size):
                    digests.append(hashlib.sha256(data).hexdigest())
                    progress.size = counted + (size := size + len(data))
                    if local.path in self._restless and self._held_bytes < HELD_BYTES:
                        self._held[digests[-1]] = data
                        self._held_bytes += len(data)
                after = os.fstat(descriptor)
                is_untouched = (after.st_ctime_ns, after.st_size) == (before.st_ctime_ns, size)
                if size == before.st_size and (
                    is_untouched or (after.st_size > size and _begins_with(descriptor, size, digests))
                ):
                    return _entry(local.path, "file", before) | {"chunks": digests}, size
        finally:
            os.close(descriptor)
        raise OSError(KEEPS_CHANGING)


class _Faults(Progress):
    """Keeps what could not be read, and passes on what has no content to send."""

    def __init__(self, progress: Progress) -> None:
        super().__init__()
        self._progress = progress

    def skip(self, path: str, reason: str | OSError) -> None:
        if isinstance(reason, str):
            self._progress.skip(path, reason)
        elif not isinstance(reason, FileNotFoundError):  # one that was deleted meanwhile is no part of the folder
            super().skip(path, reason)


def still_changing(local: LocalInput, paths: Iterable[str]) -> IncompleteCopyError:
    return IncompleteCopyError(tuple(Skipped(local.local_path(path), KEEPS_CHANGING) for path in sorted(paths)))


def _contents(descriptor: int, size: int) -> Iterator[bytes]:
    for offset in range(0, size, CHUNK_BYTES):
        yield os.pread(descriptor, min(CHUNK_BYTES, size - offset), offset)


def _begins_with(descriptor: int, size: int, digests: list[str]) -> bool:
    """A file that is longer now may also have been written anew."""
    return [hashlib.sha256(data).hexdigest() for data in _contents(descriptor, size)] == digests


def _entry(path: str, kind: str, status: os.stat_result) -> dict[str, Any]:
    return {"path": path, "type": kind, "mode": status.st_mode & 0o777, "modified": max(int(status.st_mtime), 0)}


def _place(source: Path, path: str | None, *, is_folder: bool) -> tuple[str, str]:
    """The folder of the workspace that takes the input, and a file's name there."""
    own_name = source.resolve().name if source.name == ".." else source.name
    if path is None:
        path = own_name
    folder = "" if path == "." else path.removeprefix("./").removesuffix("/")
    if folder or path == "/":
        check_path(folder or path)
    if is_folder:
        name = ""
    elif not folder or path.endswith("/"):
        name = own_name
    else:
        folder, _, name = folder.rpartition("/")
    if folder.encode(errors="ignore").decode() != folder:
        raise InvalidError(f"The folder that takes an input must have a name in UTF-8. Give {folder!a} another.")
    return folder, name
