"""What of a message's headers crosses between a visitor and a job."""

import re
from collections.abc import Iterable, Iterator

from django.conf import settings
from starlette.types import Scope

Header = tuple[bytes, bytes]

OF_ONE_HOP = {
    *(b"connection", b"keep-alive", b"te", b"trailer", b"transfer-encoding", b"upgrade"),
    *(b"proxy-authenticate", b"proxy-authorization", b"proxy-connection"),
}
NOT_FOR_JOBS = (b"expect", b"forwarded", b"x-forwarded-", b"x-real-ip")  # beginnings of names
# The web server sets the first itself. The second would clear the cookies of the whole site.
NOT_FOR_VISITORS = {b"date", b"clear-site-data"}
COOKIE_DOMAIN = re.compile(rb";\s*domain\s*=[^;]*", re.IGNORECASE)


def for_job(scope: Scope) -> list[Header]:
    headers = []
    for name, value in _end_to_end(scope["headers"]):
        if name == b"cookie":
            if cookies := [cookie.strip() for cookie in value.split(b";") if not _is_resmans(cookie)]:
                headers.append((name, b"; ".join(cookies)))
        elif not name.startswith(NOT_FOR_JOBS):
            headers.append((name, value))
    headers.append((b"x-forwarded-proto", b"https" if scope["scheme"] in ("https", "wss") else b"http"))
    if client := scope.get("client"):
        headers.append((b"x-forwarded-for", client[0].encode()))
    return headers


def for_visitor(given: Iterable[Header]) -> list[Header]:
    headers = []
    for name, value in _end_to_end(given):
        if name == b"set-cookie":
            if not _is_resmans(value):
                headers.append((name, COOKIE_DOMAIN.sub(b"", value)))  # so it reaches no other job, and not the admin
        elif name not in NOT_FOR_VISITORS:
            headers.append((name, value))
    # Or a followed link would give the secret host away. Of several policies, the last counts.
    headers.append((b"referrer-policy", b"same-origin"))
    return headers


def _end_to_end(given: Iterable[Header]) -> Iterator[Header]:
    headers = [(name.lower(), value) for name, value in given]
    listed = {word.strip() for name, value in headers if name == b"connection" for word in value.lower().split(b",")}
    dropped = OF_ONE_HOP | (listed - {b"host", b"content-length"})
    if any(name == b"transfer-encoding" for name, _ in headers):
        dropped.add(b"content-length")
    return (header for header in headers if header[0] not in dropped)


def _is_resmans(cookie: bytes) -> bool:
    name = cookie.strip().lstrip(b"=").partition(b"=")[0].strip().decode("latin-1")
    return name in (settings.SESSION_COOKIE_NAME, settings.CSRF_COOKIE_NAME)
