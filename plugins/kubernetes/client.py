"""Calls the API server in plain JSON, with timeouts, patience for 429, and fresh credentials after 401."""

import json
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from http import HTTPStatus
from typing import Any
from urllib.parse import urlencode, urlsplit

from urllib3 import BaseHTTPResponse, Timeout
from urllib3.exceptions import HTTPError, SSLError

from plugins.errors import UnreachableError
from plugins.kubernetes.attributes import KubernetesAttributes
from plugins.kubernetes.connection import Connection

Json = dict[str, Any]

CONNECT_SECONDS = 5
READ_SECONDS = 20
THROTTLED_SECONDS = 20  # how long one call waits in all for a server that says 429
PAGE_SIZE = 250
MAX_MESSAGE_CHARACTERS = 1000
REFUSALS = (400, 403, 404, 409, 410, 413, 422)


class ApiError(UnreachableError):
    """The API server itself refused the call. Where no caller knows better, it is tried again later."""

    def __init__(self, status: Json) -> None:
        # Later lines may hold a diff of the Pod, with its environment.
        super().__init__(status.get("message", "").partition("\n")[0][:MAX_MESSAGE_CHARACTERS])
        self.code: int = status.get("code", 0)
        self.reason: str = status.get("reason", "")


class Client:
    def __init__(self, attributes: KubernetesAttributes) -> None:
        self._attributes = attributes
        self._connection: Connection | None = None
        self._quiet_until = 0.0  # one thread's 429 holds back the others too

    @property
    def connection(self) -> Connection:
        connection = self._connection = self._connection or Connection(self._attributes)
        return connection

    def call(self, method: str, path: str, body: Json | None = None, **query: str | int) -> Json:
        with self.open(method, path, body, query) as reply:
            try:
                return json.loads(reply.read())
            except ValueError:
                raise UnreachableError(f"{self._where()} did not answer in JSON") from None

    def find(self, path: str) -> Json | None:
        try:
            return self.call("GET", path)
        except ApiError as error:
            if error.code != HTTPStatus.NOT_FOUND:
                raise
            return None

    def delete(self, path: str, uid: str, **options: int) -> Json | None:
        """Return None if no object of that uid was there."""
        try:
            return self.call("DELETE", path, {"preconditions": {"uid": uid}, **options})
        except ApiError as error:
            if error.code not in (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT):
                raise
            return None

    def pages(self, path: str, **query: str | int) -> Iterator[Json]:
        while True:
            page = self.call("GET", path, None, limit=PAGE_SIZE, **query)
            yield page
            if not (token := page["metadata"].get("continue")):
                return
            query["continue"] = token

    def items(self, path: str, **query: str | int) -> Iterator[Json]:
        for page in self.pages(path, **query):
            yield from page["items"]

    @contextmanager
    def open(
        self, method: str, path: str, body: Json | None, query: Mapping[str, str | int], read_seconds: float = 0
    ) -> Iterator[BaseHTTPResponse]:
        """Yield a successful reply, still to be read."""
        try:
            target = f"{path}?{urlencode(query)}" if query else path
            reply = self._request(method, target, body, read_seconds or READ_SECONDS)
            try:
                yield reply
            finally:
                reply.close()  # drops the socket only if the reply was not read to its end
                reply.release_conn()
        except (HTTPError, OSError) as error:
            where = self._where()
            if isinstance(error, SSLError):  # the certificates may have been replaced
                self._connection = None
            raise UnreachableError(f"{where}: {error}") from None

    def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            connection.pool.clear()

    def _request(self, method: str, target: str, body: Json | None, read_seconds: float) -> BaseHTTPResponse:
        give_up_at, reloaded = time.monotonic() + THROTTLED_SECONDS, False
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        while True:
            if self._quiet_until > give_up_at:
                raise UnreachableError(f"{self._where()} asks for fewer requests (429)")
            if (pause := self._quiet_until - time.monotonic()) > 0:
                time.sleep(pause)
            connection = self.connection
            reply = connection.pool.urlopen(
                method,
                connection.url + target,
                body=None if body is None else json.dumps(body).encode(),
                headers={"Content-Type": kind, "User-Agent": "resman", **connection.authorization()},
                timeout=Timeout(connect=CONNECT_SECONDS, read=read_seconds),
                retries=False,
                redirect=False,
                preload_content=False,
            )
            if reply.status < HTTPStatus.MULTIPLE_CHOICES:
                return reply
            content = reply.read()
            if reply.status == HTTPStatus.TOO_MANY_REQUESTS:
                self._quiet_until = max(self._quiet_until, time.monotonic() + _retry_after(reply))
            elif reply.status == HTTPStatus.UNAUTHORIZED and not reloaded:
                self._connection, reloaded = None, True
            else:
                raise self._error(reply, content)

    def _error(self, reply: BaseHTTPResponse, content: bytes) -> UnreachableError:
        status = None
        with suppress(ValueError):
            status = json.loads(content)
        if not isinstance(status, dict) or status.get("kind") != "Status":  # a proxy's 404 says nothing about a Pod
            return UnreachableError(f"{self._where()} answered {reply.status} {reply.reason}")
        error = ApiError({**status, "code": reply.status})
        return error if error.code in REFUSALS else UnreachableError(f"{self._where()} answered {error.code}: {error}")

    def _where(self) -> str:
        connection = self._connection
        return f"Kubernetes at {urlsplit(connection.url).netloc.rpartition('@')[2]}" if connection else "Kubernetes"


def _retry_after(reply: BaseHTTPResponse) -> int:
    text = reply.headers.get("Retry-After", "")
    return min(max(int(text), 1), 300) if text.isdecimal() else 1
