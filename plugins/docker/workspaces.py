"""Workspaces as volumes.

The engine's archive API cannot rename, list or seek, so a BusyBox container does that. Without that image the API alone
must do: it writes in place, and since nothing can give the files to the job's user later, it opens them to every user.
"""

import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from dataclasses import replace
from functools import partial
from http import HTTPStatus
from posixpath import dirname

from docker.errors import APIError, NotFound

from plugins import archives
from plugins.archives import Entry, Kind, Member
from plugins.docker import helper_image, helper_shell, users
from plugins.docker.archive_api import IS_FOLDER, IS_LINK, IS_NOT_REGULAR, ArchiveApi, archive_api
from plugins.docker.attributes import DockerAttributes
from plugins.docker.client import Client
from plugins.errors import CannotRunError, RefusedError, UnreachableError
from plugins.shell import Execution, Shell
from plugins.shell.packing import ShrankError, past_shrunk_files
from plugins.values import Workload
from plugins.workspaces import (
    BLOCK_BYTES,
    LABEL,
    OWNER_LABEL,
    FileInfo,
    LinkError,
    Workspaces,
    own_errors_kept,
    printable,
    steps,
)

LIST_SECONDS = 60
REMOVAL_SECONDS = 30
PULL_AGAIN_SECONDS = 3600
MAX_REMEMBERED = 10_000
SKIP_BYTES = 32 * BLOCK_BYTES  # reading past this much costs less than starting a container
CLAIM = '[ $(stat -c %u .) != 0 ] || chown "$2" .; hand_over .'


def check_volume(client: Client, name: str) -> None:
    """Docker would make an empty one in the place of a missing volume."""
    try:
        client.inspect_volume(name)
    except NotFound:
        raise CannotRunError(f"the workspace's volume {name} was removed") from None


