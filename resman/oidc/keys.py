"""The issuer's public keys, fetched seldom."""

import json
import logging
import math
import time
from collections.abc import Callable
from contextlib import suppress
from threading import Lock
from typing import Any

import httpx
from jwt import PyJWK, PyJWTError

logger = logging.getLogger(__name__)

FRESH_SECONDS = 300  # how long a withdrawn key may still be believed
STALE_SECONDS = 24 * 3600  # the same, while the issuer is away
PAUSE_SECONDS = 10  # between fetches, whatever key ids callers make up
TIMEOUT_SECONDS = 3
MAX_DOCUMENT_BYTES = 1024**2


class IssuerAwayError(Exception):
    """A token can be neither believed nor refused."""


class KeySet:
    def __init__(self, issuer: str, url: str, clock: Callable[[], float] = time.monotonic) -> None:
        self._issuer, self._url, self._clock = issuer, url, clock
        self._keys: list[PyJWK] = []
        self._fetched_at = self._tried_at = -math.inf
        self._fetching = Lock()

    def find(self, key_id: str | None) -> PyJWK | None:
        known = self._known(key_id)
        if known and self._clock() - self._fetched_at < FRESH_SECONDS:
            return known
        # Whoever has a key to go on with does not wait for another thread's fetch.
        if self._fetching.acquire(timeout=0 if known else TIMEOUT_SECONDS):
            try:
                self._refresh()
            finally:
                self._fetching.release()
        elif not known:
            raise IssuerAwayError
        if (key := self._known(key_id)) is None and self._tried_at > self._fetched_at:
            raise IssuerAwayError
        return key

    def _known(self, key_id: str | None) -> PyJWK | None:
        keys = self._keys if self._clock() - self._fetched_at < STALE_SECONDS else []
        if key_id is None and len(keys) == 1:
            return keys[0]
        return next((key for key in keys if key.key_id == key_id), None)

    def _refresh(self) -> None:
        if self._clock() - self._tried_at < PAUSE_SECONDS:
            return
        try:
            self._keys = _signing_keys(_fetch(self._url or self._discover()))
        except (httpx.HTTPError, httpx.InvalidURL, ValueError) as error:
            logger.warning("The keys of the OIDC issuer %s could not be read: %s", self._issuer, error)
            self._tried_at = self._clock()
        else:
            self._tried_at = self._fetched_at = self._clock()

    def _discover(self) -> str:
        found = _fetch(f"{self._issuer.rstrip('/')}/.well-known/openid-configuration")
        if found.get("issuer") != self._issuer:
            raise ValueError(f"it calls itself {found.get('issuer')!r}, which RESMAN_OIDC_ISSUER must equal")
        if not isinstance(url := found.get("jwks_uri"), str):
            raise ValueError("its configuration has no jwks_uri")
        return url


def _fetch(url: str) -> dict[str, Any]:
    body, give_up_at = bytearray(), time.monotonic() + TIMEOUT_SECONDS
    with httpx.stream("GET", url, timeout=TIMEOUT_SECONDS) as response:
        if response.status_code != 200:
            raise ValueError(f"{url} answered {response.status_code}")
        for chunk in response.iter_bytes():
            body += chunk
            if len(body) > MAX_DOCUMENT_BYTES or time.monotonic() > give_up_at:
                raise ValueError(f"{url} sent too much, or too slowly")
    if not isinstance(document := json.loads(body), dict):
        raise ValueError(f"{url} sent no JSON object")
    return document


def _signing_keys(document: dict[str, Any]) -> list[PyJWK]:
    keys, listed = [], document.get("keys")
    for each in listed if isinstance(listed, list) else []:
        if isinstance(each, dict) and each.get("use", "sig") == "sig" and each.get("kty") != "oct":
            with suppress(PyJWTError, ValueError, TypeError):  # a key of an unknown kind must not spoil the others
                keys.append(PyJWK(each))
    if not keys:
        raise ValueError("it lists no public key for signatures")
    return keys
