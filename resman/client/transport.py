"""Sending a request, and sending it again where that is safe."""

import random
import re
import ssl
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import Any

import httpx

from resman.client.certificates import trusting
from resman.client.credentials import BASE_PATH, Credentials, root_of
from resman.client.errors import ApiError, ConfigurationError, ResmanError, UnreachableError, refusal
from resman.client.running import running

FLEET_PATH = "/api/fleet/v1"
NODE_PATH = "/api/node/v1"
CONNECT_SECONDS = 10
READ_SECONDS = 60
FIRST_PAUSE_SECONDS = 0.1
LONGEST_PAUSE_SECONDS = 5
TRANSFER_TIMEOUT = httpx.Timeout(600, connect=CONNECT_SECONDS)  # an upload is answered once a worker has copied it

_TOO_MANY_REQUESTS = 429
_UNAVAILABLE = {502, 503, 504}
_STOPPED = "its `resman up` has stopped"
_HOW_TO_TRUST = ". To trust a private certificate, give it to `resman login --ca-certificate FILE`."
_WARNING = re.compile(r'299 resman "([^"]*)"')  # a proxy's own warnings are about caching


class Patience:
    """Paces the tries of one request, counting from its first failure."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._deadline: float | None = None
        self._pause = FIRST_PAUSE_SECONDS

    def pause_or_raise(self, error: ResmanError, at_least: float = 0) -> None:
        now = time.monotonic()
        self._deadline = self._deadline or now + self._seconds
        pause = at_least + self._pause * random.uniform(0.5, 1)
        if now + pause > self._deadline:
            raise error
        time.sleep(pause)
        self._pause = min(2 * self._pause, LONGEST_PAUSE_SECONDS)


class Transport:
    def __init__(self, credentials: Credentials, retry_seconds: float, on_warning: Callable[[str], object]) -> None:
        self.url = _root(credentials.url)
        # Loading the authorities takes as long as several requests, and plain HTTP needs none.
        is_plain = httpx.URL(self.url).scheme == "http"
        self.ssl_context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT) if is_plain else trusting(credentials.certificates)
        self._credentials = credentials
        self.retry_seconds = retry_seconds
        self._on_warning = on_warning
        self._has_answered = False
        if not re.fullmatch(r"[!-~]+", credentials.token):
            raise ConfigurationError("The token has spaces or other characters that no token has.")
        self._authorization = f"Bearer {credentials.token}"
        self._http = httpx.Client(
            base_url=self.url + BASE_PATH,
            headers={"Authorization": self._authorization, "User-Agent": "resman-client"},
            timeout=httpx.Timeout(READ_SECONDS, connect=CONNECT_SECONDS),
            limits=httpx.Limits(max_connections=None),
            verify=self.ssl_context,
            trust_env=not credentials.is_of_running_up,  # a proxy has another loopback
        )

    @property
    def authorization(self) -> str:
        if self._has_lost_its_port():
            raise self.unreachable(_STOPPED)
        return self._authorization

    def close(self) -> None:
        self._http.close()

    def json(self, method: str, path: str, **options: Any) -> Any:
        response = self.send(method, path, **options)
        try:
            return response.json() if response.content else None
        except ValueError:
            raise ApiError(f"{self.url} did not answer in JSON. Is it resman?", response.status_code) from None

    @contextmanager
    def stream(self, path: str, **options: Any) -> Iterator[httpx.Response]:
        """Raises `httpx.TransportError` if the body breaks off."""
        with closing(self.send("GET", path, stream=True, **options)) as response:
            yield response

    def send(
        self, method: str, path: str, *, repeatable: bool | None = None, stream: bool = False, **options: Any
    ) -> httpx.Response:
        if not httpx.URL(path).is_relative_url:
            raise ValueError(f"{path} is not a route, such as /jobs.")  # the token must go to no other host
        if path.startswith((f"{FLEET_PATH}/", f"{NODE_PATH}/")):
            path = self.url + path
        if (params := options.get("params")) is not None:
            given = httpx.QueryParams({name: value for name, value in params.items() if value is not None})
            # httpx would drop a query that the path has.
            options["params"] = [*httpx.URL(path).params.multi_items(), *given.multi_items()]
        if repeatable is None:
            has_key = "Idempotency-Key" in httpx.Headers(options.get("headers"))
            repeatable = has_key or method.upper() in {"GET", "HEAD", "PUT"}
        patience = Patience(self.retry_seconds)
        while True:
            try:
                if self._has_lost_its_port():
                    raise httpx.ConnectError(_STOPPED)
                response = self._http.send(self._http.build_request(method, path, **options), stream=stream)
                self._has_answered = True
                if response.is_success:
                    for text in _WARNING.findall(response.headers.get("Warning", "")):
                        self._on_warning(text)
                    return response
                response.read()
            except httpx.RequestError as error:
                unsent = isinstance(error, httpx.ConnectError | httpx.ConnectTimeout)
                # A server that has never answered is more likely a wrong address than a restart.
                if not (self._has_answered if unsent else repeatable):
                    raise self.unreachable(error) from error
                self._has_answered = True
                patience.pause_or_raise(self.unreachable(error))
                continue
            status = response.status_code
            if not (status == _TOO_MANY_REQUESTS or (repeatable and status in _UNAVAILABLE)):
                raise refusal(response)
            asked = response.headers.get("Retry-After", "")
            patience.pause_or_raise(refusal(response), int(asked) if asked.isdecimal() else 0)

    def unreachable(self, cause: Exception | str) -> UnreachableError:
        words = str(cause) or type(cause).__name__
        advice = _HOW_TO_TRUST if "CERTIFICATE_VERIFY_FAILED" in words else ""
        return UnreachableError(f"No answer from resman at {self.url}: {words}{advice}")

    def _has_lost_its_port(self) -> bool:
        """Once a `resman up` has stopped, another user of the machine may listen in its place."""
        return self._credentials.is_of_running_up and all(up.url != self.url for up in running())


def _root(url: str) -> str:
    try:
        parts = httpx.URL(url)
    except httpx.InvalidURL:
        parts = httpx.URL()
    if parts.scheme not in {"http", "https"} or not parts.host or parts.userinfo or parts.query or parts.fragment:
        raise ConfigurationError("The address must look like https://HOST or http://HOST:PORT.")
    return root_of(url)
