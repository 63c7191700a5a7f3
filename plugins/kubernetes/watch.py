"""Follows the Pods of one namespace."""

import json
from collections.abc import Iterator
from http import HTTPStatus
from threading import Event

from urllib3.exceptions import HTTPError, ReadTimeoutError

from plugins.kubernetes.client import ApiError, Client, Json
from plugins.streams import interrupted_by

WATCH_SECONDS = 30  # the server ends each request after this long, so a longer silence is a dead link
SILENCE_SECONDS = WATCH_SECONDS + 5
PAUSE_SECONDS = 0.2  # between requests, in case they end at once


class PodWatch:
    def __init__(self, client: Client, path: str, selector: str, stop: Event) -> None:
        self._client, self._path, self._selector, self._stop = client, path, selector, stop
        self._version = ""

    def changes(self) -> Iterator[tuple[Json, bool]]:
        """Yield each Pod, and whether it has vanished: all at first and after the version expires, then as they change.

        One that vanishes while the version is expired is missed.
        """
        while not self._stop.is_set():
            try:
                if not self._version:
                    yield from self._list()
                yield from self._follow()
            except ApiError as error:
                if error.code != HTTPStatus.GONE:
                    raise
                self._version = ""
            self._stop.wait(PAUSE_SECONDS)

    def _list(self) -> Iterator[tuple[Json, bool]]:
        for page in self._client.pages(self._path, labelSelector=self._selector):
            self._version = page["metadata"]["resourceVersion"]
            yield from ((pod, False) for pod in page["items"])

    def _follow(self) -> Iterator[tuple[Json, bool]]:
        query: dict[str, str | int] = {
            "watch": "true",
            "labelSelector": self._selector,
            "resourceVersion": self._version,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": WATCH_SECONDS,
        }
        with (
            self._client.open("GET", self._path, None, query, SILENCE_SECONDS) as reply,
            interrupted_by(self._stop, reply),
        ):
            held = b""
            try:
                for block in reply.stream():
                    *lines, held = (held + block).split(b"\n")
                    for event in map(json.loads, filter(None, lines)):
                        if event["type"] == "ERROR":
                            raise ApiError(event["object"])
                        self._version = event["object"]["metadata"]["resourceVersion"]
                        if event["type"] != "BOOKMARK":
                            yield event["object"], event["type"] == "DELETED"
            except ReadTimeoutError:
                return
            except (HTTPError, OSError):
                if not self._stop.is_set():
                    raise
