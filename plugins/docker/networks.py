"""The networks that resman makes. An engine has only about 30 address pools, so each goes once it is idle."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from threading import Lock

from docker.errors import APIError, NotFound

from plugins.docker.client import Client, describe_error
from plugins.docker.containers import INSTALLATION_LABEL, PHASES, Json
from plugins.errors import MustWaitError

# On a container that only serves a network and goes with it. It lacks the installation's label, as it is no attempt.
HELPER_LABEL = "resman.network-helper"
NO_POOL_LEFT = ("non-overlapping", "fully subnetted")  # as older and newer engines put it


class Networks:
    def __init__(self, installation: str) -> None:
        self._installation = installation
        self._lock = Lock()
        self._joining: Counter[str] = Counter()  # containers that are being created, which the engine does not list yet

    @contextmanager
    def provided(self, client: Client, name: str, *, internal: bool = False) -> Iterator[None]:
        """Have the network exist while a container is put on it. An internal one has no route out."""
        with self.kept(name):
            with self._lock:
                if not self._find(client, name):
                    self._create(client, name, internal)
            yield

    @contextmanager
    def kept(self, name: str) -> Iterator[None]:
        with self._lock:
            self._joining[name] += 1
        try:
            yield
        finally:
            with self._lock:
                self._joining -= Counter([name])

    def remove_idle(self, client: Client, name: str | None = None) -> None:
        with self._lock:
            self._remove_idle(client, name)

    def _remove_idle(self, client: Client, name: str | None = None) -> bool:
        """Return whether any was removed."""
        networks = [network for network in self._find(client, name) if network["Name"] not in self._joining]
        if not networks:
            return False
        # The engine would remove one from under a container that has yet to start.
        filters = {"network": [network["Name"] for network in networks], "status": [*PHASES]}
        needed = {
            joined
            for container in client.containers(all=True, filters=filters)
            if HELPER_LABEL not in (container["Labels"] or {})
            for joined in container["NetworkSettings"]["Networks"]
        }
        idle = [network for network in networks if network["Name"] not in needed]
        for network in idle:
            for helper in client.containers(all=True, filters={"label": f"{HELPER_LABEL}={network['Name']}"}):
                with suppress(NotFound):
                    client.remove_container(helper["Id"], force=True)
            with suppress(NotFound):
                client.remove_network(network["Id"])
        return bool(idle)

    def _find(self, client: Client, name: str | None) -> list[Json]:
        own = client.networks(filters={"label": f"{INSTALLATION_LABEL}={self._installation}"})
        return [network for network in own if name in (None, network["Name"])]

    def _create(self, client: Client, name: str, internal: bool) -> None:
        labels = {INSTALLATION_LABEL: self._installation}
        while True:
            try:
                client.create_network(name, check_duplicate=True, internal=internal, labels=labels)
                return
            except APIError as error:
                cause = describe_error(error)
                if not any(words in cause for words in NO_POOL_LEFT):
                    raise
            if not self._remove_idle(client):
                raise MustWaitError(f"the engine has no addresses left for a network: {cause}")
