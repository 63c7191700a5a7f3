"""Reaches a volume through the archive API of a container that is never started.

Its image is empty, so even a link that appears after its path was checked leads to nothing but the volume.
"""

import base64
import json
import secrets
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import lru_cache
from http import HTTPStatus
from itertools import chain
from threading import Thread

from docker.errors import APIError, NotFound

from plugins import archives
from plugins.archives import Entry, Kind, Member
from plugins.archives.deferring import OWNER_MAY_LIST
from plugins.archives.members import to_bytes
from plugins.docker.client import CALL_ERRORS, Client, describe_error
from plugins.docker.containers import volume_mount
from plugins.errors import RefusedError
from plugins.shell.packing import check_is_no_draft, renamed
from plugins.workspaces import BLOCK_BYTES, InTheWayError, LinkError, NoSuchFileError, NotAFileError, open_file, steps

EMPTY_IMAGE = "resman-workspace:empty"
TOP = "workspace"
# Go's os.FileMode, in which the engine describes a path.
IS_FOLDER, IS_LINK, IS_NOT_REGULAR = 1 << 31, 1 << 27, 0x8F280000
REFUSALS = (
    *("cannot overwrite", "no space left", "quota exceeded", "name too long", "too many links", "file too large"),
    *("invalid ", "not permitted", "permission denied", "read-only file system"),
)


class ArchiveApi:
    def __init__(self, client: Client, helper: str) -> None:
        self._client, self._helper = client, helper

    def fill(self, members: Iterable[Member]) -> None:
        """Write in place into a volume that holds nothing else, and open its top."""
        # The top goes ahead alone: the engine starts its unpacking program on the first bytes, while the rest is read.
        top = archives.header(_open_folder(TOP)[0], gnu=True)
        put(self._client, self._helper, "/", chain([top], _at_root(_with_parents(members))))
        self.open_to_all()

    def open_to_all(self) -> None:
        if (self.mode("") or 0) & 0o777 == 0o777:  # again, it would take the top from the job's user
            return
        put(self._client, self._helper, f"/{TOP}", archives.write([_open_folder(".")], gnu=True))
        if (self.mode("") or 0) & 0o777 != 0o777:  # some engines pass over an archive's "."
            self._client.put_archive(self._helper, "/", _empty_top())

    def write(self, path: str, size: int, blocks: Iterable[bytes]) -> None:
        modes = self.modes(path)
        if len(modes) == len(steps(path)):
            _check_regular(modes[-1], path)
        folders = map(_open_folder, steps(path)[len(modes) : -1])
        self.put([*folders, (open_file(path, size), blocks)])

    def put(self, members: Iterable[Member]) -> None:
        put(self._client, self._helper, "/", _at_root(members))

    def for_every_user(self, members: Iterable[Member]) -> Iterator[Member]:
        """Make the members fit to be `put` in place through another container, as the engine locks each for a copy."""
        mode_of = lru_cache(1024)(self.mode)
        made: set[str] = set()
        for entry, content in members:
            for folder in steps(entry.path)[: None if entry.kind is Kind.FOLDER else -1]:
                if folder in made:
                    continue
                if folder.rpartition("/")[0] in made or (mode := mode_of(folder)) is None:
                    made.add(folder)
                    yield _open_folder(folder)
                elif not mode & IS_FOLDER:
                    raise LinkError(folder) if mode & IS_LINK else InTheWayError(folder)
            if entry.kind is not Kind.FOLDER:
                yield replace(entry, mode=entry.mode | (entry.mode >> 6) * 0o011), content

    @contextmanager
    def members(self, path: str) -> Iterator[Iterator[Member]]:
        """The engine leaves sockets out."""

        def rename(name: str) -> str:
            return f"{path}/{name.partition('/')[2]}".strip("/")

        query, headers = {"path": to_bytes(f"/{TOP}/{path}".rstrip("/"))}, {"Accept-Encoding": "identity"}
        with self._client.open_stream("GET", f"/containers/{self._helper}/archive", query, headers=headers) as stream:
            yield renamed(archives.read(iter(lambda: stream.read(BLOCK_BYTES), b"")), rename)

    @contextmanager
    def read(self, path: str) -> Iterator[tuple[int, Iterator[bytes]]]:
        _check_regular(self.find(path), path)
        with self.members(path) as members:
            entry, content = next(members, (None, ()))
            if entry is None or entry.kind is not Kind.FILE:
                raise NotAFileError(path)
            yield entry.size, iter(content)

    def find(self, path: str) -> int:
        """Its mode, which may be a link's."""
        if len(modes := self.modes(path)) < len(steps(path)):
            raise NoSuchFileError(path)
        return modes[-1] if path else IS_FOLDER

    def modes(self, path: str) -> list[int]:
        """The mode of each step of the path, as far as they exist."""
        modes: list[int] = []
        for step in steps(path):
            if (mode := self.mode(step)) is None:
                break
            if step != path and not mode & IS_FOLDER:
                raise LinkError(path) if mode & IS_LINK else NotAFileError(path)
            modes.append(mode)
        return modes

    def mode(self, path: str) -> int | None:
        try:
            return mode_in(self._client, self._helper, f"/{TOP}/{path}")
        except APIError as error:
            if error.status_code == HTTPStatus.INTERNAL_SERVER_ERROR and self._is_broken_link(path):
                return IS_LINK
            raise

    def _is_broken_link(self, path: str) -> bool:
        """The engine fails on a link that it cannot resolve, and only the answer to a GET says why."""
        try:
            with self.members(path):
                return False
        except APIError as error:
            return any(words in describe_error(error) for words in ("too many links", "not a directory"))


