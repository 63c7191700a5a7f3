"""Workspaces as volumes. Files pass through the archive API of a container that is never started.

Its image is empty, so even a link that appears after its path was checked leads to nothing but the volume.
"""

import base64
import json
import secrets
import tarfile
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from http import HTTPStatus
from itertools import accumulate, chain
from posixpath import join
from typing import IO, cast

from docker.errors import APIError, NotFound

from plugins.docker.client import Client, describe_error
from plugins.docker.containers import volume_mount
from plugins.errors import CannotRunError, UnreachableError
from plugins.values import Workload
from plugins.workspaces import (
    BLOCK_BYTES,
    LABEL,
    OWNER_LABEL,
    FileInfo,
    LinkError,
    NoSuchFileError,
    NotAFileError,
    Workspaces,
    printable,
)

EMPTY_IMAGE = "resman-workspace:empty"
TOP = "workspace"
# Go's os.FileMode, in which the engine describes a path.
IS_FOLDER, IS_LINK, IS_NOT_REGULAR = 1 << 31, 1 << 27, 0x8F280000
END_OF_ARCHIVE = bytes(2 * tarfile.BLOCKSIZE)
LIST_SECONDS = 60


def check_volume(client: Client, name: str) -> None:
    """Docker would make an empty one in the place of a missing volume."""
    try:
        client.inspect_volume(name)
    except NotFound:
        raise CannotRunError(f"the workspace's volume {name} was removed") from None


