"""Connections to a flow's ports, through `nc` in a helper on the job's network. They need only the Docker API."""

from contextlib import suppress
from http import HTTPStatus
from threading import Lock, Timer

from docker.errors import APIError, NotFound

from plugins.channels import Channel, Output
from plugins.docker import helper_image
from plugins.docker.attributes import DockerAttributes
from plugins.docker.client import Client
from plugins.docker.containers import Json
from plugins.docker.execution import Execution
from plugins.docker.networks import HELPER_LABEL
from plugins.errors import CannotRunError, RefusedError

CONNECT_SECONDS = 10
HELPER_MEMORY_BYTES = 256 * 1024**2
HELPER_PROCESSES = 3000  # up to five for each connection
CONNECTED = b"+"
COPY = "dd bs=65536"  # not cat, whose sendfile locks the pipe, with what is in it, for as long as the server is silent
# Left to itself, one of BusyBox's two `nc`s says nothing when the server closes. So `nc` only connects, and then
# becomes the relay, which has the socket as its stdin and stdout, and ours as 7 and 8.
RELAY = f"printf {CONNECTED.decode()} >&8; exec 2>/dev/null; ({COPY} <&7; kill $$) 8>&- & exec {COPY} >&8"
DIAL = 'exec nc "$0" "$1" -e sh -c "$2" 7<&0 8>&1'
STAY = "while :; do sleep 3600; done"


class Tunnel(Channel):
    def __init__(self, relay: Execution, port: int) -> None:
        self._relay = relay
        giving_up = Timer(CONNECT_SECONDS, relay.close)
        giving_up.start()
        first = relay.receive()
        giving_up.cancel()
        if first is None or first.is_error or not first.data.startswith(CONNECTED):
            relay.close()
            cause = first.data.decode(errors="replace").strip() if first else "there was no answer"
            raise RefusedError(f"cannot connect to port {port}: {cause}")
        self._early = first.data.removeprefix(CONNECTED)

    def receive(self) -> Output | None:
        if early := self._early:
            self._early = b""
            return Output(early)
        while (output := self._relay.receive()) and output.is_error:
            pass
        return output

    def send(self, data: bytes) -> None:
        self._relay.send(data)

    def end_input(self) -> None:
        """The relay cannot close half of a connection, so the server is not told."""

    def close(self) -> None:
        self._relay.close()


class Tunnels:
    def __init__(self, attributes: DockerAttributes) -> None:
        self._attributes = attributes
        self._lock = Lock()

    def open(self, client: Client, network: str, address: str, port: int) -> Tunnel:
        helper, command = f"{network}-helper", ["sh", "-c", DIAL, address, str(port), RELAY]
        try:
            return Tunnel(Execution(client, helper, command, None), port)
        except APIError as error:
            if error.status_code not in (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT):  # absent, or stopped
                raise
        with self._lock:
            try:
                client.start(helper)
            except NotFound:
                with suppress(NotFound):  # one may be left whose network is gone
                    client.remove_container(helper, force=True)
                client.create_container_from_config(helper_request(client, self._attributes, network, STAY), helper)
                client.start(helper)
        return Tunnel(Execution(client, helper, command, None), port)


def helper_request(client: Client, attributes: DockerAttributes, network: str, script: str) -> Json:
    try:
        image = helper_image.provide(client, attributes)
    except CannotRunError as error:
        raise RefusedError(f"a job's ports are reached through the plugin's helper_image: {error}") from None
    return {
        "Image": image,
        "Entrypoint": ["sh", "-c", script],  # a shell reaps what the relays leave
        "User": "65534:65534",
        "Labels": {HELPER_LABEL: network},
        "HostConfig": {
            "NetworkMode": network,
            "ReadonlyRootfs": True,
            "CapDrop": ["ALL"],
            "Memory": HELPER_MEMORY_BYTES,
            "PidsLimit": HELPER_PROCESSES,
            "LogConfig": {"Type": "none"},
        },
    }
