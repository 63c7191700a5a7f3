"""resman's own two processes, as children of `resman up`."""

import contextlib
import http.client
import secrets
import sys
from collections.abc import Callable
from pathlib import Path

from resman.local.child import Child
from resman.local.listeners import Listeners
from resman.local.ports import LOOPBACK

RESMAN = (sys.executable, "-P", "-m", "resman")  # -P: a `jobs` or `plugins` in the current folder is not ours


def is_ready(port: int) -> bool:
    with contextlib.closing(http.client.HTTPConnection(LOOPBACK, port, timeout=10)) as connection:
        try:
            connection.request("GET", "/readyz")
            return connection.getresponse().status == http.HTTPStatus.OK
        except (OSError, http.client.HTTPException):
            return False


class Web(Child):
    def __init__(self, folder: Path, listeners: Listeners) -> None:
        super().__init__("web", folder)
        self._listeners = listeners

    def launch(self) -> None:
        plain, secure = ([each.fileno() for each in kind] for kind in (self._listeners.plain, self._listeners.secure))
        options = [*(f"--plain-socket={each}" for each in plain), *(f"--secure-socket={each}" for each in secure)]
        if certificate := self._listeners.certificate:
            options += [f"--certificate={certificate.path}", f"--key={certificate.key_path}"]
        self.spawn([*RESMAN, "web", *options], pass_fds=plain + secure)

    def answers(self) -> bool:
        # Once it has ended the socket is still open, so a request would wait for nothing.
        return not self.ending() and is_ready(self._listeners.plain_port)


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
