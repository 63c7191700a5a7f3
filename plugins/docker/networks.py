"""The bridge networks that resman makes, for owners and for flows. Each goes once it is idle."""

import hashlib
import re
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from ipaddress import IPv4Network
from threading import Lock

from docker.errors import APIError, NotFound

from plugins.docker.client import Client, describe_error
from plugins.docker.containers import INSTALLATION_LABEL, PHASES, Json
from plugins.docker.subnets import Subnets
from plugins.errors import MustWaitError

# On a container that only serves a network and goes with it. It lacks the installation's label, as it is no attempt.
HELPER_LABEL = "resman.network-helper"
BRIDGE_NAME, MTU = "com.docker.network.bridge.name", "com.docker.network.driver.mtu"
TAKEN = re.compile("overlap|already exists|same bridge name")  # someone has just taken the subnet or the name
TRIES = 20
REMOVAL_SECONDS = 10  # hundreds may be idle at once, and the caller has other work


class Networks:
    def __init__(self, installation: str, subnets: Subnets) -> None:
        self._installation, self._subnets = installation, subnets
        self._changing = Lock()  # held across calls to the engine, so a start on a known network does without it
        self._lock = Lock()  # for the next two
        self._joining: Counter[str] = Counter()  # containers that are being created, which the engine does not list yet
        self._known: set[str] | None = None  # as last seen; None before the first look

    @contextmanager
    def provided(self, client: Client, name: str, *, internal: bool = False, recheck: bool = True) -> Iterator[None]:
        """Have the network exist while a container is put on it. An internal one has no route out.

        Without `recheck`, one that was there at the last look costs no call, though another may since have removed it.
        """
        with self.kept(name):
            if recheck or name not in (self._known or ()):
                self._provide(client, name, internal)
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

    def was_seen(self, client: Client, name: str) -> bool:
        if self._known is None:
            with self._changing:
                self._look(client)
        return name in (self._known or ())

    def remove_idle(self, client: Client, name: str | None = None) -> bool:
        """Return whether any was removed."""
        with self._changing:
            own = [each for each in self._look(client) if self._is_own(each) and name in (None, each["Name"])]
        needed = _in_use(client) if len(own) > 1 else set()
        removed, leave_at = False, time.monotonic() + REMOVAL_SECONDS
        for network in own:
            if network["Name"] not in needed and self._remove_if_idle(client, network):
                removed = True
                if time.monotonic() >= leave_at:
                    break
        return removed

    def _remove_if_idle(self, client: Client, network: Json) -> bool:
        name = network["Name"]
        with self._changing:
            with self._lock:
                if name in self._joining:
                    return False
                self._known = (self._known or set()) - {name}  # whoever comes now waits, and looks again
            if name in _in_use(client, network=[name]):
                self._remember(name)
                return False
            for helper in client.containers(all=True, filters={"label": f"{HELPER_LABEL}={name}"}):
                with suppress(NotFound):
                    client.remove_container(helper["Id"], force=True)
            try:
                with suppress(NotFound):
                    client.remove_network(network["Id"])
            except APIError as error:
                if "active endpoints" not in describe_error(error):  # another worker has just started a container
                    raise
                return False
            return True

    def _provide(self, client: Client, name: str, internal: bool) -> None:
        while not self._find_or_create(client, name, internal):
            if not self.remove_idle(client):
                ranges = ", ".join(map(str, self._subnets.ranges))
                raise MustWaitError(
                    f"the engine has no addresses left for a network: all of {ranges} is taken by networks and routes "
                    "(the plugin's network_ranges can give more)"
                )

    def _find_or_create(self, client: Client, name: str, internal: bool) -> bool:
        """Return False if no subnet is free."""
        refused: set[IPv4Network] = set()
        with self._changing:
            while True:
                networks = self._look(client)
                if name in (self._known or ()):
                    return True
                if not (subnet := next((each for each in self._subnets.free(networks) if each not in refused), None)):
                    return False
                try:
                    client.create_network(name, internal=internal, **self._settings(name, subnet, networks))
                except APIError as error:
                    if not TAKEN.search(cause := describe_error(error)):
                        raise
                    refused.add(subnet)
                    if len(refused) >= TRIES:
                        raise MustWaitError(f"its network could not be made: {cause}") from None
                else:
                    self._remember(name)
                    return True

    def _settings(self, name: str, subnet: IPv4Network, networks: list[Json]) -> Json:
        # Before Docker 25 two callers at once can make two networks of one name, but never two bridges.
        options = {BRIDGE_NAME: f"br-{hashlib.sha256(name.encode()).hexdigest()[:12]}"}
        default = next((each.get("Options") or {} for each in networks if each["Name"] == "bridge"), {})
        if MTU in default:  # the engine's own setting applies to its default network alone
            options[MTU] = default[MTU]
        return {
            "driver": "bridge",
            "check_duplicate": True,
            "options": options,
            "ipam": {"Driver": "default", "Config": [{"Subnet": str(subnet)}]},
            "labels": {INSTALLATION_LABEL: self._installation},
        }

    def _look(self, client: Client) -> list[Json]:
        """All of the engine's networks. The caller holds `_changing`."""
        networks: list[Json] = client.networks()
        with self._lock:
            self._known = {network["Name"] for network in networks if self._is_own(network)}
        return networks

    def _remember(self, name: str) -> None:
        with self._lock:
            self._known = {name, *(self._known or ())}

    def _is_own(self, network: Json) -> bool:
        return (network["Labels"] or {}).get(INSTALLATION_LABEL) == self._installation


def _in_use(client: Client, **filters: list[str]) -> set[str]:
    """The engine would remove a network from under a container that has yet to start."""
    return {
        joined
        for container in client.containers(all=True, filters={"status": [*PHASES], **filters})
        if HELPER_LABEL not in (container["Labels"] or {})
        for joined in container["NetworkSettings"]["Networks"]
    }