class Volumes(Workspaces):
    def __init__(self, calling: Callable[[], AbstractContextManager[Client]], installation: str) -> None:
        self._calling, self._installation = calling, installation

    def create(self, workload: Workload) -> None:
        with self._calling() as client:
            client.create_volume(workload.workspace, labels=self._labels(workload.workspace))
        with self._helper(workload) as (client, helper):
            client.put_archive(helper, f"/{TOP}", _header(".") + END_OF_ARCHIVE)
            if (_mode(client, helper, "") or 0) & 0o777 != 0o777:  # some engines pass over an archive's "."
                client.put_archive(helper, "/", _header(TOP) + END_OF_ARCHIVE)

    def write(self, workload: Workload, path: str, size: int, blocks: Iterable[bytes]) -> None:
        with self._helper(workload) as (client, helper):
            steps, modes = _steps(path), _modes(client, helper, path)
            if len(modes) == len(steps) and modes[-1] & IS_NOT_REGULAR:
                raise NotAFileError(path)
            headers = [*(_header(folder) for folder in steps[len(modes) : -1]), _header(path, size)]
            archive = chain(headers, blocks, [bytes(-size % tarfile.BLOCKSIZE) + END_OF_ARCHIVE])
            client.put_archive(helper, f"/{TOP}", archive)

    @contextmanager
    def read(self, workload: Workload, path: str) -> Iterator[tuple[int, Iterator[bytes]]]:
        with self._archive(workload, path, of_file=True) as archive:
            member = archive.next()
            if not member or not member.isreg() or not (file := archive.extractfile(member)):
                raise NotAFileError(path)
            yield member.size, iter(partial(file.read, BLOCK_BYTES), b"")

    def files(self, workload: Workload, path: str) -> Generator[FileInfo, None, None]:
        """The engine cannot list a folder, so this reads past the content of its files."""
        sizes: dict[str, int] = {}
        give_up_at = time.monotonic() + LIST_SECONDS
        with self._archive(workload, path) as archive:
            for member in archive:
                if time.monotonic() > give_up_at:
                    raise UnreachableError(f"Docker took over {LIST_SECONDS} s to read the folder: list a smaller one")
                if member.isreg() or (member.islnk() and member.linkname in sizes):
                    sizes[member.name] = member.size if member.isreg() else sizes[member.linkname]
                    found = f"{path}/{member.name.partition('/')[2]}".strip("/")
                    yield FileInfo(printable(found), sizes[member.name], member.mtime)

    def is_empty(self, workload: Workload) -> bool:
        with self._archive(workload, "") as archive:
            return not any(member.name.strip("/") != TOP for member in archive)

    def names(self, scope: str) -> Sequence[str]:
        with self._calling() as client:
            volumes = client.volumes(filters={"label": f"{OWNER_LABEL}={self._installation}"})["Volumes"]
        return [volume["Name"] for volume in volumes or ()]

    def remove(self, scope: str, name: str) -> None:
        labels = [f"{key}={value}" for key, value in self._labels(name).items()]
        with self._calling() as client:
            for helper in client.containers(all=True, filters={"label": labels}):
                with suppress(NotFound):
                    client.remove_container(helper["Id"], force=True)
            with suppress(NotFound):
                client.remove_volume(name)

    def _labels(self, name: str) -> dict[str, str]:
        return {OWNER_LABEL: self._installation, LABEL: name}

    @contextmanager
    def _helper(self, workload: Workload) -> Iterator[tuple[Client, str]]:
        """One for each call, as the engine locks a container for as long as a copy takes."""
        volume = workload.workspace
        request = {
            "Image": EMPTY_IMAGE,
            "Cmd": ["never-started"],
            "Labels": self._labels(volume),
            "HostConfig": {"NetworkMode": "none", "Mounts": [volume_mount(volume, f"/{TOP}")]},
        }
        name = f"{volume}-files-{secrets.token_hex(4)}"
        with self._calling() as client:
            check_volume(client, volume)
            try:
                helper = client.create_container_from_config(request, name)["Id"]
            except NotFound:
                client.import_image_from_data(_header(TOP) + END_OF_ARCHIVE, *EMPTY_IMAGE.split(":"))
                helper = client.create_container_from_config(request, name)["Id"]
            try:
                yield client, helper
            finally:
                with suppress(APIError):  # then it goes with its volume
                    client.remove_container(helper, force=True)

    @contextmanager
    def _archive(self, workload: Workload, path: str, *, of_file: bool = False) -> Iterator[tarfile.TarFile]:
        with self._helper(workload) as (client, helper):
            modes = _modes(client, helper, path)
            if len(modes) < len(_steps(path)):
                raise NoSuchFileError(path)
            if of_file and modes[-1] & IS_NOT_REGULAR:
                raise NotAFileError(path)
            query, headers = {"path": f"/{TOP}/{path}".rstrip("/")}, {"Accept-Encoding": "identity"}
            try:
                with (
                    client.open_stream("GET", f"/containers/{helper}/archive", query, headers=headers) as stream,
                    tarfile.open(fileobj=cast(IO[bytes], stream), mode="r|", bufsize=BLOCK_BYTES // 4) as archive,
                ):
                    yield archive
            except tarfile.TarError as error:
                raise UnreachableError(f"Docker's copy broke off: {describe_error(error)}") from None


def _steps(path: str) -> list[str]:
    return list(accumulate(path.split("/"), join)) if path else []


def _modes(client: Client, helper: str, path: str) -> list[int]:
    """The mode of each step of the path, as far as they exist."""
    modes: list[int] = []
    for step in _steps(path):
        if (mode := _mode(client, helper, step)) is None:
            break
        if mode & IS_LINK:
            raise LinkError(path)
        if step != path and not mode & IS_FOLDER:
            raise NotAFileError(path)
        modes.append(mode)
    return modes


def _mode(client: Client, helper: str, path: str) -> int | None:
    try:
        with client.open_stream("HEAD", f"/containers/{helper}/archive", {"path": f"/{TOP}/{path}"}) as reply:
            return json.loads(base64.b64decode(reply.headers["X-Docker-Container-Path-Stat"]))["mode"]
    except APIError as error:
        if error.status_code != HTTPStatus.NOT_FOUND:
            raise
        return None


def _header(path: str, size: int | None = None) -> bytes:
    """A file's, or without a size a folder's."""
    member = tarfile.TarInfo(path)
    member.type, member.mode = (tarfile.DIRTYPE, 0o777) if size is None else (tarfile.REGTYPE, 0o666)
    member.size, member.mtime = size or 0, int(time.time())
    return member.tobuf(encoding="utf-8")
