"""Tells whether an image on the engine came from its registry, or was built or loaded there."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from http import HTTPStatus

from docker.errors import APIError, NotFound
from requests import Timeout

from plugins.docker.attributes import Login
from plugins.docker.client import Client
from plugins.docker.images import login_headers
from plugins.errors import ImageMissingError
from plugins.image_names import digest_in, repository_of
from plugins.values import DOCKER_HUB, Workload

ANSWER_SECONDS = 5
REMEMBERED_SECONDS = 600


@dataclass(frozen=True, slots=True)
class Origin:
    """With neither, it is not known."""

    digest: str = ""  # by which its registry gives it
    is_local: bool = False
    is_guess: bool = False  # a registry may say that it lacks what it only hides

    def spares_pull(self, workload: Workload) -> bool:
        return self.is_local and (workload.prefers_local_build or (workload.prefers_known_build and not self.is_guess))


class Origins:
    def __init__(self, connect: Callable[[], Client]) -> None:
        self._connect = connect
        self._status = lru_cache(256)(self._ask_registry)

    def of(self, image: str, logins: Mapping[str, Login]) -> Origin:
        """Raises `ImageMissingError`."""
        client = self._connect()
        try:
            held = client.inspect_image(image)
        except NotFound:
            raise ImageMissingError(f"No such image: {image}") from None
        named = next((each for each in held.get("RepoDigests") or () if digest_in(each, image)), None)
        if named is None:
            return Origin(is_local=True)
        digest = digest_in(named, image)
        # Only the containerd image store uses a digest as the id, and it gives one to its own builds too.
        identity = held.get("Identity") or {}
        if digest != held["Id"] or identity.get("Pull"):
            return Origin(digest)
        if identity.get("Build") or held.get("Parent"):
            return Origin(is_local=True)
        headers = tuple(login_headers(client, image, logins).items())
        status = self._status(named, headers, time.monotonic() // REMEMBERED_SECONDS)
        if status == HTTPStatus.OK:
            return Origin(digest)
        # A refusal may mean another user's private image, which no name of Docker Hub's own library can be.
        registry, _, path = repository_of(image).partition("/")
        if registry == DOCKER_HUB and "/" not in path:
            return Origin(is_local=True)
        return Origin(is_local=status == HTTPStatus.NOT_FOUND, is_guess=True)

    def _ask_registry(self, named: str, headers: tuple[tuple[str, str], ...], _period: float) -> int | None:
        path = f"/distribution/{named}/json"
        try:
            with self._connect().open_stream("GET", path, {}, headers=dict(headers), silence_seconds=ANSWER_SECONDS):
                return HTTPStatus.OK
        except APIError as error:
            return error.status_code
        except Timeout:
            return None
