"""A container's result file, which lies in its own file system and is fetched through the archive API.

Putting a file into a container takes the engine as long as a tenth of a short job. So the file is in /tmp, where any
user can make it, and is made beforehand only where that is not so.
"""

import time
from contextlib import suppress
from http import HTTPStatus
from posixpath import normpath

from docker.errors import APIError

from plugins import archives
from plugins.archives import Entry, Kind
from plugins.docker.archive_api import IS_FOLDER, mode_in, put
from plugins.docker.client import Client, describe_error
from plugins.docker.refusals import is_refusal
from plugins.errors import RefusedError
from plugins.results import NOT_A_FILE, UnreadableResultError, check_size
from plugins.values import Workload

NAME = ".resman-result.json"  # `rm -r /tmp/*` leaves it
USUAL_PATH = f"/tmp/{NAME}"
OPEN_FOLDER = IS_FOLDER | 0o777
MAX_REMEMBERED = 1_000


def path_of(workload: Workload) -> str:
    """Other containers may share a /tmp that is mounted."""
    return f"/{NAME}" if any(normpath(mount.path) == "/tmp" for mount in workload.mounts) else USUAL_PATH


class ResultFiles:
    def __init__(self) -> None:
        self._images_with_tmp: set[str | None] = set()

    def provide(self, client: Client, container_id: str, workload: Workload) -> None:
        """Make sure that the container's user can write it."""
        path = path_of(workload)
        if path == USUAL_PATH and workload.image in self._images_with_tmp:
            return
        try:
            if path == USUAL_PATH and (mode_in(client, container_id, "/tmp/.") or 0) & OPEN_FOLDER == OPEN_FOLDER:
                if len(self._images_with_tmp) >= MAX_REMEMBERED:
                    self.forget_images()
                self._images_with_tmp.add(workload.image)
            elif mode_in(client, container_id, path) is None:  # a container that was adopted may have run
                entry = Entry(path.lstrip("/"), Kind.FILE, mode=0o666, modified=int(time.time()))
                with suppress(RefusedError):
                    put(client, container_id, "/", archives.write([(entry, ())]))
        except APIError as error:
            if not is_refusal(error):  # otherwise the job runs all the same, and fails only if it writes a result
                raise

    def forget_images(self) -> None:
        self._images_with_tmp.clear()


def read(client: Client, container_id: str, workload: Workload) -> bytes:
    route, headers = f"/containers/{container_id}/archive", {"Accept-Encoding": "identity"}
    try:
        with client.open_stream("GET", route, {"path": path_of(workload)}, headers=headers) as stream:
            entry, content = next(archives.read(stream.stream()), (None, ()))
            if entry is None or entry.kind is not Kind.FILE:
                raise UnreadableResultError(NOT_A_FILE)
            check_size(entry.size)
            return b"".join(content)
    except APIError as error:
        if not is_refusal(error):
            raise
        words = describe_error(error)
        if error.status_code == HTTPStatus.NOT_FOUND and NAME in words:
            return b""
        raise UnreadableResultError(f"could not be fetched: {words}") from None