@contextmanager
def archive_api(client: Client, volume: str, labels: dict[str, str]) -> Iterator[ArchiveApi]:
    """One for each call, as the engine locks a container for as long as a copy takes."""
    request = {
        "Image": EMPTY_IMAGE,
        "Cmd": ["never-started"],
        "Labels": labels,
        "HostConfig": {"NetworkMode": "none", "Mounts": [volume_mount(volume, f"/{TOP}")]},
    }
    name = f"{volume}-files-{secrets.token_hex(4)}"
    try:
        helper = client.create_container_from_config(request, name)["Id"]
    except NotFound:
        client.import_image_from_data(_empty_top(), *EMPTY_IMAGE.split(":"))
        helper = client.create_container_from_config(request, name)["Id"]
    try:
        yield ArchiveApi(client, helper)
    finally:  # nothing needs to wait for its removal
        Thread(target=_remove, args=[client, helper], name="workspace-helper-removal", daemon=True).start()


def _remove(client: Client, helper: str) -> None:
    with suppress(*CALL_ERRORS):  # then it goes with its volume
        client.remove_container(helper, force=True)


def mode_in(client: Client, container_id: str, path: str) -> int | None:
    """None if the container has nothing at the path."""
    try:
        with client.open_stream("HEAD", f"/containers/{container_id}/archive", {"path": to_bytes(path)}) as reply:
            return json.loads(base64.b64decode(reply.headers["X-Docker-Container-Path-Stat"]))["mode"]
    except APIError as error:
        if error.status_code == HTTPStatus.NOT_FOUND:
            return None
        raise


def put(client: Client, container_id: str, folder: str, archive: Iterable[bytes]) -> None:
    query = {"path": folder, "noOverwriteDirNonDir": "true"}  # or a file would delete a folder in its way
    try:
        with client.open_stream("PUT", f"/containers/{container_id}/archive", query, body=iter(archive)) as reply:
            reply.read()
    except APIError as error:
        if any(words in describe_error(error) for words in REFUSALS):
            raise RefusedError(describe_error(error)) from None
        raise


def _check_regular(mode: int, path: str) -> None:
    if mode & IS_NOT_REGULAR:
        raise LinkError(path) if mode & IS_LINK else NotAFileError(path)


def _with_parents(members: Iterable[Member]) -> Iterator[Member]:
    """Checked, and with the modes that an upload through the shell gets."""
    checker = archives.Checker()
    for member, content in members:
        if entry := checker.check(member):
            check_is_no_draft(entry.path)
            yield from map(_open_folder, checker.new_parents)
            yield replace(entry, mode=entry.mode | OWNER_MAY_LIST) if entry.kind is Kind.FOLDER else entry, content


def _at_root(members: Iterable[Member]) -> Iterator[bytes]:
    """To be unpacked at the root, since the engine refuses a link that leads above the place where it unpacks."""
    return archives.write(map(_below_top, members), gnu=True)


def _below_top(member: Member) -> Member:
    entry, content = member
    target = f"{TOP}/{entry.target}" if entry.kind is Kind.HARD_LINK else entry.target
    return replace(entry, path=f"{TOP}/{entry.path}", target=target), content


def _open_folder(path: str) -> Member:
    return Entry(path, Kind.FOLDER, mode=0o777, modified=int(time.time())), ()


def _empty_top() -> bytes:
    return b"".join(archives.write([_open_folder(TOP)]))
