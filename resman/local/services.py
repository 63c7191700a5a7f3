"""resman's own two processes, as children of `resman up`."""

import contextlib
import http.client
import secrets
import sys
from collections.abc import Callable
from pathlib import Path

from resman.local.child import Child
from resman.local.ports import LOOPBACK

RESMAN = (sys.executable, "-P", "-m", "resman")  # -P: a `jobs` or `plugins` in the current folder is not ours


class Web(Child):
    def __init__(self, folder: Path, port: int, container_host: str | None = None) -> None:
        super().__init__("web", folder)
        self._hosts = dict.fromkeys([LOOPBACK, container_host or LOOPBACK])
        self.port = port

    def launch(self) -> None:
        self.spawn([*RESMAN, "web", *(f"--host={host}" for host in self._hosts), "--port", str(self.port)])

    def answers(self) -> bool:
        with contextlib.closing(http.client.HTTPConnection(LOOPBACK, self.port, timeout=10)) as connection:
            try:
                connection.request("GET", "/readyz")
                return connection.getresponse().status == http.HTTPStatus.OK
            except (OSError, http.client.HTTPException):
                return False


class Worker(Child):
    def __init__(self, folder: Path, is_live: Callable[[str], bool]) -> None:
        super().__init__("worker", folder)
        self._is_live = is_live
        self._node_name = ""

    def launch(self) -> None:
        self._node_name = f"up-{secrets.token_hex(4)}"  # new each time, so that an earlier one's row proves nothing
        self.spawn([*RESMAN, "worker", "--name", self._node_name])

    def answers(self) -> bool:
        return self._is_live(self._node_name)
