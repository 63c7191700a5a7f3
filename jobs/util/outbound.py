"""The one way in which resman fetches anything on a user's word.

It resolves the name itself, checks every address, and connects to one of those very addresses, so a name that changes
its answer gains nothing. It uses no proxy, follows no redirect and unpacks nothing. URLs may hold secrets, so no
message quotes more of one than its host. That is also why it speaks through httpcore: httpx's client logs each URL.
"""

import re
import socket
import ssl
import time
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from math import inf
from threading import Thread
from typing import Any

import httpcore
import httpx
from django.conf import settings

from jobs.util.errors import DomainError

Address = IPv4Address | IPv6Address

MAX_URL_LENGTH = 2000
WRITE_BYTES = 4096
CONNECT_SECONDS = 4.0  # for an address that is not the last, so that a dead one leaves time for the next
PUBLIC_IPV6 = ip_network("2000::/3")  # leaves out the IPv4-mapped, IPv4-compatible and NAT64 forms
# Not public, though some versions of Python say so: protocol assignments, 6to4, Teredo, and Azure's host service.
NOT_PUBLIC = [
    ip_network(each) for each in ("192.0.0.0/24", "192.88.99.0/24", "168.63.129.16/32", "2002::/16", "2001::/23")
]


class OutboundError(DomainError):
    """The request was refused, or got no whole answer."""


@dataclass(frozen=True, slots=True)
class Reply:
    status: int
    headers: httpx.Headers
    body: Iterator[bytes]  # as it was sent


def is_allowed(address: Address) -> bool:
    if any(address in network for network in settings.RESMAN_OUTBOUND_ALLOWED_NETWORKS):
        return True
    if address.version == 6 and address not in PUBLIC_IPV6:
        return False
    return address.is_global and not address.is_multicast and not any(address in each for each in NOT_PUBLIC)


def check_url(text: str, max_length: int = MAX_URL_LENGTH) -> httpx.URL:
    """Refuse what can be refused without a look-up."""
    if len(text) > max_length:
        raise OutboundError(f"a URL may have at most {max_length} characters")
    try:
        url = httpx.URL(text)
        host = url.host
    except (httpx.InvalidURL, ValueError):
        raise OutboundError("the URL is malformed") from None
    if url.scheme not in ("http", "https") or not host:
        raise OutboundError("the URL must begin with http:// or https:// and name a host")
    if url.port is not None and not 0 < url.port < 2**16:
        raise OutboundError("the URL's port must be from 1 to 65535")
    if url.userinfo:
        raise OutboundError("the URL may hold no user name or password")
    try:
        literal = ip_address(host)
    except ValueError:
        return url
    _check_addresses(host, [literal])
    return url


def check_destination(text: str) -> None:
    """Also refuse a name that has no allowed address now. It connects to nothing."""
    host = check_url(text).raw_host.decode()
    try:
        _check_addresses(host, _resolve(host, CONNECT_SECONDS))
    except httpcore.TimeoutException:
        raise OutboundError(f"the name {host} took more than {CONNECT_SECONDS:g} s to resolve") from None


@contextmanager
def fetch(
    method: str,
    url: str,
    *,
    seconds: float,
    max_bytes: int,
    headers: Mapping[str, str] | None = None,
    content: bytes | None = None,
    silence_seconds: float = inf,
    max_url_length: int = MAX_URL_LENGTH,
) -> Iterator[Reply]:
    """Yield the reply, its body still to be read. `seconds` covers all, from the look-up to the last byte."""
    parts = check_url(url, max_url_length)
    target = httpcore.URL(scheme=parts.raw_scheme, host=parts.raw_host, port=parts.port, target=parts.raw_path)
    sent = {"Host": parts.netloc.decode(), "User-Agent": "resman", "Accept-Encoding": "identity", **(headers or {})}
    deadline = _Deadline(seconds, silence_seconds)
    backend = _GuardedBackend(deadline)
    try:
        with (
            httpcore.ConnectionPool(ssl_context=_trust(), network_backend=backend) as pool,
            pool.stream(method, target, headers=list(sent.items()), content=content) as response,
        ):
            yield Reply(response.status, httpx.Headers(response.headers), _capped(response.iter_stream(), max_bytes))
    except httpcore.TimeoutException:
        if silence_seconds < seconds and not deadline.has_passed:
            raise OutboundError(f"{parts.host} was silent for {silence_seconds:g} s") from None
        raise OutboundError(f"{parts.host} took more than {seconds:g} s") from None
    except httpcore.NetworkError as error:
        raise OutboundError(f"the connection to {parts.host} failed: {error}") from None
    except httpcore.ProtocolError:  # its words may quote the request
        raise OutboundError(f"{parts.host} gave no whole HTTP answer") from None