class Volumes(Workspaces):
    def __init__(
        self, calling: Callable[[], AbstractContextManager[Client]], attributes: DockerAttributes, installation: str
    ) -> None:
        self._calling, self._attributes, self._installation = calling, attributes, installation
        self._next_pull = 0.0
        self._claimed: set[str] = set()

    def create(self, workload: Workload) -> None:
        with self._creating(workload) as api:
            api.open_to_all()

    def create_with(self, workload: Workload, archive: Callable[[], Iterable[bytes]]) -> None:
        """One request to the engine fills it, which spares starting a container. `claim_for` hands the files over."""
        if self._shell(workload):
            # The engine refuses a link that leads far upwards, which the shell takes. Any other refusal comes again.
            with suppress(RefusedError), own_errors_kept(archive()) as blocks, self._creating(workload) as api:
                api.fill(archives.read(blocks))
                return
        super().create_with(workload, archive)

    def claim_for(self, workload: Workload, container_id: str) -> None:
        """Give the uploads to the container's user, if that is the first one other than root."""
        if not workload.workspace or workload.workspace in self._claimed:
            return
        with self._calling() as client:
            uid, gid = users.ids_of(client, container_id)
        if uid and (shell := self._shell(workload)):
            with suppress(RefusedError):  # the engine has no such id, as starting the container will say
                shell.run(CLAIM, "", f"{uid}:{gid}")
                if len(self._claimed) >= MAX_REMEMBERED:
                    self._claimed.clear()
                self._claimed.add(workload.workspace)

    def write(self, workload: Workload, path: str, size: int, blocks: Iterable[bytes]) -> None:
        if size <= BLOCK_BYTES:
            # A small new file cannot break off halfway, and spoils no old one. That spares starting a container.
            blocks = [b"".join(blocks)]
            with self._api(workload) as api:
                if len(api.modes(path)) < len(steps(path)):
                    api.write(path, size, blocks)
                    return
        with own_errors_kept(blocks) as guarded:
            if shell := self._shell(workload):
                shell.write(path, size, guarded)
                return
            with self._api(workload) as api:
                api.write(path, size, guarded)

    def unpack(self, workload: Workload, archive: Iterable[bytes]) -> None:
        with own_errors_kept(archive) as blocks:
            if shell := self._shell(workload):
                shell.unpack(blocks)
                return
            with self._api(workload) as api, self._api(workload) as other:
                api.put(other.for_every_user(archives.checked(archives.read(blocks))))

    @contextmanager
    def read(self, workload: Workload, path: str) -> Iterator[tuple[int, Iterator[bytes]]]:
        with self._api(workload) as api, api.read(path) as opened:
            yield opened

    def read_range(
        self, workload: Workload, path: str, start: int = 0, end: int | None = None
    ) -> AbstractContextManager[tuple[int, Iterator[bytes]]]:
        if not 0 <= start <= SKIP_BYTES and (shell := self._shell(workload)):
            return shell.read_range(path, start, end)
        return super().read_range(workload, path, start, end)

    @contextmanager
    def pack(self, workload: Workload, path: str) -> Iterator[Iterator[bytes]]:
        with past_shrunk_files(path, partial(self._members_without, workload, path)) as members:
            yield archives.write(members)

    @contextmanager
    def pack_content(self, workload: Workload, path: str) -> Iterator[Iterator[bytes]]:
        """Only a container of its own could find the sockets."""
        with past_shrunk_files(path, partial(self._members_without, workload, path, names_sockets=False)) as members:
            yield archives.write(members)

    def entries(self, workload: Workload, path: str) -> Generator[Entry, None, None]:
        if shell := self._shell(workload):
            yield from shell.entries(path)
            return
        with closing(self._read_past(workload, path)) as found:
            for entry in found:
                if dirname(entry.path) == path or (entry.path == path and entry.kind is not Kind.FOLDER):
                    yield entry

    def tree(self, workload: Workload, path: str) -> Generator[Entry, None, None]:
        if shell := self._shell(workload):
            return shell.tree(path)
        return (entry for entry in self._read_past(workload, path) if entry.path != path)

    def files(self, workload: Workload, path: str) -> Generator[FileInfo, None, None]:
        if shell := self._shell(workload):
            yield from shell.files(path)
            return
        with closing(self._read_past(workload, path)) as found:
            for entry in found:
                if entry.kind is Kind.FILE:
                    yield FileInfo(printable(entry.path), entry.size, entry.modified)

    def delete(self, workload: Workload, paths: Iterable[str]) -> None:
        if shell := self._shell(workload):
            shell.delete(paths)

    def is_empty(self, workload: Workload) -> bool:
        with self._api(workload) as api, api.members("") as members:
            return next(members, None) is None

    def names(self, scope: str) -> Sequence[str]:
        with self._calling() as client:
            volumes = client.volumes(filters={"label": f"{OWNER_LABEL}={self._installation}"})["Volumes"]
        return [volume["Name"] for volume in volumes or ()]

    def remove(self, scope: str, name: str) -> None:
        labels = [f"{key}={value}" for key, value in self._labels(name).items()]
        give_up_at = time.monotonic() + REMOVAL_SECONDS
        self._claimed.discard(name)
        with self._calling() as client:
            while helpers := client.containers(all=True, filters={"label": labels}):
                if time.monotonic() > give_up_at:
                    raise UnreachableError(f"a helper container still holds the volume {name}")
                for helper in helpers:
                    _remove_helper(client, helper["Id"])
            with suppress(NotFound):
                client.remove_volume(name)

    def _labels(self, name: str) -> dict[str, str]:
        return {OWNER_LABEL: self._installation, LABEL: name}

    def _creating(self, workload: Workload) -> AbstractContextManager[ArchiveApi]:
        with self._calling() as client:
            client.create_volume(workload.workspace, labels=self._labels(workload.workspace))
        return self._api(workload)

    @contextmanager
    def _api(self, workload: Workload) -> Iterator[ArchiveApi]:
        with self._calling() as client:
            check_volume(client, workload.workspace)
            with archive_api(client, workload.workspace, self._labels(workload.workspace)) as api:
                yield api

    def _shell(self, workload: Workload) -> Shell | None:
        with self._calling() as client:
            image = helper_image.held(client, self._attributes)
            if not image and time.monotonic() >= self._next_pull:
                try:
                    image = helper_image.provide(client, self._attributes)
                except CannotRunError:
                    self._next_pull = time.monotonic() + PULL_AGAIN_SECONDS
        return helper_shell.HelperShell(partial(self._execute, image, workload.workspace)) if image else None

    @contextmanager
    def _execute(self, image: str, volume: str, command: Sequence[str], stdin: bool) -> Iterator[Execution]:
        with self._calling() as client:
            check_volume(client, volume)
            with helper_shell.execute(client, image, volume, self._labels(volume), command) as execution:
                yield execution

    @contextmanager
    def _members_without(
        self, workload: Workload, path: str, files: Sequence[str], *, names_sockets: bool = True
    ) -> Iterator[Iterator[Member]]:
        """The archive API is the faster, but it can leave out no file, names no socket, and fails on some links."""
        with self._api(workload) as api:
            mode = api.find(path)
            may_need_shell = mode & IS_NOT_REGULAR and (names_sockets or files or not mode & IS_FOLDER)
            shell = self._shell(workload) if may_need_shell else None
            if shell and (files or not mode & IS_FOLDER):
                with shell.members_without(path, files) as members:
                    yield members
                return
            if files:
                raise ShrankError(files[-1])
            sockets = _meanwhile(partial(shell.left_out, path) if shell else list)
            with api.members(path) as members:

                def everything() -> Iterator[Member]:
                    yield from members
                    yield from sockets.result()

                yield everything()

    def _read_past(self, workload: Workload, path: str) -> Generator[Entry, None, None]:
        """List a folder by reading all of it."""
        sizes: dict[str, int] = {}
        give_up_at = time.monotonic() + LIST_SECONDS
        with self._api(workload) as api:
            if api.find(path) & IS_LINK:
                raise LinkError(path)
            with api.members(path) as members:
                for entry, _ in members:
                    if time.monotonic() > give_up_at:
                        raise UnreachableError(
                            f"Docker took over {LIST_SECONDS} s to read the folder: list a smaller one"
                        )
                    if entry.kind is Kind.FILE:
                        sizes[entry.path] = entry.size
                    is_file = entry.kind is Kind.HARD_LINK and entry.target in sizes
                    yield replace(entry, kind=Kind.FILE, size=sizes[entry.target], target="") if is_file else entry


def _meanwhile(work: Callable[[], list[Member]]) -> Future[list[Member]]:
    pool = ThreadPoolExecutor(1, "workspace-survey")
    outcome = pool.submit(work)
    pool.shutdown(wait=False)
    return outcome


def _remove_helper(client: Client, helper: str) -> None:
    try:
        client.remove_container(helper, force=True)
    except APIError as error:
        if error.status_code not in (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT):
            raise
        time.sleep(0.05)  # the engine is removing it
