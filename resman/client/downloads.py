"""Fetching a file or a folder as one stream. A folder that breaks off is fetched again, and a file is resumed."""

import dataclasses
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

import httpx

from resman.client.archives import BrokenArchiveError, Kind, Member, extract, read_members
from resman.client.archives.extraction import OVERWRITING, Placement
from resman.client.errors import ApiError, ConflictError, UnreachableError
from resman.client.paths import check_path, file_route
from resman.client.progress import Progress
from resman.client.transport import TRANSFER_TIMEOUT, Patience, Transport

_BREAKS = (httpx.RequestError, BrokenArchiveError)
_RANGE_NOT_SATISFIABLE = 416
_OWN_DESCRIPTORS = ("/dev/stdout", "/dev/stderr", "/dev/fd/", "/proc/self/fd/")


@dataclass(frozen=True, slots=True)
class Routes:
    """Where a tree of files is served."""

    archive: str  # takes `path=`
    files: str  # takes `/PATH`, and a range
    query: Mapping[str, Any] = field(default_factory=dict)  # for both


def download(
    transport: Transport,
    routes: Routes,
    path: str,
    target: str | os.PathLike[str],
    progress: Progress,
    *,
    keep_name: bool = False,
    placement: Placement = OVERWRITING,
) -> None:
    """A folder's contents go into `target`. A file becomes `target`, or goes into it if that is a folder or ends in /.

    With `keep_name`, both go into `target` under their own names. What cannot be copied goes to `progress.skipped`.
    """
    _Download(transport, routes, path and check_path(path), progress).run(os.fspath(target), keep_name, placement)


class _FileChangedError(UnreachableError):
    """The two parts of a resumed file would not belong together."""


class _Download:
    def __init__(self, transport: Transport, routes: Routes, path: str, progress: Progress) -> None:
        self._transport, self._routes, self._path, self._progress = transport, routes, path, progress
        self._patience = Patience(transport.retry_seconds)
        self._position = self._furthest = 0
        self._can_restart = True

    def run(self, target: str, keep_name: bool, placement: Placement) -> None:
        start, total = self._progress.mark(), self._progress.total
        is_new = not Path(target).exists()  # a try that breaks off makes it
        while True:
            self._position = 0
            try:
                with self._members() as members:
                    self._save(members, target, keep_name, placement, is_new)
                return
            except (*_BREAKS, _FileChangedError) as error:
                if not self._can_restart:
                    raise self._in_words(error) from error
                self._pause_or_raise(error)
                self._progress.rewind(start)
                self._progress.total = total

    @contextmanager
    def _members(self) -> Iterator[Iterator[Member]]:
        with self._transport.stream(
            self._routes.archive, params={"path": self._path, **self._routes.query}, timeout=TRANSFER_TIMEOUT
        ) as response:
            yield read_members(self._counted(response))

    def _counted(self, response: httpx.Response) -> Iterator[bytes]:
        for block in response.iter_bytes():
            self._position += len(block)
            yield block

    def _save(
        self, members: Iterator[Member], target: str, keep_name: bool, placement: Placement, is_new: bool
    ) -> None:
        first = next(members, None)
        is_folder = first is None or first.path != self._path or first.kind is Kind.FOLDER
        if first and not is_folder and first.kind is Kind.LINK and not keep_name:
            # As `target`, it would lead the next download to wherever the job had pointed it.
            raise ConflictError(
                f"{self._path!r} is a link to {first.target!r}. Name what it points to, or copy the link's folder."
            )
        if first and not is_folder and first.kind is Kind.FILE:
            if not keep_name:
                self._progress.total = self._progress.size + first.size
            members = self._one_file(first, members)
        elif first:
            members = chain([first], members)

        local, name = Path(target), self._path.rpartition("/")[2]
        if is_folder and not keep_name:
            name = ""
        elif not (keep_name or target.endswith("/") or local.is_dir()):
            if target.startswith(_OWN_DESCRIPTORS) or (local.exists() and not local.is_file()):
                self._pour(members, local)
                return
            local = local.resolve()  # a link that the user named stays a link
            local, name = local.parent, local.name
        extract(members, local, self._progress, top=self._path, name=name, adopts_top=is_new, placement=placement)

    def _pour(self, members: Iterator[Member], target: Path) -> None:
        """Into a pipe or a device, which must not be replaced, and cannot give back what it has got."""
        with target.open("ab") as file:
            for member in members:
                if member.kind is not Kind.FILE:
                    self._progress.skip(member.path, member.problem)
                    continue
                self._can_restart = False
                for piece in member.content:
                    file.write(piece)
                    self._progress.size += len(piece)
                self._progress.files += 1

    def _one_file(self, file: Member, rest: Iterator[Member]) -> Iterator[Member]:
        """The stream's members, where the file's content goes on by range if the stream breaks off."""
        broke_off = False

        def content() -> Iterator[bytes]:
            nonlocal broke_off
            got, pieces = 0, file.content
            while True:
                try:
                    for piece in pieces:
                        got += len(piece)
                        yield piece
                    if got == file.size:
                        break
                    raise BrokenArchiveError
                except _BREAKS as error:
                    self._pause_or_raise(error)
                    broke_off, pieces = True, self._range(got, file.size) if got < file.size else ()

        yield dataclasses.replace(file, content=content())
        if not broke_off:
            try:
                yield from rest
                return
            except _BREAKS as error:
                self._pause_or_raise(error)
        self._check_unchanged(file)

    def _range(self, start: int, size: int) -> Iterator[bytes]:
        route, headers = file_route(self._routes.files, self._path), {"Range": f"bytes={start}-"}
        query = self._routes.query
        try:
            with self._transport.stream(route, params=query, headers=headers, timeout=TRANSFER_TIMEOUT) as response:
                if response.headers.get("Content-Range") != f"bytes {start}-{size - 1}/{size}":
                    raise self._changed()
                yield from self._counted(response)
        except ApiError as error:
            if error.status == _RANGE_NOT_SATISFIABLE:
                raise self._changed() from error
            raise

    def _check_unchanged(self, file: Member) -> None:
        while True:
            position = self._position
            try:
                with self._members() as members:
                    now = next(members, None)
                break
            except _BREAKS as error:
                self._position = position
                self._pause_or_raise(error)
        if not now or (now.kind, now.size, now.modified) != (file.kind, file.size, file.modified):
            raise self._changed()

    def _changed(self) -> _FileChangedError:
        return _FileChangedError(f"The download of {self._path!r} broke off, and the file has changed since.")

    def _pause_or_raise(self, error: Exception) -> None:
        """A long download may break off any number of times, as long as it gets further."""
        if self._position > self._furthest:
            self._furthest, self._patience = self._position, Patience(self._transport.retry_seconds)
        self._patience.pause_or_raise(self._in_words(error))

    def _in_words(self, error: Exception) -> UnreachableError:
        if isinstance(error, _FileChangedError):
            return error
        return UnreachableError(
            f"The download from {self._transport.url} broke off: {str(error) or type(error).__name__}"
        )