@contextmanager
def fetch_secret(method: str, url: str, **options: Any) -> Iterator[Reply]:
    """`fetch`, with errors that do not name even the host. They are stored in clear, and it may hold the secret."""
    try:
        with fetch(method, url, **options) as reply:
            yield reply
    except OutboundError as error:
        raise OutboundError(_without_host(str(error), url)) from None


def _without_host(message: str, url: str) -> str:
    try:
        parts = httpx.URL(url)
        spellings = "|".join(map(re.escape, (parts.host, parts.raw_host.decode())))
    except (httpx.InvalidURL, ValueError):  # then the message says only that
        return message
    return re.sub(rf"(the name )?(?<![\w.-])({spellings})(?![\w-])", "the host", message) if parts.host else message


@cache
def _trust() -> ssl.SSLContext:
    return httpcore.default_ssl_context()


def _capped(chunks: Iterable[bytes], max_bytes: int) -> Iterator[bytes]:
    size = 0
    for chunk in chunks:
        if (size := size + len(chunk)) > max_bytes:
            raise OutboundError(f"the answer has more than {max_bytes:,} bytes")
        yield chunk


def _check_addresses(host: str, addresses: Iterable[Address]) -> None:
    if not all(map(is_allowed, addresses)):
        raise OutboundError(f"{host} is neither a public address nor in RESMAN_OUTBOUND_ALLOWED_NETWORKS")


def _look_up(host: str) -> list[Address]:
    found = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    return list(dict.fromkeys(ip_address(address[0]) for *_, address in found))


def _resolve(host: str, seconds: float) -> list[Address]:
    """The system's resolver takes no timeout, so it is left behind in a thread."""
    answer: Future[list[Address]] = Future()

    def ask() -> None:
        try:
            answer.set_result(_look_up(host))
        except (OSError, ValueError) as error:
            answer.set_exception(OutboundError(f"the name {host} does not resolve: {error}"))

    Thread(target=ask, name="resolver", daemon=True).start()
    try:
        return answer.result(seconds)
    except TimeoutError:
        raise httpcore.ConnectTimeout from None


class _Deadline:
    def __init__(self, seconds: float, silence_seconds: float) -> None:
        self._at, self._silence_seconds = time.monotonic() + seconds, silence_seconds

    @property
    def has_passed(self) -> bool:
        return time.monotonic() >= self._at

    def left(self) -> float:
        """For one call."""
        if (seconds := self._at - time.monotonic()) <= 0:
            raise httpcore.TimeoutException
        return min(seconds, self._silence_seconds)


class _GuardedBackend(httpcore.NetworkBackend):
    def __init__(self, deadline: _Deadline) -> None:
        self._deadline = deadline

    def connect_tcp(self, host: str, port: int, *args: Any, **kwargs: Any) -> httpcore.NetworkStream:
        addresses = _resolve(host, self._deadline.left())
        _check_addresses(host, addresses)
        for address in addresses[:-1]:
            with suppress(httpcore.ConnectError, httpcore.ConnectTimeout):
                return self._connect(address, port, min(CONNECT_SECONDS, self._deadline.left()))
        return self._connect(addresses[-1], port, self._deadline.left())

    def _connect(self, address: Address, port: int, seconds: float) -> httpcore.NetworkStream:
        return _TimedStream(httpcore.SyncBackend().connect_tcp(str(address), port, seconds), self._deadline)


class _TimedStream(httpcore.NetworkStream):
    """Gives each call only the time that is left, so that a peer gains nothing by dripping."""

    def __init__(self, stream: httpcore.NetworkStream, deadline: _Deadline) -> None:
        self._stream, self._deadline = stream, deadline

    def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        return self._stream.read(max_bytes, self._deadline.left())

    def write(self, buffer: bytes, timeout: float | None = None) -> None:
        for start in range(0, len(buffer), WRITE_BYTES):
            self._stream.write(buffer[start : start + WRITE_BYTES], self._deadline.left())

    def start_tls(
        self, ssl_context: ssl.SSLContext, server_hostname: str | None = None, timeout: float | None = None
    ) -> httpcore.NetworkStream:
        return _TimedStream(self._stream.start_tls(ssl_context, server_hostname, self._deadline.left()), self._deadline)

    def close(self) -> None:
        self._stream.close()

    def get_extra_info(self, info: str) -> Any:
        return self._stream.get_extra_info(info)
