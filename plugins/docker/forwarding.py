"""Connections to any port of a container, through `nc` in a helper that shares its network, and so its loopback."""

from contextlib import suppress
from http import HTTPStatus
from threading import Lock, Timer

from docker.errors import APIError, NotFound

from plugins.channels import Channel, Output
from plugins.docker import tunnels
from plugins.docker.attributes import DockerAttributes
from plugins.docker.client import CALL_ERRORS, Client
from plugins.docker.containers import Json
from plugins.docker.execution import Execution
from plugins.docker.tunnels import CONNECT_SECONDS, COPY
from plugins.errors import RefusedError, UnreachableError

TRIES = 3
NO_LISTENER = b"-"
# A shell cannot close half of a socket, but BusyBox's `httpd` does so to its stdout after running a silent program.
# It is tried on a pipe first: one that printed would add to the user's bytes, so the whole is closed after a while.
HALF_CLOSE = r"""
shut() { printf 'GET /cgi-bin/true HTTP/1.0\n\n' | httpd -i -h /dev/shm; }
ln -sn /bin /dev/shm/cgi-bin
if [ -z "$(shut || echo failed)" ]; then shut; else sleep 15; kill -9 "-$0"; fi
"""
# As in `tunnels`, it has the socket as its stdin and stdout, and ours as 7 and 8. First it names its process group.
# It exits with 0 only if the server has closed the connection.
RELAY = f'echo "$0" >&8; ({COPY} <&7; {HALF_CLOSE}) 8>&- & {COPY} >&8 || kill -9 "-$0"'
DIAL = f"""
relay=$1; shift
for address; do nc "$address" "$0" -e sh -c "$relay" $$ 7<&0 8>&1 2>/dev/null && exit; done
echo {NO_LISTENER.decode()}
"""
# It leaves after a minute without connections, so none is left behind by a worker that has died.
STAY = "idle=0; while [ $((idle += 1)) -le 12 ]; do sleep 5; set -- /proc/[0-9]*; [ $# = 1 ] || idle=0; done"


class Forward(Channel):
    def __init__(self, client: Client, helper: str, addresses: list[str], port: int) -> None:
        """Raises `UnreachableError` if the helper left meanwhile."""
        self._client, self._helper = client, helper
        self._relay = Execution(client, helper, ["sh", "-c", DIAL, str(port), RELAY, *addresses], None)
        self._is_over = False
        giving_up = Timer(CONNECT_SECONDS, self._relay.close)
        giving_up.start()
        first = self._relay.receive()
        giving_up.cancel()
        self._group, _, self._early = (first.data if first else b"").partition(b"\n")
        if not self._group.isdigit():
            self._relay.close()
            if self._group == NO_LISTENER:
                raise RefusedError(f"nothing in the job listens on port {port}")
            raise UnreachableError(f"the helper that connects to port {port} gave no answer")

    def receive(self) -> Output | None:
        if early := self._early:
            self._early = b""
            return Output(early)
        while (output := self._relay.receive()) and output.is_error:
            pass
        if output is None and not self._is_over:
            if self._relay.exit_code() != 0:
                raise UnreachableError("the connection to the job broke")
            self._is_over = True
        return output

    def send(self, data: bytes) -> None:
        self._relay.send(data)

    def end_input(self) -> None:
        self._relay.end_input()

    def close(self) -> None:
        """To the relay, a closed input is only half of a close."""
        was_over, self._is_over = self._is_over, True
        self._relay.close()
        if not was_over:
            with suppress(*CALL_ERRORS):
                kill = self._client.exec_create(self._helper, ["sh", "-c", 'kill -9 "-$0"', self._group.decode()])
                self._client.exec_start(kill["Id"], detach=True)


class Forwards:
    def __init__(self, attributes: DockerAttributes) -> None:
        self._attributes = attributes
        self._lock = Lock()
        self._helpers: dict[str, str] = {}  # by the container that each serves

    def open(self, client: Client, container: Json, port: int) -> Forward:
        network = container["HostConfig"]["NetworkMode"]
        if network == "host" or network.startswith("container:"):
            raise RefusedError(f"the job shares the network {network}, where a port may not be its own")
        own = [each["IPAddress"] for each in container["NetworkSettings"]["Networks"].values() if each["IPAddress"]]
        addresses, lost = ["127.0.0.1", "::1", *own], ""
        for _ in range(TRIES):
            helper = self._helper(client, container["Id"], lost)
            try:
                return Forward(client, helper, addresses, port)
            except UnreachableError:
                pass
            except APIError as error:
                if error.status_code not in (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT):  # gone, or leaving
                    raise
            lost = helper
        raise UnreachableError(f"the helper that connects to port {port} gave no answer")

    def remove_helper(self, client: Client, container_id: str) -> None:
        if helper := self._helpers.pop(container_id, None):
            with suppress(APIError):  # it has left by itself
                client.remove_container(helper, force=True)

    def _helper(self, client: Client, container_id: str, lost: str) -> str:
        with self._lock:
            if (helper := self._helpers.get(container_id, lost)) != lost:
                return helper
            request = tunnels.helper_request(client, self._attributes, f"container:{container_id}", STAY)
            request["HostConfig"]["AutoRemove"] = True
            helper = client.create_container_from_config(request)["Id"]
            try:
                client.start(helper)
            except APIError:
                with suppress(NotFound):
                    client.remove_container(helper, force=True)
                raise
            self._helpers[container_id] = helper
            return helper
